// Controls for the input that a turn ends by asking for. The server takes all answers at once.

import { h } from "./dom.js";
import * as format from "./format.js";

export class Questions {
  #forms = new Map();
  #answers = new Map();
  #send;

  /** `send(answers)` resolves to whether the server took them. */
  constructor(send) {
    this.#send = send;
  }

  /** Gives the form for one input request. */
  ask({ id, kind, valueJson }) {
    const answer = (value) => this.#answer({ id, ...value });
    const controls =
      kind === "INPUT_KIND_APPROVAL" ? approval(answer) : jsonValue(answer, valueJson);
    const form = h("fieldset.question", ...controls);
    this.#forms.set(id, form);
    return form;
  }

  /** The next turn has answered or declined them. */
  clear() {
    for (const form of this.#forms.values()) form.remove();
    this.#forms.clear();
    this.#answers.clear();
  }

  async #answer(answer) {
    this.#answers.set(answer.id, answer);
    const open = [...this.#forms].find(([id]) => !this.#answers.has(id));
    if (open) return open[1].elements[0].focus();
    const forms = [...this.#forms.values()];
    for (const form of forms) form.disabled = true;
    if (await this.#send([...this.#answers.values()])) return;
    for (const form of forms) form.disabled = false;
  }
}

function choices(...options) {
  const buttons = options.map(([selector, label, choose]) => {
    const onclick = ({ target }) => {
      choose();
      for (const button of buttons) button.ariaPressed = String(button === target);
    };
    return h(selector, { type: "button", onclick }, label);
  });
  return buttons;
}

function approval(answer) {
  return [
    h("span.prompt", "Run this call?"),
    ...choices(
      ["button", "Decline", () => answer({ approved: false })],
      ["button.primary", "Approve", () => answer({ approved: true })],
    ),
  ];
}

function jsonValue(answer, valueJson) {
  const field = h("textarea", { ariaLabel: "Answer", placeholder: "JSON, or plain text", rows: 2 });
  const send = () => answer({ resultJson: asJson(field.value) });
  return [
    valueJson && h("pre", format.json(valueJson)),
    field,
    ...choices(["button.primary", "Answer", send]),
  ];
}

function asJson(text) {
  try {
    JSON.parse(text);
    return text;
  } catch {
    return JSON.stringify(text);
  }
}
