// What a policy would have earned on a log of decisions.

import { h } from "../../lib/dom.js";
import { interval, number, sentence } from "../../lib/format.js";
import { figures, link, muted, notice } from "../../widgets/basics.js";
import { chart, color } from "../../widgets/chart.js";
import { table } from "../../widgets/table.js";

/** @param {Job} job @param {AbortSignal} signal */
export function estimate(job, signal) {
  const result = /** @type {Estimate} */ (job.result);
  const all = {
    "The log itself": result.logged,
    IPS: result.ips,
    "Self-normalised": result.self_normalised,
    "Doubly robust": result.doubly_robust,
  };
  const rows = Object.entries(all).flatMap(([name, found]) => (found ? { name, ...found } : []));
  const describe = () => ({
    traces: [
      {
        x: rows.map(({ value }) => value),
        y: rows.map(({ name }) => name),
        error_x: {
          array: rows.map(({ high, value }) => high - value),
          arrayminus: rows.map(({ low, value }) => value - low),
          color: color(9),
        },
        mode: "markers",
        marker: { size: 11, color: rows.map((_, index) => color(index ? 0 : 9)) },
        hovertemplate: "%{y}: %{x:.4~g}<extra></extra>",
      },
    ],
    x: { showgrid: true },
    y: { autorange: "reversed", showgrid: false },
  });
  /** @type {Column<Interval & {name: string}>[]} */
  const columns = [
    { title: "Estimator", cell: ({ name }) => name },
    { title: "Value", style: "right", cell: ({ value }) => number(value) },
    { title: "95% interval", style: "right", cell: ({ low, high }) => interval(low, high) },
  ];
  return [
    verdict(result),
    result.supported &&
      h(
        "div",
        { class: "columns" },
        chart("Value, with 95% intervals", signal, describe).element,
        table(columns, rows),
      ),
    figures(
      ["Decisions used", number(result.decisions), `${number(result.excluded_decisions)} left out`],
      ["Effective sample size", number(result.effective_sample_size), `of ${number(result.episodes)} episodes`],
      ["Mean weight", number(result.mean_weight), "Near 1 if the log covers the policy"],
    ),
    muted("The policy is ", link("policies", job.policy), ", and the log is ", link("datasets", job.dataset), "."),
  ];
}

/** @param {Estimate} result */
function verdict({ improvement, reason }) {
  if (!improvement) return notice("warn", "The log cannot support an estimate", reason && sentence(reason));
  const { value, low, high } = improvement;
  const detail = `The policy's value less the log's is ${number(value)} (95% interval ${interval(low, high)}).`;
  if (low > 0) return notice("good", "Better than what was logged", detail);
  return high < 0
    ? notice("bad", "Worse than what was logged", detail)
    : notice("idle", "The difference is within noise", detail);
}
