import { randomUUID } from "node:crypto";
import { create, type MessageInitShape as Init } from "@bufbuild/protobuf";
import { type ClientOptions, Connection, Retries } from "./connection.js";
import { TurnwireError } from "./errors.js";
import * as v1 from "./gen/turnwire/v1/chat_pb.js";
import { ErrorReason } from "./gen/turnwire/v1/errors_pb.js";
import type { StreamEvent } from "./gen/turnwire/v1/events_pb.js";
import type { Turn } from "./gen/turnwire/v1/history_pb.js";
import { watch } from "./reader.js";
import { type ChatOptions, TurnStream } from "./turn.js";

export interface CallOptions {
  signal?: AbortSignal | undefined;
}

/** One server's client. Its calls are made again when the connection breaks. */
export class Client {
  readonly #connection: Connection;

  constructor(address = "127.0.0.1:50051", options: ClientOptions = {}) {
    this.#connection = new Connection(address, options);
  }

  /** Starts a turn, and resolves once the server has stored the message. */
  chat(request: Init<typeof v1.ChatRequestSchema>, options: ChatOptions = {}): Promise<TurnStream> {
    return TurnStream.start(this.#connection, request, options);
  }

  /** Runs a turn and returns it, or throws InputRequiredError or TurnFailedError. */
  async ask(request: Init<typeof v1.ChatRequestSchema>, options?: ChatOptions): Promise<Turn> {
    return (await this.chat(request, options)).result();
  }

  /** Reads a session's stored events, one turn to its end, or all that follows. */
  watch(
    request: Init<typeof v1.WatchRequestSchema>,
    { signal }: CallOptions = {},
  ): AsyncGenerator<StreamEvent, void> {
    return watch(this.#connection, request, signal);
  }

  getTurn(request: Init<typeof v1.GetTurnRequestSchema>, { signal }: CallOptions = {}) {
    return this.#connection.call((stub, options) => stub.getTurn(request, options), signal);
  }

  listTurns(request: Init<typeof v1.ListTurnsRequestSchema>, { signal }: CallOptions = {}) {
    return this.#connection.call((stub, options) => stub.listTurns(request, options), signal);
  }

  listSessions(request: Init<typeof v1.ListSessionsRequestSchema>, { signal }: CallOptions = {}) {
    return this.#connection.call((stub, options) => stub.listSessions(request, options), signal);
  }

  listAgents(request: Init<typeof v1.ListAgentsRequestSchema>, { signal }: CallOptions = {}) {
    return this.#connection.call((stub, options) => stub.listAgents(request, options), signal);
  }

  cancelTurn(request: Init<typeof v1.CancelTurnRequestSchema>, { signal }: CallOptions = {}) {
    const connection = this.#connection;
    // Without an id, a second attempt could hit the session's next turn.
    const retries = new Retries(connection, request.turnId ? {} : { timeoutMs: 0 });
    return connection.call((stub, options) => stub.cancelTurn(request, options), signal, retries);
  }

  async deleteSession(
    request: Init<typeof v1.DeleteSessionRequestSchema>,
    { signal }: CallOptions = {},
  ): Promise<void> {
    const connection = this.#connection;
    const retries = new Retries(connection);
    try {
      await connection.call(
        (stub, options) => stub.deleteSession(request, options),
        signal,
        retries,
      );
    } catch (error) {
      // An attempt whose answer was lost has done the work already.
      const gone = error instanceof TurnwireError && error.reason === ErrorReason.SESSION_NOT_FOUND;
      if (!(gone && retries.failures > 0)) throw error;
    }
  }

  async forkSession(
    request: Init<typeof v1.ForkSessionRequestSchema>,
    { signal }: CallOptions = {},
  ): Promise<v1.ForkSessionResponse> {
    // With an id made here, a second attempt cannot make a second copy.
    const newSessionId = request.newSessionId || randomUUID();
    try {
      return await this.#connection.call(
        (stub, options) => stub.forkSession({ ...request, newSessionId }, options),
        signal,
      );
    } catch (error) {
      const exists = error instanceof TurnwireError && error.reason === ErrorReason.SESSION_EXISTS;
      if (!exists || request.newSessionId) throw error;
      let pageToken = "";
      do {
        const page = await this.listSessions({ pageToken }, { signal });
        const session = page.sessions.find(({ sessionId }) => sessionId === newSessionId);
        if (session) return create(v1.ForkSessionResponseSchema, { session });
        pageToken = page.nextPageToken;
      } while (pageToken);
      throw error;
    }
  }

  /** Ends the client's calls. Their turns go on. An idle client does not keep a process alive. */
  close(): void {
    this.#connection.close();
  }
}
