// The choice of agent, and what an empty session shows of it.

import { call } from "./api.js";
import { byId, h } from "./dom.js";

const select = byId("agent");
let agents = [];

export async function loadAgents() {
  ({ agents } = await call("ListAgents"));
  select.replaceChildren(...agents.map(({ name }) => h("option", { value: name }, name)));
  select.hidden = agents.length < 2;
  describe();
}

export const chosenAgent = () => select.value;

export function chooseAgent(name) {
  if (!agents.some((agent) => agent.name === name)) return;
  select.value = name;
  describe();
}

function describe() {
  const { name, description, tools = [] } = agents[select.selectedIndex];
  byId("agent-name").textContent = name;
  byId("agent-description").textContent = description || "Send a message to watch it work.";
  byId("agent-tools").replaceChildren(
    ...tools.flatMap((tool) => [h("dt", h("code", tool.name)), h("dd", tool.description)]),
  );
}

select.onchange = describe;
