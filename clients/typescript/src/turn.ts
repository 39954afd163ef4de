import { randomUUID } from "node:crypto";
import { create, type MessageInitShape } from "@bufbuild/protobuf";
import { Code } from "@connectrpc/connect";
import type { Connection } from "./connection.js";
import { TurnFailedError, TurnwireError } from "./errors.js";
import {
  type ChatRequest,
  ChatRequestSchema,
  OnDisconnect,
  WatchRequestSchema,
} from "./gen/turnwire/v1/chat_pb.js";
import {
  type Outcome,
  OutcomeSchema,
  type StreamEvent,
  TurnEndReason,
} from "./gen/turnwire/v1/events_pb.js";
import { type Turn, TurnSchema } from "./gen/turnwire/v1/history_pb.js";
import { Reader } from "./reader.js";
import { type TextChange, textChanges } from "./text.js";

export interface ChatOptions {
  /** Stops reading and, unless `detach` is set, cancels the turn. */
  signal?: AbortSignal | undefined;
  /** Lets the turn go on when the signal aborts or the stream is left. */
  detach?: boolean | undefined;
}

// How long a caller that has left waits for its turn to be cancelled.
const CANCEL_TIMEOUT_MS = 5000;

/** One turn's events. Leaving the loop before the turn ends cancels it, unless it is detached. */
export class TurnStream implements AsyncIterable<StreamEvent> {
  readonly #connection: Connection;
  readonly #request: ChatRequest;
  readonly #options: ChatOptions;
  readonly #reader: Reader;
  readonly #reading = new AbortController();
  readonly #frames: AsyncGenerator<StreamEvent[], void>;
  readonly #admission: Promise<unknown>;
  #failure: { error: unknown } | undefined;
  #closing: Promise<void> | undefined;

  /** @internal Use `Client.chat`. */
  static async start(
    connection: Connection,
    init: MessageInitShape<typeof ChatRequestSchema>,
    options: ChatOptions,
  ): Promise<TurnStream> {
    options.signal?.throwIfAborted();
    const request = { ...create(ChatRequestSchema, init) };
    if (request.onDisconnect === OnDisconnect.CANCEL) {
      throw new TypeError("onDisconnect would cancel a turn that this client can resume");
    }
    request.requestId ||= randomUUID();
    const stream = new TurnStream(connection, request, options);
    try {
      await stream.#admission;
      options.signal?.throwIfAborted();
    } catch (error) {
      await stream.#fail(error);
    }
    return stream;
  }

  private constructor(connection: Connection, request: ChatRequest, options: ChatOptions) {
    this.#connection = connection;
    this.#request = request;
    this.#options = options;
    const position = create(WatchRequestSchema, { afterSeq: request.afterSeq });
    this.#reader = new Reader(connection, position, request);
    // Only the headers name the turn, so the call must outlive a caller who leaves before them.
    this.#frames = this.#reader.frames(this.#reading.signal);
    this.#admission = this.#frames.next();
    options.signal?.addEventListener("abort", this.#onAbort);
  }

  get sessionId(): string {
    return this.#reader.position.sessionId;
  }

  get turnId(): string {
    return this.#reader.position.turnId;
  }

  get requestId(): string {
    return this.#request.requestId;
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<StreamEvent, void> {
    const { signal } = this.#options;
    try {
      if (this.#failure) throw this.#failure.error;
      for await (const events of this.#frames) {
        for (const event of events) {
          signal?.throwIfAborted();
          yield event;
        }
      }
      if (!this.#reader.ended) this.#reading.signal.throwIfAborted();
    } catch (error) {
      await this.#fail(error);
    } finally {
      if (!this.#failure) await this.close();
    }
  }

  /** Reads the turn as changes to its answer, which add up to the finished turn's `text`. */
  text(): AsyncIterable<TextChange> {
    return textChanges(this);
  }

  /** Reads on to the end and fetches the turn. Throws TurnFailedError unless the agent finished. */
  async result(): Promise<Turn> {
    for await (const _ of this);
    const { turn = create(TurnSchema) } = await this.#connection.call(
      (stub, options) => stub.getTurn({ sessionId: this.sessionId, turnId: this.turnId }, options),
      this.#options.signal,
    );
    const reason = turn.outcome?.reason;
    if (reason === TurnEndReason.COMPLETED || reason === TurnEndReason.TOOL_TERMINATED) return turn;
    throw new TurnFailedError(turn);
  }

  /** Stops the turn. Its closing events can still be read. */
  async cancel({ signal }: Pick<ChatOptions, "signal"> = {}): Promise<Outcome> {
    const request = { sessionId: this.sessionId, turnId: this.turnId };
    const reply = await this.#connection.call(
      (stub, options) => stub.cancelTurn(request, options),
      signal,
    );
    return reply.outcome ?? create(OutcomeSchema);
  }

  /**
   * Releases the stream and, unless it is detached, cancels a turn that has not ended. Leaving a
   * loop does the same. It rejects only if that turn may still be running.
   */
  close(): Promise<void> {
    this.#closing ??= this.#cancelUnlessOver();
    return this.#closing;
  }

  // Whoever wants to know how it went calls `close`.
  readonly #onAbort = (): Promise<void> => this.close().catch(() => {});

  async #fail(error: unknown): Promise<never> {
    const { signal } = this.#options;
    this.#failure = { error: signal?.aborted ? signal.reason : error };
    await this.#onAbort();
    throw this.#failure.error;
  }

  async #cancelUnlessOver(): Promise<void> {
    const { signal, detach } = this.#options;
    signal?.removeEventListener("abort", this.#onAbort);
    const wanted = !detach && !this.#failure && !this.#reader.ended;
    const hangUp = () => this.#reading.abort(new Error("the stream is closed"));
    if (!wanted) return hangUp();

    // From here on, a repeat of the request can find its turn but not start one.
    this.#request.afterSeq ||= 1;
    const timeout = AbortSignal.timeout(CANCEL_TIMEOUT_MS);
    timeout.addEventListener("abort", hangUp);
    await this.#admission.catch(() => {});
    hangUp();
    try {
      if (this.turnId) await this.cancel({ signal: timeout });
    } catch (cause) {
      if (cause instanceof TurnwireError && cause.code === Code.NotFound) return;
      const problem = `turn ${this.turnId} could not be cancelled, and may still be running`;
      throw new TurnwireError(Code.Unavailable, problem, { cause });
    }
  }
}
