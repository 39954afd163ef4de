// The choice of agent, and what an empty session shows of it.

import { call } from "./api.js";
import { byId, h } from "./dom.js";

const select = byId("agent");
const same = h("option", { value: "" }, "Same agent");
let agents = [];

export async function loadAgents() {
  ({ agents } = await call("ListAgents"));
  select.replaceChildren(same, ...agents.map(({ name }) => h("option", { value: name }, name)));
  select.hidden = agents.length < 2;
}

export const chosenAgent = () => select.value;

/** A session stays with its agent until another is chosen. */
export function resetAgent(inSession) {
  same.hidden = !inSession;
  select.value = inSession ? "" : agents[0].name;
  describe();
}

function describe() {
  const { name, description, tools = [] } = agents[Math.max(0, select.selectedIndex - 1)];
  byId("agent-name").textContent = name;
  byId("agent-description").textContent = description || "Send a message to watch it work.";
  byId("agent-tools").replaceChildren(
    ...tools.flatMap((tool) => [h("dt", h("code", tool.name)), h("dd", tool.description)]),
  );
}

select.onchange = describe;
