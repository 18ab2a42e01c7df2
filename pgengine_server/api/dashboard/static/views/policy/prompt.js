// A prompt box for a language model.

import { post } from "../../lib/api.js";
import { h, update } from "../../lib/dom.js";
import { counted, number, percent } from "../../lib/format.js";
import { card, dotted, muted, row } from "../../widgets/basics.js";
import { field, fields, form, submitButton } from "../../widgets/form.js";
import { curl, snippets } from "../../widgets/snippets.js";
import { modeField } from "./query.js";

/** @type {PolicyTab} */
export function prompt(policy) {
  const path = `v1/policies/${policy.id}/generate`;
  const answer = h(
    "div",
    { class: "stack", "aria-live": "polite" },
    muted("The first answer is slow, as a worker loads the model."),
  );
  const code = snippets({ curl: curl(path, { prompt: "…" }) });

  /** @param {Record<string, any>} body */
  async function submit(body) {
    code.show({ curl: curl(path, body) });
    /** @type {{text: string, tokens: string[], log_probs: number[], finish_reason: string}} */
    const { text, tokens, log_probs, finish_reason } = await post(path, body);
    const shaded = tokens.map((token, index) => {
      const probability = Math.exp(log_probs[index]);
      return h(
        "span",
        { class: "shaded warn", title: percent(probability), style: { "--share": String(1 - probability) } },
        token,
      );
    });
    const total = log_probs.reduce((sum, value) => sum + value, 0);
    update(
      answer,
      h("output", { class: "written" }, text),
      muted(
        dotted(
          counted(tokens.length, "token"),
          `log-probability ${number(total)}`,
          finish_reason === "length" && "cut off at the limit",
        ),
      ),
      h("p", { class: "tokens mono" }, shaded),
      h("small", {}, "The stronger a token's shade, the less likely it was."),
    );
  }

  const content = [
    field("prompt", { label: "Prompt", as: "exact", lines: 4, required: true }),
    fields(
      modeField(policy),
      field("max_new_tokens", { label: "Most new tokens", as: "whole", placeholder: policy.sampling?.max_new_tokens }),
      field("temperature", { label: "Temperature", as: "json", placeholder: policy.sampling?.temperature }),
      field("seed", { label: "Seed", as: "whole", placeholder: "random" }),
    ),
  ];
  const asking = form(submit, content, row(submitButton("Generate")));
  return [
    h("div", { class: "columns even" }, card("Question", asking), card("Text", answer)),
    card("The same from your code", code.element),
  ];
}
