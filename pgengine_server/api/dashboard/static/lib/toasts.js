// Short messages in a corner.

import { ApiError } from "./api.js";
import { h } from "./dom.js";
import { sentence } from "./format.js";

export const toasts = h("div", { class: "toasts stack tight", role: "status" });

/** @param {string} text @param {Tone} tone */
export function toast(text, tone = "good") {
  if ([...toasts.children].some((shown) => shown.textContent === text)) return;
  const note = toasts.appendChild(h("div", { class: `notice ${tone}` }, text));
  setTimeout(() => note.remove(), tone === "good" ? 3000 : 8000);
}

/** Shows the server's refusal. Any other error is a fault of the page, and goes to the console. @param {unknown} error */
export function report(error) {
  if (error instanceof ApiError) toast(sentence(error.message), "bad");
  else if (!(error instanceof DOMException && error.name === "AbortError")) reportError(error);
}
