import { create, type MessageInitShape } from "@bufbuild/protobuf";
import { type Attempt, type CallOptions, type Connection, Retries } from "./connection.js";
import {
  type ChatRequest,
  type WatchRequest,
  WatchRequestSchema,
} from "./gen/turnwire/v1/chat_pb.js";
import { type StreamEvent, StreamKind, TurnEndReason } from "./gen/turnwire/v1/events_pb.js";

// A call that held for this long was a success, even if it had nothing to say.
const STEADY_MS = 1000;

export async function* watch(
  connection: Connection,
  request: MessageInitShape<typeof WatchRequestSchema>,
  options: CallOptions,
  patient = false,
): AsyncGenerator<StreamEvent, void> {
  const { signal } = options;
  const position = { ...create(WatchRequestSchema, request) };
  for await (const events of new Reader(connection, position, undefined, patient).frames(options)) {
    for (const event of events) {
      signal?.throwIfAborted();
      yield event;
    }
  }
}

/** A position in a session. It attaches again from there whenever its call breaks. */
export class Reader {
  /** The last event has been received. */
  ended = false;
  /** That event asks for answers. */
  paused = false;
  /** The request steers a turn that another one started. */
  joined = false;

  constructor(
    private readonly connection: Connection,
    readonly position: WatchRequest,
    /** The request to send for as long as the position names no turn. */
    readonly chat?: ChatRequest,
    private readonly patient = false,
  ) {}

  /** Gives an empty frame on attaching, and then each frame's events of known kinds. */
  async *frames(options: CallOptions): AsyncGenerator<StreamEvent[], void> {
    const { connection, position } = this;
    const retries = new Retries(connection, { patient: this.patient });
    while (!this.ended) {
      const attempt = await connection.attempt(options, retries);
      let attachedAt = Number.POSITIVE_INFINITY;
      try {
        const { headers, frames, first } = await this.#open(attempt);
        let silenceMs = connection.answerTimeoutMs;
        const heartbeatMs = headers?.get("turnwire-heartbeat-ms");
        if (heartbeatMs) {
          silenceMs = 2 * Number(heartbeatMs) + 1000;
          connection.hasAnswered = true;
          retries.patient = true;
          attachedAt = performance.now();
          if (this.chat && !position.turnId) {
            position.sessionId = headers?.get("turnwire-session-id") ?? "";
            position.turnId = headers?.get("turnwire-turn-id") ?? "";
          }
          yield [];
        }
        for (let next = first; ; next = frames.next()) {
          const frame = await attempt.within(silenceMs, next);
          if (frame.done) break;
          retries.failures = 0;
          if (frame.value.events.length > 0) yield this.#take(frame.value.events);
        }
        // A repeat from its turn's end has no event to name a steer's turn. So read it again.
        if (this.chat && !position.turnId && this.chat.afterSeq > 1) this.chat.afterSeq = 1;
        else this.ended = true;
      } catch (error) {
        if (performance.now() - attachedAt > STEADY_MS) retries.failures = 0;
        if (!this.ended) await retries.waitOrThrow(error, options.signal);
      } finally {
        attempt.hangUp();
      }
    }
  }

  #take(events: StreamEvent[]): StreamEvent[] {
    const { position } = this;
    const [first, last] = [events[0], events.at(-1)] as [StreamEvent, StreamEvent];
    if (this.chat && !position.turnId) {
      position.turnId = first.turnId;
      this.joined = first.kind !== StreamKind.TURN_START;
    }
    this.ended = position.turnId !== "" && last.kind === StreamKind.TURN_END;
    if (this.ended && last.detail.case === "outcome") {
      this.paused = last.detail.value.reason === TurnEndReason.INPUT_REQUIRED;
    }
    if (first.seq <= position.afterSeq) return [];
    position.afterSeq = last.seq;
    position.afterTurnId = last.turnId;
    return events.filter(({ kind }) => kind !== StreamKind.UNSPECIFIED && kind in StreamKind);
  }

  async #open(attempt: Attempt) {
    let onHeader: (headers: Headers) => void;
    const arrival = new Promise<Headers>((resolve) => {
      onHeader = resolve;
    });
    const options = { ...attempt.options, onHeader: (headers: Headers) => onHeader(headers) };
    // Once the turn has a name, Watch spares sending the message and its attachments again.
    const call: AsyncIterable<{ events: StreamEvent[] }> =
      this.chat && !this.position.turnId
        ? attempt.stub.chat(this.chat, options)
        : attempt.stub.watch(this.position, options);
    const frames = call[Symbol.asyncIterator]();
    // Connect reports the headers, or a refusal, only while a frame is being awaited.
    const first = frames.next();
    const answer = Promise.race([arrival, first.then(() => undefined)]);
    const headers = await attempt.within(this.connection.answerTimeoutMs, answer);
    return { headers, frames, first };
  }
}
