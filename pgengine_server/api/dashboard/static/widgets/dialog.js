// A question that must be answered before going on.

import { go } from "../lib/address.js";
import { remove } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { button, muted } from "./basics.js";
import { form, submitButton } from "./form.js";

/**
 * Stays open, showing the server's refusal, until `submit` succeeds or the user backs out.
 * @param {string} title
 * @param {{text?: Child, content?: Child, verb: string, style?: string}} parts
 * @param {(values: Record<string, any>) => unknown} submit
 */
export function ask(title, { text, content, verb, style }, submit) {
  const close = () => dialog.close();
  /** @type {HTMLDialogElement} */
  const dialog = h(
    "dialog",
    { "aria-label": title, onclose: () => dialog.remove() },
    form(
      async (values) => {
        await submit(values);
        close();
      },
      [h("h2", {}, title), text && muted(text), content],
      h("div", { class: "row push" }, button("Back", close), submitButton(verb, style)),
    ),
  );
  addEventListener("hashchange", close, { once: true });
  document.body.appendChild(dialog).showModal();
}

/** Asks, deletes, and goes back to the list. @param {string} noun @param {string} url In `v1/`. @param {string} effect */
export function confirmDelete(noun, url, effect = "") {
  const text = `${effect} This cannot be undone.`;
  ask(`Delete this ${noun}?`, { text, verb: "Delete", style: "danger" }, () =>
    remove(url).then(() => go(url.split("/")[1])),
  );
}
