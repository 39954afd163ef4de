// A tool call's card, from its arguments to its summary. It can outlast a turn.

import { h } from "./dom.js";
import * as format from "./format.js";

export class ToolCard {
  /** Where its cards and its sub-agent's events go. */
  inner = h("div.inner");
  #status = h("span.status");
  #arguments = h("pre.arguments");
  #progress = h("p.progress");

  constructor(name) {
    this.element = h(
      "section.tool",
      { ariaLabel: `Tool ${name}` },
      h("header", h("span.dot"), h("code.name", name), this.#arguments, this.#status),
      this.inner,
      this.#progress,
    );
    this.show("called");
  }

  show(state) {
    this.element.dataset.state = state;
    this.#status.textContent = state;
  }

  addArguments(delta) {
    this.#arguments.append(delta);
  }

  endArguments(text = this.#arguments.textContent) {
    this.#arguments.textContent = format.json(text);
  }

  progress(text) {
    this.#progress.textContent = text;
  }

  end({ phase, resultSummary, errorSummary }) {
    const summary = resultSummary ?? errorSummary;
    this.#progress.remove();
    if (summary) this.element.append(h("pre.summary", summary));
    this.show(phase === "TOOL_PHASE_DONE" ? "done" : "error");
  }
}
