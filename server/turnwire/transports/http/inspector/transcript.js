// Draws a session from its events. Stored and live ones take the same path.

import { h } from "./dom.js";
import * as format from "./format.js";
import { Prose } from "./prose.js";
import { Questions } from "./questions.js";
import { Timeline } from "./timeline.js";
import { ToolCard } from "./tool.js";

export class Transcript {
  /** The turn that is running, if one is. */
  turnId;
  #root;
  #actions;
  #questions;
  #body;
  #timeline;
  #tools = new Map();
  #depths = new Map();
  #blocks = new Map();
  // What each stream of this turn has drawn, in case it is discarded.
  #drawn = new Map();

  /** `actions` has `answer(answers)` and `fork(turnId)`. */
  constructor(root, actions) {
    this.#root = root;
    this.#actions = actions;
    this.#questions = new Questions(actions.answer);
  }

  add(event) {
    const kind = String(event.kind).replace("STREAM_KIND_", "");
    const block = `${event.streamId}/${event.index ?? 0}`;
    const tool = this.#tools.get(event.id);
    switch (kind) {
      case "TURN_START":
        this.#startTurn(event);
        break;
      case "USER_MESSAGE":
        this.#body.append(userMessage(event.userMessage));
        break;
      case "TEXT_START":
      case "THINKING_START": {
        const prose = new Prose();
        this.#blocks.set(block, prose);
        this.#place(event, kind === "TEXT_START" ? prose.element : thinking(prose));
        break;
      }
      case "TEXT_DELTA":
      case "THINKING_DELTA":
        this.#blocks.get(block).append(event.delta);
        break;
      case "TOOL_CALL_START":
        this.#tools.set(event.id, new ToolCard(event.tool));
        this.#place(event, this.#tools.get(event.id).element);
        break;
      case "TOOL_CALL_DELTA":
        tool.addArguments(event.delta);
        break;
      case "TOOL_CALL_END":
        tool.endArguments();
        break;
      case "TOOL_EXECUTION_START":
        tool.show("running");
        break;
      case "TOOL_EXECUTION_UPDATE":
        tool.progress(event.delta);
        break;
      case "TOOL_EXECUTION_END":
        tool.end(event);
        break;
      case "MODEL_CALL_END":
        if (event.modelCall.discarded) this.#discard(event);
        break;
      case "CARD":
        (tool?.inner ?? this.#container(event)).append(card(event.card.name, event.card.dataJson));
        break;
      case "INPUT_REQUEST": {
        const asked = this.#tools.get(event.inputRequest.id);
        asked?.show("waiting");
        asked?.endArguments(event.inputRequest.argumentsJson);
        (asked?.element ?? this.#container(event)).append(this.#questions.ask(event.inputRequest));
        break;
      }
      case "TURN_END":
        this.#endTurn(event);
        break;
    }
    if (event.time) this.#timeline.add(kind, event);
  }

  close() {
    this.#timeline?.stop();
    this.#root.replaceChildren();
  }

  #startTurn(event) {
    this.turnId = event.turnId;
    this.#questions.clear();
    this.#body = h("div.body");
    this.#timeline = new Timeline(event, this.#depths);
    this.#root.append(h("article.turn.running", this.#body, this.#timeline.element));
  }

  #endTurn({ turnId, outcome: { reason, error, usage, outputJson } }) {
    this.turnId = undefined;
    this.#blocks.clear();
    this.#drawn.clear();
    this.#body.parentElement.classList.remove("running");
    if (outputJson) this.#body.append(card("output", outputJson));
    if (error) this.#body.append(h("p.failure", error.message || format.reason(error.reason)));
    const fork = { type: "button", onclick: () => this.#actions.fork(turnId) };
    this.#body.append(
      h(
        "footer",
        h("span.outcome", format.reason(reason)),
        h("span", format.usage(usage)),
        h("button.quiet", fork, "Fork here"),
      ),
    );
  }

  #container({ parentId }) {
    return this.#tools.get(parentId)?.inner ?? this.#body;
  }

  #place(event, element) {
    if (!this.#drawn.has(event.streamId)) this.#drawn.set(event.streamId, []);
    this.#drawn.get(event.streamId).push(element);
    this.#container(event).append(element);
  }

  #discard(event) {
    for (const element of this.#drawn.get(event.streamId) ?? []) element.remove();
    const cause = event.modelCall.error?.message ?? "";
    this.#container(event).append(h("p.remark", `A model call was discarded. ${cause}`));
  }
}

function userMessage({ text, attachments = [] }) {
  if (!text && !attachments.length) return h("p.remark", "Answered");
  const files = attachments.map(({ name, mediaType }) => h("code.attachment", name || mediaType));
  return h("div.user", { dir: "auto" }, text, ...files);
}

function thinking(prose) {
  return h("details.thinking", h("summary", "Thinking"), prose.element);
}

function card(name, dataJson) {
  return h("figure.card", h("figcaption", name), h("pre", format.json(dataJson ?? "")));
}
