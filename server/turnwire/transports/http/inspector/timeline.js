// A turn's model calls and tools as bars on one time axis.

import { h } from "./dom.js";
import * as format from "./format.js";

const TICK_MS = 100;
// Below the turn, an open timeline would push the latest text out of view.
const BESIDE_THE_TURN = matchMedia("(width >= 70rem)");

export class Timeline {
  #list = h("ol");
  #total = h("span.time");
  element = h(
    "details.timeline",
    { open: BESIDE_THE_TURN.matches },
    h("summary", "Timeline", this.#total),
    this.#list,
  );
  #open = new Map();
  // No event marks the start of a model call, so it is timed from the last thing that its agent
  // waited for. The key is the agent's `parentId`.
  #readyAt = new Map();
  #depths;
  #start;
  #now;
  #timer;

  /** `depths` has the nesting of each tool call of the session. */
  constructor(start, depths) {
    this.#start = this.#now = Date.parse(start.time);
    this.#depths = depths;
    this.#timer = setInterval(() => this.#tick(), TICK_MS);
  }

  /** Takes each event that has a time. */
  add(kind, event) {
    const { streamId, parentId, id } = event;
    const time = Date.parse(event.time);
    const depth = parentId ? this.#depths.get(parentId) + 1 : 0;
    const readyAt = this.#readyAt.get(parentId) ?? this.#start;
    this.#now = Math.max(this.#now, time);
    switch (kind) {
      case "TEXT_START":
      case "THINKING_START":
      case "TOOL_CALL_START":
        if (!streamId.startsWith("code_")) this.#row(streamId, "model", "model", readyAt, depth);
        return;
      case "MODEL_CALL_END": {
        const { model, usage, discarded, error } = event.modelCall;
        const row = this.#row(streamId, "model", model, readyAt, depth);
        row.name.textContent = row.name.title = model;
        row.element.append(h("span.usage", discarded ? "discarded" : format.usage(usage)));
        this.#end(streamId, time, Boolean(error));
        break;
      }
      case "TOOL_EXECUTION_START":
        this.#depths.set(id, depth);
        this.#row(id, "tool", event.tool, time, depth);
        this.#readyAt.set(id, time);
        return;
      case "TOOL_EXECUTION_END":
        // One that was waiting for input began in the turn before.
        this.#row(id, "tool", event.tool, this.#start, depth);
        this.#end(id, time, event.phase === "TOOL_PHASE_ERROR");
        break;
      case "TURN_END":
        for (const key of this.#open.keys()) this.#end(key, time, false);
        this.stop();
        this.#draw(time);
        return;
    }
    if (kind !== "CARD" && !kind.endsWith("_UPDATE") && !this.#open.has(streamId)) {
      this.#readyAt.set(parentId, time);
    }
  }

  stop() {
    clearInterval(this.#timer);
  }

  #row(key, type, name, start, depth) {
    if (!this.#open.has(key)) {
      const row = { start, name: h("span.name", { title: name }, name), time: h("span.time") };
      row.element = h(`li.${type}-row`, row.name, row.time, h("span.track", h("span.bar")));
      row.element.style.setProperty("--depth", depth);
      row.element.style.setProperty("--start", start - this.#start);
      this.#list.append(row.element);
      this.#open.set(key, row);
    }
    return this.#open.get(key);
  }

  #end(key, time, failed) {
    const row = this.#open.get(key);
    this.#open.delete(key);
    row.element.classList.toggle("failed", failed);
    stretch(row, time);
  }

  #tick() {
    this.#draw(Math.max(this.#now, Date.now()));
  }

  #draw(time) {
    for (const row of this.#open.values()) stretch(row, time);
    this.#list.style.setProperty("--span", Math.max(1, time - this.#start));
    this.#total.textContent = format.duration(time - this.#start);
  }
}

function stretch(row, time) {
  row.element.style.setProperty("--length", time - row.start);
  row.time.textContent = format.duration(time - row.start);
}
