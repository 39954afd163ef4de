import type { SecureClientSessionOptions } from "node:http2";
import { setTimeout as sleep } from "node:timers/promises";
import { Code, type CallOptions as StubOptions } from "@connectrpc/connect";
import { Channel, type Stub } from "./channel.js";
import { fromConnect, isTransient, TurnwireError, wasHungUpOn } from "./errors.js";
import { ErrorReason } from "./gen/turnwire/v1/errors_pb.js";
import { bearer, checked, type Metadata } from "./headers.js";
import { listen } from "./signals.js";

export interface ClientOptions {
  /** A bearer token. A function is called for every attempt, so a stream outlasts its expiry. */
  token?: string | (() => string | Promise<string>) | undefined;
  /**
   * `true` for the default roots, or options such as `ca`, `cert` and `key`. Left unset, it is on
   * when a token would otherwise leave this machine in the clear.
   */
  tls?: boolean | SecureClientSessionOptions | undefined;
  /** For how long a broken call is made again. The default is a minute. */
  reconnectTimeoutMs?: number | undefined;
  /** When a call with no answer yet counts as broken. The default is 30 seconds. */
  answerTimeoutMs?: number | undefined;
}

export interface CallOptions {
  signal?: AbortSignal | undefined;
  /** gRPC metadata, such as a `traceparent`. */
  headers?: Metadata | undefined;
}

type Send<Reply> = (stub: Stub, options: StubOptions) => Promise<Reply>;

// Until a server has answered once, a failure more likely means a wrong address than an outage.
const FIRST_CONTACT_TIMEOUT_MS = 3000;
const FIRST_DELAY_MS = 20;
const LONGEST_DELAY_MS = 2000;
// A timer that is set for longer fires at once.
const LONGEST_TIMER_MS = 2 ** 31 - 1;
const LOOPBACK = /^(localhost|127(\.\d+){3}|\[::1\]):\d+$/;

/** The channel to one server, replaced when it goes silent. */
export class Connection {
  readonly reconnectTimeoutMs: number;
  readonly answerTimeoutMs: number;
  readonly token: ClientOptions["token"];
  hasAnswered = false;
  readonly #baseUrl: string;
  readonly #tls: SecureClientSessionOptions;
  #channel: Channel | undefined;
  #closed = false;

  constructor(
    readonly address: string,
    { token, tls = Boolean(token) && !LOOPBACK.test(address), ...options }: ClientOptions,
  ) {
    if (typeof token === "string") bearer(token);
    if (!/^[^/]+:\d+$/.test(address)) {
      throw new TypeError(`the address must be host:port, not ${JSON.stringify(address)}`);
    }
    this.reconnectTimeoutMs = options.reconnectTimeoutMs ?? 60_000;
    this.answerTimeoutMs = Math.min(options.answerTimeoutMs ?? 30_000, LONGEST_TIMER_MS);
    this.token = token;
    this.#baseUrl = `${tls ? "https" : "http"}://${address}`;
    this.#tls = typeof tls === "object" ? tls : {};
  }

  /** Begins an attempt at a call, once there is a token for it. */
  async attempt({ signal, headers }: CallOptions, retries: Retries): Promise<Attempt> {
    for (;;) {
      let token: string;
      try {
        token = await this.#getToken(signal);
      } catch (cause) {
        signal?.throwIfAborted();
        if (!retries.underWay) throw cause;
        const problem = `the token function failed: ${cause}`;
        await retries.waitOrThrow(new TurnwireError(Code.Unavailable, problem, { cause }), signal);
        continue;
      }
      return new Attempt(this, signal, { ...checked(headers), ...bearer(token) });
    }
  }

  async #getToken(signal: AbortSignal | undefined): Promise<string> {
    const { token = "" } = this;
    if (typeof token === "string") return token;
    signal?.throwIfAborted();
    // A caller that leaves must not wait for a token that may never come.
    let onAbort = () => {};
    const left = new Promise<never>((_, reject) => {
      onAbort = () => reject(signal?.reason);
    });
    listen(signal, onAbort);
    try {
      return await Promise.race([left, token()]);
    } finally {
      signal?.removeEventListener("abort", onAbort);
    }
  }

  current(): Channel {
    if (this.#closed) throw new Error("the client is closed");
    this.#channel ??= new Channel(this.#baseUrl, this.#tls);
    return this.#channel;
  }

  explain(failure: unknown): TurnwireError {
    const error = fromConnect(failure);
    if (this.#baseUrl.startsWith("http:") && !this.hasAnswered && wasHungUpOn(error)) {
      error.message += " (if the server uses TLS, turn it on in the client)";
    }
    return error;
  }

  /** Ends a channel, whose other calls then attach again on a new one. */
  discard(channel: Channel): void {
    if (this.#channel === channel) this.#channel = undefined;
    channel.close();
  }

  close(): void {
    this.#closed = true;
    if (this.#channel) this.discard(this.#channel);
  }

  /** Fetches a page. A listing that is past its first is work under way. */
  page<Reply>({ pageToken }: { pageToken?: string }, send: Send<Reply>, options: CallOptions) {
    return this.call(send, options, new Retries(this, { patient: Boolean(pageToken) }));
  }

  /** Makes a unary call, again if need be. */
  async call<Reply>(
    send: Send<Reply>,
    options: CallOptions,
    retries = new Retries(this),
  ): Promise<Reply> {
    for (;;) {
      const attempt = await this.attempt(options, retries);
      try {
        const reply = await attempt.within(
          this.answerTimeoutMs,
          send(attempt.stub, attempt.options),
        );
        this.hasAnswered = true;
        return reply;
      } catch (error) {
        await retries.waitOrThrow(error, options.signal);
      } finally {
        attempt.hangUp();
      }
    }
  }
}

/** One call on the current channel. */
export class Attempt {
  readonly stub: Stub;
  readonly options: StubOptions;
  readonly #channel: Channel;
  readonly #controller = new AbortController();

  constructor(
    private readonly connection: Connection,
    private readonly signal: AbortSignal | undefined,
    headers: Metadata,
  ) {
    signal?.throwIfAborted();
    this.#channel = connection.current();
    this.stub = this.#channel.stub(this.#controller.signal);
    this.options = { headers, signal: this.#controller.signal };
    listen(signal, this.hangUp);
  }

  /** Awaits one step of the call. Throws a TurnwireError, or the signal's reason. */
  async within<Value>(limitMs: number, step: Promise<Value>): Promise<Value> {
    let silent = false;
    const watchdog = setTimeout(() => {
      silent = true;
      this.hangUp();
      // Node would go on using a connection that died without a word.
      this.connection.discard(this.#channel);
    }, limitMs);
    try {
      return await step;
    } catch (error) {
      this.signal?.throwIfAborted();
      throw silent
        ? new TurnwireError(
            Code.Unavailable,
            `the server at ${this.connection.address} went silent`,
          )
        : this.connection.explain(error);
    } finally {
      clearTimeout(watchdog);
    }
  }

  readonly hangUp = (): void => {
    this.signal?.removeEventListener("abort", this.hangUp);
    this.#controller.abort();
  };
}

/** Paces the attempts at one call: at once, then ever more slowly, then no more. */
export class Retries {
  failures = 0;
  /** Work is under way, so a full server is waited for rather than reported. */
  patient: boolean;
  readonly #timeoutMs: number;
  #since = 0;

  constructor(
    private readonly connection: Connection,
    { timeoutMs = connection.reconnectTimeoutMs, patient = false } = {},
  ) {
    this.#timeoutMs = timeoutMs;
    this.patient = patient;
  }

  /** An attempt that broke may have started a turn too. */
  get underWay(): boolean {
    return this.patient || this.failures > 0;
  }

  async waitOrThrow(error: unknown, signal: AbortSignal | undefined): Promise<void> {
    if (this.failures === 0) this.#since = performance.now();
    const timeoutMs = this.connection.hasAnswered
      ? this.#timeoutMs
      : Math.min(this.#timeoutMs, FIRST_CONTACT_TIMEOUT_MS);
    const leftMs = this.#since + timeoutMs - performance.now();
    if (!(error instanceof TurnwireError) || leftMs <= 0) throw error;
    const askedMs = (this.patient && error.retryDelayMs) || 0;
    const renewable =
      error.reason === ErrorReason.TOKEN_EXPIRED && typeof this.connection.token === "function";
    if (!(isTransient(error) || askedMs || renewable)) throw error;
    const delayMs = Math.min(FIRST_DELAY_MS * (2 ** this.failures++ - 1), LONGEST_DELAY_MS);
    const jitteredMs = delayMs * (1 - Math.random() / 2) + askedMs;
    await sleep(Math.min(jitteredMs, leftMs), null, { signal }).catch(() =>
      signal?.throwIfAborted(),
    );
  }
}
