// Opens the session that the address names, and connects the controls to it.

import { chosenAgent, loadAgents, resetAgent } from "./agents.js";
import { call, chat, follow } from "./api.js";
import { byId } from "./dom.js";
import * as format from "./format.js";
import { attempt, notify } from "./notice.js";
import { scrollToEnd } from "./scrolling.js";
import { currentSession, refreshSessions } from "./sessions.js";
import { Transcript } from "./transcript.js";

const message = byId("message");
let transcript;
let watching;

function openSession() {
  const sessionId = currentSession();
  watching?.abort();
  watching = new AbortController();
  transcript?.close();
  transcript = new Transcript(byId("turns"), { answer, fork });
  byId("title").textContent = sessionId || "New session";
  byId("delete").hidden = !sessionId;
  byId("welcome").hidden = Boolean(sessionId);
  showConnection(true);
  showRunning();
  scrollToEnd();
  notify("");
  if (sessionId) attempt(() => follow(sessionId, watching.signal, onEvent, showConnection));
  else message.focus();
  resetAgent(Boolean(sessionId));
  refreshSessions();
}

function onEvent(event) {
  transcript.add(event);
  if (event.userMessage) notify("");
  if (event.outcome || event.kind === "STREAM_KIND_TURN_START") {
    showRunning();
    byId("announcement").textContent = format.reason(event.outcome?.reason ?? "RUNNING");
  }
}

function showConnection(connected) {
  byId("connection").textContent = connected ? "" : "Reconnecting…";
}

function showRunning() {
  if (!transcript.turnId && document.activeElement === byId("stop")) message.focus();
  byId("stop").hidden = byId("on-busy").hidden = !transcript.turnId;
}

async function send() {
  const request = { sessionId: currentSession(), message: message.value, agent: chosenAgent() };
  if (transcript.turnId) {
    request.onBusy = byId("on-busy").value;
    notify("Your message is waiting to be taken in.");
  }
  message.value = "";
  try {
    location.hash = await chat(request);
  } catch (error) {
    message.value ||= request.message;
    throw error;
  }
  scrollToEnd();
  refreshSessions();
}

function answer(answers) {
  message.focus();
  return attempt(() => chat({ sessionId: currentSession(), answers }));
}

function fork(turnId) {
  attempt(async () => {
    const { session } = await call("ForkSession", { sessionId: currentSession(), turnId });
    location.hash = session.sessionId;
  });
}

byId("composer").onsubmit = (event) => {
  event.preventDefault();
  attempt(send);
};

message.onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (message.value.trim()) attempt(send);
};

byId("stop").onclick = () =>
  attempt(() => call("CancelTurn", { sessionId: currentSession(), turnId: transcript.turnId }));

byId("delete").onclick = () =>
  attempt(async () => {
    if (!confirm(`Erase ${currentSession()} from the store?`)) return;
    await call("DeleteSession", { sessionId: currentSession() });
    location.hash = "";
  });

if (await attempt(loadAgents)) {
  window.onhashchange = openSession;
  openSession();
}
