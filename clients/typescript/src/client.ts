import { randomUUID } from "node:crypto";
import { create, type MessageInitShape as Init } from "@bufbuild/protobuf";
import { type CallOptions, type ClientOptions, Connection, Retries } from "./connection.js";
import { TurnwireError } from "./errors.js";
import * as v1 from "./gen/turnwire/v1/chat_pb.js";
import { ErrorReason } from "./gen/turnwire/v1/errors_pb.js";
import type { StreamEvent } from "./gen/turnwire/v1/events_pb.js";
import type { Turn } from "./gen/turnwire/v1/history_pb.js";
import { watch } from "./reader.js";
import { type ChatOptions, TurnStream } from "./turn.js";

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
    call: CallOptions = {},
  ): AsyncGenerator<StreamEvent, void> {
    return watch(this.#connection, request, call);
  }

  getTurn(request: Init<typeof v1.GetTurnRequestSchema>, call: CallOptions = {}) {
    return this.#connection.call((stub, options) => stub.getTurn(request, options), call);
  }

  listTurns(request: Init<typeof v1.ListTurnsRequestSchema>, call: CallOptions = {}) {
    return this.#connection.page(
      request,
      (stub, options) => stub.listTurns(request, options),
      call,
    );
  }

  listSessions(request: Init<typeof v1.ListSessionsRequestSchema>, call: CallOptions = {}) {
    return this.#connection.page(
      request,
      (stub, options) => stub.listSessions(request, options),
      call,
    );
  }

  listAgents(request: Init<typeof v1.ListAgentsRequestSchema>, call: CallOptions = {}) {
    return this.#connection.call((stub, options) => stub.listAgents(request, options), call);
  }

  cancelTurn(request: Init<typeof v1.CancelTurnRequestSchema>, call: CallOptions = {}) {
    const connection = this.#connection;
    // Without an id, a second attempt could hit the session's next turn.
    const retries = new Retries(connection, request.turnId ? {} : { timeoutMs: 0 });
    return connection.call((stub, options) => stub.cancelTurn(request, options), call, retries);
  }

  async deleteSession(
    request: Init<typeof v1.DeleteSessionRequestSchema>,
    call: CallOptions = {},
  ): Promise<void> {
    const connection = this.#connection;
    const retries = new Retries(connection);
    try {
      await connection.call((stub, options) => stub.deleteSession(request, options), call, retries);
    } catch (error) {
      // An attempt whose answer was lost has done the work already.
      const gone = error instanceof TurnwireError && error.reason === ErrorReason.SESSION_NOT_FOUND;
      if (!(gone && retries.failures > 0)) throw error;
    }
  }

  async forkSession(
    request: Init<typeof v1.ForkSessionRequestSchema>,
    call: CallOptions = {},
  ): Promise<v1.ForkSessionResponse> {
    // With an id made here, a second attempt cannot make a second copy.
    const newSessionId = request.newSessionId || randomUUID();
    try {
      return await this.#connection.call(
        (stub, options) => stub.forkSession({ ...request, newSessionId }, options),
        call,
      );
    } catch (error) {
      const exists = error instanceof TurnwireError && error.reason === ErrorReason.SESSION_EXISTS;
      if (!exists || request.newSessionId) throw error;
      let pageToken = "";
      do {
        const page = await this.listSessions({ pageToken }, call);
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
