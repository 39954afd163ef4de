import type { SecureClientSessionOptions } from "node:http2";
import { type Client, createClient } from "@connectrpc/connect";
import { createGrpcTransport, Http2SessionManager } from "@connectrpc/connect-node";
import { ChatService } from "./gen/turnwire/v1/chat_pb.js";

export type Stub = Client<typeof ChatService>;

// Node counts unsent bytes against this limit, for ever if their stream is reset, and drops all
// answers once it is over. Flow control bounds what a server can make a client hold.
const UNLIMITED_MB = 2 ** 32 - 1;

/** An HTTP/2 connection, from which a call that is over leaves nothing behind. */
export class Channel {
  readonly #session: Http2SessionManager;

  constructor(baseUrl: string, tls: SecureClientSessionOptions) {
    this.#session = new Http2SessionManager(
      baseUrl,
      {},
      { maxSessionMemory: UNLIMITED_MB, ...tls },
    );
  }

  /** A stub for one call, which is over when `over` aborts. */
  stub(over: AbortSignal): Stub {
    const session = this.#session;
    const request: Http2SessionManager["request"] = async (...args) => {
      const stream = await session.request(...args);
      // A stream that was refused in mid-request would wait for ever to send the rest. This is put
      // off so that Connect can first reset an open one as cancelled.
      const release = () => setImmediate(() => stream.destroy());
      if (over.aborted) release();
      else over.addEventListener("abort", release);
      return stream;
    };
    const { authority } = session;
    const notifyResponseByteRead = session.notifyResponseByteRead.bind(session);
    const sessionManager = { authority, request, notifyResponseByteRead };
    return createClient(ChatService, createGrpcTransport({ baseUrl: authority, sessionManager }));
  }

  close(): void {
    this.#session.abort();
  }
}
