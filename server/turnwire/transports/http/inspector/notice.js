// The line above the message box.

import { byId } from "./dom.js";

export function notify(text, { problem = false } = {}) {
  byId("notice").textContent = text;
  byId("notice").classList.toggle("problem", problem);
}

/** Runs something that the user asked for, shows why if it fails, and says whether it worked. */
export async function attempt(action) {
  notify("");
  try {
    await action();
    return true;
  } catch (error) {
    notify(error.reason ? error.message : `The request failed: ${error.message}`, {
      problem: true,
    });
    return false;
  }
}
