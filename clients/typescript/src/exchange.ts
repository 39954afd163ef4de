import { create } from "@bufbuild/protobuf";
import { Code } from "@connectrpc/connect";
import { type Connection, Retries } from "./connection.js";
import { TurnwireError } from "./errors.js";
import {
  type Outcome,
  OutcomeSchema,
  type StreamEvent,
  TurnEndReason,
} from "./gen/turnwire/v1/events_pb.js";
import { type Turn, TurnSchema } from "./gen/turnwire/v1/history_pb.js";
import type { Metadata } from "./headers.js";
import { type Reader, watch } from "./reader.js";

// How long a caller that has left waits for its turn to be cancelled.
const CANCEL_TIMEOUT_MS = 5000;

/** One request and its turn: admitted, read, and cancelled if the caller leaves. */
export class Exchange {
  readonly admission: Promise<unknown>;
  readonly #reading = new AbortController();
  readonly #frames: AsyncGenerator<StreamEvent[], void>;

  constructor(
    private readonly connection: Connection,
    private readonly headers: Metadata,
    readonly reader: Reader,
    /** The paused turn that the request answers. */
    private readonly answersTo = "",
  ) {
    // Only the headers name the turn, so the call must outlive a caller who leaves before them.
    this.#frames = reader.frames({ signal: this.#reading.signal, headers });
    this.admission = this.#frames.next();
  }

  async nextFrame(): Promise<StreamEvent[] | undefined> {
    const frame = await this.#frames.next();
    if (!frame.done) return frame.value;
    if (!this.reader.ended) this.#reading.signal.throwIfAborted();
    return undefined;
  }

  async fetch(signal: AbortSignal | undefined): Promise<Turn> {
    const { connection, headers } = this;
    const { sessionId, turnId } = this.reader.position;
    const { turn = create(TurnSchema) } = await connection.call(
      (stub, options) => stub.getTurn({ sessionId, turnId }, options),
      { signal, headers },
      new Retries(connection, { patient: true }),
    );
    if (turn.truncated && turn.outcome?.reason === TurnEndReason.INPUT_REQUIRED) {
      // Requests may have been cut from it, and an answer must cover them all.
      turn.pending = [];
      for await (const { detail } of watch(
        connection,
        { sessionId, turnId },
        { signal, headers },
        true,
      )) {
        if (detail.case === "inputRequest") turn.pending.push(detail.value);
      }
    }
    return turn;
  }

  get #turnToCancel(): string {
    return this.reader.position.turnId || this.answersTo;
  }

  async cancel(signal: AbortSignal | undefined): Promise<Outcome> {
    await this.admission.catch(() => {});
    const { sessionId } = this.reader.position;
    const turnId = this.#turnToCancel;
    if (!turnId) {
      const problem = "the request has not been taken in, so it has no turn to cancel";
      throw new TurnwireError(Code.FailedPrecondition, problem);
    }
    const reply = await this.connection.call(
      (stub, options) => stub.cancelTurn({ sessionId, turnId }, options),
      { signal, headers: this.headers },
      new Retries(this.connection, { patient: true }),
    );
    return reply.outcome ?? create(OutcomeSchema);
  }

  /** A turn that is owed answers is cancelled too, since a queue may be waiting for them. */
  async leave(cancel: boolean, owesAnswers: boolean): Promise<void> {
    const { reader } = this;
    const hangUp = () => this.#reading.abort(new Error("the stream is closed"));
    if (!cancel || (reader.ended && !owesAnswers)) return hangUp();

    // From here on, a repeat of the request can find its turn but not start one.
    if (reader.chat) reader.chat.afterSeq ||= 1;
    const timeout = AbortSignal.timeout(CANCEL_TIMEOUT_MS);
    timeout.addEventListener("abort", hangUp);
    await this.admission.catch(() => {});
    hangUp();
    const turnId = this.#turnToCancel;
    try {
      if (turnId && !reader.joined) await this.cancel(timeout);
    } catch (cause) {
      if (cause instanceof TurnwireError && cause.code === Code.NotFound) return;
      const problem = `turn ${turnId} could not be cancelled, and may still be running`;
      throw new TurnwireError(Code.Unavailable, problem, { cause });
    }
  }
}
