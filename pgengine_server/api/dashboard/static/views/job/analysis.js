// A gradient analysis: its estimators side by side.

import { h } from "../../lib/dom.js";
import { counted, number, percent } from "../../lib/format.js";
import { card, figures } from "../../widgets/basics.js";
import { chart, color, plain } from "../../widgets/chart.js";
import { stateTable } from "../../widgets/state-table.js";
import { table } from "../../widgets/table.js";

/** @type {[string, "variance" | "bias" | "cosine", string][]} */
const PLOTS = [
  ["Variance", "variance", "Of one estimate, on a log scale. Lower is better."],
  ["Bias", "bias", "The mean's distance from the reference, less noise."],
  ["Direction", "cosine", "One estimate's mean cosine with the reference. 1 is best."],
];

/** @type {Column<Estimator>[]} */
const COLUMNS = [
  { title: "Estimator", cell: ({ name }) => h("code", {}, name) },
  { title: "Variance", style: "right", cell: ({ variance }) => number(variance) },
  { title: "Bias", style: "right", cell: ({ bias }) => number(bias) },
  {
    title: "Largest z",
    style: "right",
    help: "The mean's largest miss in any coordinate, in standard errors",
    cell: ({ largest_z }) => number(largest_z),
  },
  { title: "Cosine", style: "right", cell: ({ cosine }) => number(cosine) },
  { title: "Cosine of the mean", style: "right", cell: ({ cosine_of_mean }) => number(cosine_of_mean) },
];

/** @param {Job} job @param {AbortSignal} signal */
export function analysis(job, signal) {
  const { parameters, reference, estimators, optimum } = /** @type {Analysis} */ (job.result);
  const plots = PLOTS.map(([title, figure, help]) => {
    const describe = () => ({
      traces: [
        {
          ...(figure === "variance"
            ? { mode: "markers", marker: { color: color(0), size: 10 } }
            : { type: "bar", orientation: "h", marker: { color: color(0) } }),
          x: estimators.map((each) => each[figure]),
          y: estimators.map(({ name }) => plain(name)),
          hovertemplate: "%{y}: %{x:.4~g}<extra></extra>",
        },
      ],
      x: { showgrid: true, ...(figure === "variance" && { type: "log", dtick: 1, exponentformat: "power" }) },
      y: { autorange: "reversed", nticks: 40, showgrid: figure === "variance" },
    });
    return chart(title, signal, describe, { tall: true, help }).element;
  });
  const states = optimum?.policy_probabilities?.map((probabilities, observation) => ({
    observation,
    probabilities,
    optimal: optimum.probabilities?.[observation] ?? null,
  }));
  return [
    h("div", { class: "plots" }, plots),
    table(COLUMNS, estimators),
    figures(
      [
        "Reference gradient",
        number(reference.norm),
        reference.exact ? "Exact; its norm" : `Its norm, from ${counted(reference.episodes, "episode")}`,
      ],
      ["Parameters", number(parameters)],
      optimum && ["Policy's value", number(optimum.policy_value), `The optimum is ${number(optimum.value)}`],
      optimum && ["Distance to the optimum", percent(optimum.distance), "Probability that would have to move"],
    ),
    states && job.action_space && card("Beside the optimum", stateTable(states, job.action_space)),
  ];
}
