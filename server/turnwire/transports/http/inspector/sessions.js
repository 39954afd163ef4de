// The list of sessions.

import { call } from "./api.js";
import { byId, h } from "./dom.js";
import * as format from "./format.js";

const PAGE = 50;
const REFRESH_MS = 5000;

const list = byId("sessions");
let pages = 1;
let shown = "";
let sessions = [];
let latest = 0;

export const currentSession = () => location.hash.slice(1);

/** A refresh that fails leaves the list as it is until the next one. */
export function refreshSessions() {
  draw();
  load().then(draw, () => {});
}

async function load() {
  const attempt = ++latest;
  const found = [];
  let pageToken = "";
  do {
    const page = await call("ListSessions", { pageSize: PAGE, pageToken });
    found.push(...(page.sessions ?? []));
    pageToken = page.nextPageToken;
  } while (pageToken && found.length < pages * PAGE);
  if (attempt !== latest) return;
  sessions = found;
  byId("more-sessions").hidden = !pageToken;
}

function draw() {
  const state = JSON.stringify([currentSession(), sessions]);
  if (state === shown) return;
  shown = state;
  const focused = list.contains(document.activeElement) && document.activeElement.hash;
  list.replaceChildren(...sessions.map(row));
  [...list.querySelectorAll("a")].find((link) => link.hash === focused)?.focus();
}

function row({ sessionId, agent, activeTime, labels = {} }) {
  const about = [agent, ...Object.entries(labels).map((label) => label.join("="))].join(" · ");
  const ariaCurrent = sessionId === currentSession() ? "page" : null;
  return h(
    "li",
    h(
      "a",
      { href: `#${sessionId}`, title: sessionId, ariaCurrent },
      h("span.id", format.shortId(sessionId)),
      h("time", format.when(activeTime)),
      h("span.about", about),
    ),
  );
}

byId("more-sessions").onclick = () => {
  pages++;
  refreshSessions();
};
byId("sidebar").onclick = ({ target, currentTarget }) => {
  if (target.closest("a") && currentTarget.matches(":popover-open")) currentTarget.hidePopover();
};
setInterval(() => document.hidden || refreshSessions(), REFRESH_MS);
