import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { create, type MessageInitShape } from "@bufbuild/protobuf";
import type { Connection } from "./connection.js";
import { InputRequiredError, TurnFailedError } from "./errors.js";
import { Exchange } from "./exchange.js";
import {
  type ChatRequest,
  ChatRequestSchema,
  OnDisconnect,
  WatchRequestSchema,
} from "./gen/turnwire/v1/chat_pb.js";
import { type Outcome, type StreamEvent, TurnEndReason } from "./gen/turnwire/v1/events_pb.js";
import type { Turn } from "./gen/turnwire/v1/history_pb.js";
import { answer, cover, declare, type Handlers } from "./handlers.js";
import { checked, type Metadata } from "./headers.js";
import { Reader, watch } from "./reader.js";
import { listen } from "./signals.js";
import { type TextChange, textChanges } from "./text.js";

export interface ChatOptions extends Handlers {
  /** Stops reading and, unless `detach` is set, cancels the turn. */
  signal?: AbortSignal | undefined;
  /** gRPC metadata, such as a `traceparent`, for every call that is made for the turn. */
  headers?: Metadata | undefined;
  /** Lets the turn go on when the signal aborts or the stream is left. */
  detach?: boolean | undefined;
}

/**
 * A turn's events, and those of the turns in which its handlers answer it. Leaving the loop before
 * the end cancels the turn, unless it is detached.
 */
export class TurnStream implements AsyncIterable<StreamEvent> {
  readonly requestId: string;
  readonly #connection: Connection;
  readonly #options: ChatOptions;
  readonly #headers: Metadata;
  readonly #answering = new AbortController();
  readonly #stopped = once(this.#answering.signal, "abort").then(() => undefined);
  #exchange: Exchange;
  #finished: Turn | undefined;
  /** There are handlers, and they have not yet come to a turn that they leave unanswered. */
  #willAnswer: boolean;
  #failure: { error: unknown } | undefined;
  #reading = false;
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
    request.clientTools = [...request.clientTools, ...declare(options)];
    const stream = new TurnStream(connection, request, options);
    try {
      await stream.#exchange.admission;
      options.signal?.throwIfAborted();
    } catch (error) {
      await stream.#fail(error);
    }
    return stream;
  }

  private constructor(connection: Connection, request: ChatRequest, options: ChatOptions) {
    this.requestId = request.requestId;
    this.#connection = connection;
    this.#options = options;
    this.#headers = checked(options.headers);
    this.#willAnswer = Boolean(options.tools || options.approve || options.onInterrupt);
    const position = create(WatchRequestSchema, { afterSeq: request.afterSeq });
    this.#exchange = new Exchange(
      connection,
      this.#headers,
      new Reader(connection, position, request),
    );
    listen(options.signal, this.#onAbort);
  }

  get sessionId(): string {
    return this.#exchange.reader.position.sessionId;
  }

  /** The turn that is being read. A steer has none until its first event. */
  get turnId(): string {
    return this.#exchange.reader.position.turnId;
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<StreamEvent, void> {
    const { signal } = this.#options;
    // Two readers would each get only some of the frames.
    if (this.#reading) {
      throw new TypeError("the turn is already being read: finish that loop or result() first");
    }
    this.#reading = true;
    try {
      if (this.#failure) throw this.#failure.error;
      for (;;) {
        const events = await this.#exchange.nextFrame();
        if (!events && !(await this.#goOn())) break;
        for (const event of events ?? []) {
          signal?.throwIfAborted();
          yield event;
        }
      }
    } catch (error) {
      await this.#fail(error);
    } finally {
      this.#reading = false;
      if (!this.#failure) await this.close();
    }
  }

  /** Reads the turn as changes to the top-level agent's answer. */
  text(): AsyncIterable<TextChange> {
    return textChanges(this);
  }

  /**
   * Reads on to the end and fetches the last turn. Throws InputRequiredError if that waits for
   * answers, or else TurnFailedError unless the agent finished.
   */
  async result(): Promise<Turn> {
    for await (const _ of this);
    const turn = this.#finished ?? (await this.#exchange.fetch(this.#options.signal));
    const reason = turn.outcome?.reason;
    if (reason === TurnEndReason.COMPLETED || reason === TurnEndReason.TOOL_TERMINATED) return turn;
    if (reason === TurnEndReason.INPUT_REQUIRED) throw new InputRequiredError(turn);
    throw new TurnFailedError(turn);
  }

  /** Stops the turn and its handlers. Its closing events can still be read. */
  cancel({ signal }: Pick<ChatOptions, "signal"> = {}): Promise<Outcome> {
    this.#answering.abort();
    return this.#exchange.cancel(signal);
  }

  /**
   * Releases the stream and, unless it is detached, cancels a turn that has not ended. Leaving a
   * loop does the same. It rejects only if that turn may still be running.
   */
  close(): Promise<void> {
    const { signal, detach } = this.#options;
    signal?.removeEventListener("abort", this.#onAbort);
    this.#answering.abort();
    const owesAnswers = this.#willAnswer && this.#exchange.reader.paused;
    this.#closing ??= this.#exchange.leave(!detach && !this.#failure, owesAnswers);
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

  /** Moves on to the turn that answers this one, and says whether there is one. */
  async #goOn(): Promise<boolean> {
    // A turn that a steer has joined is answered by whoever started it.
    if (!this.#willAnswer || this.#exchange.reader.joined) return false;
    const { signal } = this.#answering;
    let reader: Reader | undefined;
    try {
      // The race is for a handler that ignores its signal.
      if (!signal.aborted) reader = await Promise.race([this.#nextReader(signal), this.#stopped]);
    } catch (error) {
      if (!signal.aborted) throw error;
    }
    this.#options.signal?.throwIfAborted();
    if (signal.aborted) return false;
    this.#willAnswer = reader !== undefined;
    if (!reader) return false;
    this.#exchange = new Exchange(this.#connection, this.#headers, reader, this.turnId);
    this.#finished = undefined;
    await this.#exchange.admission;
    return true;
  }

  async #nextReader(signal: AbortSignal): Promise<Reader | undefined> {
    const connection = this.#connection;
    const turn = await this.#exchange.fetch(signal);
    this.#finished = turn;
    const { sessionId, lastSeq, outcome, pending } = turn;
    if (outcome?.reason !== TurnEndReason.INPUT_REQUIRED || !cover(this.#options, pending)) return;
    // A repeat from the turn's end has had no event to say so.
    this.#exchange.reader.paused = true;
    // Any process that picks this turn up makes the same id, and so can see that it is answered.
    const requestId = `answers:${turn.turnId}`;
    const afterSeq = Math.max(this.#exchange.reader.position.afterSeq, lastSeq);
    const position = create(WatchRequestSchema, { sessionId, afterSeq });
    const call = { signal, headers: this.#headers };
    const later = watch(connection, { sessionId, afterSeq: lastSeq }, call, true);
    for await (const { detail, turnId } of later) {
      if (detail.case !== "userMessage") continue;
      if (detail.value.requestId !== requestId) return;
      return new Reader(connection, { ...position, turnId }, undefined, true);
    }
    const answers = await answer(this.#options, pending, signal);
    const request = create(ChatRequestSchema, { sessionId, requestId, answers });
    return new Reader(connection, position, request, true);
  }
}
