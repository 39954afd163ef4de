// Markdown that grows. It is drawn at most once a frame, and finished blocks are left alone.

import { h, patch } from "./dom.js";
import { parse } from "./markdown.js";

// The last block can still grow, and can still turn out to belong to the one before it.
const OPEN_BLOCKS = 2;

const stale = new Set();
let restUntil = 0;

function drawStale() {
  const start = performance.now();
  if (start < restUntil) return requestAnimationFrame(drawStale);
  for (const prose of stale) prose.draw();
  stale.clear();
  // One huge block is drawn less often, which leaves most frames to scrolling and typing.
  restUntil = start + 6 * (performance.now() - start);
}

export class Prose {
  element = h("div.prose");
  #openText = "";
  #openBlocks = [];
  #finished = 0;

  append(delta) {
    this.#openText += delta;
    if (!stale.size) requestAnimationFrame(drawStale);
    stale.add(this);
  }

  draw() {
    const lines = this.#openText.split(/\r?\n/);
    const blocks = parse(lines);
    patch(this.element, this.#openBlocks, blocks, this.#finished);
    this.#openBlocks = blocks.slice(-OPEN_BLOCKS);
    if (blocks.length > OPEN_BLOCKS) {
      this.#finished += blocks.length - OPEN_BLOCKS;
      this.#openText = lines.slice(this.#openBlocks[0].line).join("\n");
    }
  }
}
