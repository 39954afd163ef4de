// Calls the server that served the page.

import { askForToken, token } from "./token.js";

const RETRY_MS = 1000;
const PASSING = new Set(["UNAVAILABLE", "RESOURCE_EXHAUSTED", "UNAUTHENTICATED"]);

async function post(path, request) {
  for (;;) {
    const headers = { "Content-Type": "application/json" };
    if (token()) headers.Authorization = `Bearer ${token()}`;
    const response = await fetch(path, { method: "POST", headers, body: JSON.stringify(request) });
    if (response.ok) return response;
    const { error } = await response.json();
    if (response.status !== 401) throw Object.assign(new Error(), error);
    await askForToken(token() ? error.message : "");
  }
}

export async function call(method, request = {}) {
  return (await post(`turnwire.v1.ChatService/${method}`, request)).json();
}

/** Starts a turn and gives its session's id. The events come through `follow`. */
export async function chat(request) {
  const response = await post("chat/stream", request);
  response.body.cancel();
  return response.headers.get("turnwire-session-id");
}

/** Hands over each of a session's events once, through lost connections, until `signal` aborts. */
export async function follow(sessionId, signal, onEvent, onConnection) {
  const request = { sessionId, follow: true, afterSeq: 0 };
  while (!signal.aborted) {
    const error = await subscribe(request, signal, ({ started, events = [] }) => {
      if (started) onConnection(true);
      for (const event of events) {
        request.afterSeq = event.seq;
        request.afterTurnId = event.turnId;
        onEvent(event);
      }
    });
    if (signal.aborted) return;
    if (error && !PASSING.has(error.code)) throw Object.assign(new Error(), error);
    onConnection(false);
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    // A browser does not say why a socket was refused. This asks for a token if that was why.
    await call("ListAgents").catch(() => {});
  }
}

/** Resolves when the socket closes or falls silent, with the server's refusal if there was one. */
function subscribe(request, signal, onMessage) {
  const url = new URL("ws", location.href);
  url.protocol = url.protocol.replace("http", "ws");
  const bearer = token() ? [`bearer.${encodeURIComponent(token())}`] : [];
  const socket = new WebSocket(url, ["turnwire.v1", ...bearer]);
  return new Promise((resolve) => {
    let patience;
    let silence;
    const end = (refusal) => {
      clearTimeout(silence);
      signal.removeEventListener("abort", lost);
      socket.close();
      resolve(refusal);
    };
    const lost = () => end();
    signal.addEventListener("abort", lost);
    socket.onclose = lost;
    socket.onopen = () => socket.send(JSON.stringify({ id: "events", method: "Watch", request }));
    socket.onmessage = ({ data }) => {
      const message = JSON.parse(data);
      if (message.error) return end(message.error);
      patience ??= 2 * message.started.heartbeatMs + RETRY_MS;
      clearTimeout(silence);
      silence = setTimeout(lost, patience);
      onMessage(message);
    };
  });
}
