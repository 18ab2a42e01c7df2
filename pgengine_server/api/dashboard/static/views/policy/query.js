// Type an observation, and see what the policy makes of it.

import { remember } from "../../lib/address.js";
import { post } from "../../lib/api.js";
import { h, update } from "../../lib/dom.js";
import { number, rounded } from "../../lib/format.js";
import { boundAt, describe, example, options } from "../../lib/spaces.js";
import { bars, card, dotted, muted, row } from "../../widgets/basics.js";
import { chart, color } from "../../widgets/chart.js";
import { field, fields, form, submitButton } from "../../widgets/form.js";
import { curl, python, pythonLiteral, snippets } from "../../widgets/snippets.js";

const DRAWS = 500;
const MOST_HISTOGRAMS = 8;
const LONGEST_IN_URL = 2000;

/** @param {Policy} policy */
export function modeField({ deterministic }) {
  const choices = [
    ["", `As it scored best (${deterministic ? "greedy" : "sampled"})`],
    ["true", "Greedy"],
    ["false", "Sampled"],
  ];
  return field("deterministic", { label: "Mode", as: "json", choices });
}

/** @param {number[]} probabilities @param {Space} space @param {unknown} action */
export function distribution(probabilities, space, action) {
  const labels = options(space);
  const chosen = space.type === "discrete" ? Number(action) - space.start : undefined;
  return bars(
    probabilities.map((share, index) => [labels[index], share, chosen === undefined ? undefined : index === chosen]),
  );
}

/** @type {PolicyTab} */
export function query(policy, { query, signal }) {
  const { observation_space: seen, action_space: done } = policy;
  // The checkpoint's id, and never a deployment's name, whose decisions would be logged.
  const path = `v1/policies/${policy.id}/act`;
  const [answer, code] = [h("div", { class: "stack", "aria-live": "polite" }), snippets({ curl: "", Python: "" })];
  /** @type {number[][]} */
  let draws = [];
  const count =
    done.type === "box" && policy.frames === 1
      ? Math.min(
          MOST_HISTOGRAMS,
          done.shape.reduce((a, b) => a * b, 1),
        )
      : 0;
  const histograms = Array.from({ length: count }, (_, index) =>
    chart(count > 1 ? `Sampled actions, entry ${index}` : "Sampled actions", signal, () => {
      const [low, high] = done.type === "box" ? [boundAt(done.low, index), boundAt(done.high, index)] : [];
      const margin = low == null || high == null ? null : (high - low) / 40;
      return {
        traces: [
          {
            type: "histogram",
            x: draws.map((action) => action[index]),
            xbins: { size: margin },
            marker: { color: color(0) },
          },
        ],
        x: margin && low != null && high != null ? { range: [low - margin, high + margin] } : {},
        note: `${DRAWS} draws`,
      };
    }),
  );

  /** @param {Record<string, any>} body */
  async function submit(body) {
    const { observation, ...rest } = body;
    const extras = Object.entries(rest).map(([name, value]) => `, ${name}=${pythonLiteral(value)}`);
    code.show({
      curl: curl(path, body),
      Python: python(`client.act("${policy.id}", ${pythonLiteral(observation)}${extras.join("")})`),
    });
    const { action, log_prob, probabilities, deterministic } = await post(path, body);
    const typed = JSON.stringify(observation);
    if (!signal.aborted) remember({ observation: typed.length < LONGEST_IN_URL ? typed : null });
    update(
      answer,
      h("output", { class: "action" }, rounded(action)),
      muted(
        dotted(
          deterministic ? "The likeliest action" : "A sampled action",
          log_prob != null && `log-probability ${number(log_prob)}`,
        ),
      ),
      probabilities && distribution(probabilities, done, action),
    );
    if (!count || typed.length > LONGEST_IN_URL) return;
    const { actions } = await post(path, { observations: Array(DRAWS).fill(observation), deterministic: false });
    draws = actions.map((/** @type {unknown} */ each) => [each].flat(Infinity));
    plots.hidden = false;
    await Promise.all(histograms.map((each) => each.redraw()));
  }

  const content = [
    field("observation", {
      label: "Observation",
      as: seen.type === "box" ? "list" : "json",
      lines: 3,
      required: true,
      value: query.get("observation") ?? example(seen),
      help: `As JSON: ${describe(seen)}.`,
    }),
    fields(
      modeField(policy),
      policy.masked &&
        field("action_mask", {
          label: "Action mask",
          as: "list",
          value: options(done).map(() => 1),
          help: "1 for each allowed action, else 0.",
        }),
    ),
  ];
  const asking = form(submit, content, row(submitButton("Ask")));
  const plots = h(
    "div",
    { class: "plots", hidden: true },
    histograms.map((each) => each.element),
  );
  update(answer, muted(`The answer is ${describe(done)}.`));
  // An observation of zeros, or one from a link, is answered at once. A form that is not in the page cannot submit itself.
  asking.dispatchEvent(new Event("submit"));
  return [
    h("div", { class: "columns even" }, card("Question", asking), card("Action", answer, plots)),
    card("The same from your code", code.element),
  ];
}
