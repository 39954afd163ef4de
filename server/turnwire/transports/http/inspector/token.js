// The caller's token: asked for when the server wants one, and kept for as long as the tab.

import { byId } from "./dom.js";

const KEY = "turnwire-token";
let asking;

export const token = () => sessionStorage.getItem(KEY);

export function askForToken(problem) {
  asking ??= new Promise((resolve) => {
    const dialog = byId("sign-in");
    byId("sign-in-problem").textContent = problem;
    dialog.onclose = () => {
      const field = byId("token");
      if (field.validity.valid) sessionStorage.setItem(KEY, field.value.trim());
      field.value = "";
      asking = undefined;
      resolve();
    };
    dialog.showModal();
  });
  return asking;
}
