// A question that must be answered before going on.

import { h } from "../lib/dom.js";
import { button, muted } from "./basics.js";
import { form, submitButton } from "./form.js";

/**
 * Stays open, showing the server's refusal, until `submit` succeeds or the user backs out.
 * @param {string} title
 * @param {{text?: Child, content?: Child, verb: string, danger?: boolean}} parts
 * @param {(values: Record<string, any>) => unknown} submit
 */
export function ask(title, { text, content, verb, danger }, submit) {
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
      h("div", { class: "row push" }, button("Back", close), submitButton(verb, danger ? "danger" : "primary")),
    ),
  );
  addEventListener("hashchange", close, { once: true });
  document.body.appendChild(dialog).showModal();
}
