// Asks for the API key, which stays in this browser and travels only in a header.

import { ApiError, key } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { muted, notice } from "../widgets/basics.js";
import { field, form, submitButton } from "../widgets/form.js";

/** @param {boolean} refused @param {() => unknown} then */
export function signIn(refused, then) {
  const remember = h("input", { type: "checkbox" });
  const content = [
    h("h1", {}, "Sign in"),
    muted(
      "This server needs an API key: its ",
      h("code", {}, "PGENGINE_API_KEY"),
      ", or one from ",
      h("code", {}, "pgengine keys create"),
      " with the scope read, train or admin.",
    ),
    refused && notice("bad", null, "The server refused that key."),
    field("key", { label: "API key", type: "password", required: true, autofocus: true }),
    h("label", { class: "row" }, remember, "Remember it in this browser"),
  ];
  /** @param {Record<string, string>} values */
  function submit(values) {
    if (!/^[ -~]+$/.test(values.key ?? "")) throw new ApiError(0, "A key has only ASCII letters, digits and signs.");
    key.set(values.key, remember.checked);
    return then();
  }
  return h("div", { class: "card narrow" }, form(submit, content, submitButton("Sign in")));
}
