// A deployment's traffic, the counts of its decisions, and the way from its log to a better policy.

import { href } from "../../lib/address.js";
import { get } from "../../lib/api.js";
import { h, replace, update } from "../../lib/dom.js";
import { counted, number, percent } from "../../lib/format.js";
import { example } from "../../lib/spaces.js";
import { badge, button, card, figures, link, linkButton, meter, muted, row } from "../../widgets/basics.js";
import { chart, color } from "../../widgets/chart.js";
import { curl, snippets } from "../../widgets/snippets.js";
import { table } from "../../widgets/table.js";

const LAST = 100_000;

/** @param {Visit} visit */
export function overview({ id: name, signal }) {
  /** @type {Tally & {policies: (Tally & {policy_id: string})[], curve: (Tally & {time: string})[]}} */
  let summary;
  const [counts, traffic, learning, plots] = [
    h("div", { class: "slot" }),
    h("div"),
    h("div", { class: "slot" }),
    h("div", { class: "slot" }),
  ];
  const code = snippets({ curl: "" });
  const plot = chart("Mean reward of settled decisions", signal, () => ({
    traces: [
      {
        x: summary.curve.map(({ time }) => new Date(time)),
        y: summary.curve.map(({ mean_reward }) => mean_reward),
        customdata: summary.curve.map(({ settled }) => settled),
        mode: "lines+markers",
        line: { color: color(0), width: 1.8 },
        hovertemplate: "%{y:.4~g} over %{customdata:,} decisions<extra></extra>",
      },
    ],
  }));

  /** @param {Deployment} deployment @param {{endTrial: () => unknown, makeDataset: () => unknown}} change */
  async function show({ policy_id, trial, logging, observation_space }, change) {
    summary = await get(`v1/deployments/${name}/summary`, { last: LAST }, signal);
    const { decisions, settled, rewarded, late, mean_reward, policies } = summary;
    const logs = Boolean(logging || decisions);
    update(
      counts,
      logs &&
        figures(
          [
            "Decisions",
            number(decisions),
            decisions < LAST ? `${number(decisions - settled)} waiting for a reward` : "Only the newest are counted",
          ],
          [
            "Rewarded in time",
            settled ? percent(rewarded / settled) : "–",
            `Of ${number(settled)} settled; ${counted(late, "late reward")}`,
          ],
          ["Mean reward", number(mean_reward), "Of settled decisions"],
          logging && ["Exploration", percent(logging.exploration), "Spread evenly over the actions"],
        ),
    );

    const serving = [
      { policy_id, share: 1 - (trial?.share ?? 0), onTrial: false },
      ...(trial ? [{ ...trial, onTrial: true }] : []),
    ];
    const tally = (/** @type {string} */ id) => policies.find((each) => each.policy_id === id);
    /** @type {(Column<(typeof serving)[number]> | false)[]} */
    const columns = [
      {
        title: "Policy",
        cell: (each) =>
          row(link("policies", each.policy_id), each.onTrial ? badge("On trial", "warn") : badge("Live", "good")),
      },
      {
        title: "Traffic",
        cell: ({ share, onTrial }) => [h("small", {}, percent(share)), meter(share, onTrial ? "paused" : "succeeded")],
      },
      logs && { title: "Decisions", style: "right", cell: (each) => number(tally(each.policy_id)?.decisions ?? 0) },
      logs && { title: "Mean reward", style: "right", cell: (each) => number(tally(each.policy_id)?.mean_reward) },
      Boolean(trial) && {
        title: "",
        style: "right",
        cell: ({ onTrial }) => onTrial && button("End the trial", change.endTrial, "small"),
      },
    ];
    update(traffic, table(columns, serving));

    const text =
      "Make a dataset of the log and train on it. Then estimate the new policy's value on later decisions, and promote it if it is better.";
    const steps = row(
      button("Make a dataset", change.makeDataset),
      linkButton("Estimate a policy's value", href("new", { mode: "estimate" })),
    );
    update(learning, logs && card("Learn from the log", muted(text), steps));

    const asking = observation_space
      ? curl(`v1/policies/${name}/act`, { observation: example(observation_space) })
      : curl(`v1/policies/${name}/generate`, { prompt: "…" });
    const rewarding = `\n\n# Later, say how it went\n${curl(`v1/deployments/${name}/rewards`, { decision_id: "FROM THE ANSWER", reward: 1 })}`;
    code.show({ curl: asking + (logging ? rewarding : "") });
    if (settled && !plots.hasChildNodes()) replace(plots, plot.element);
    await plot.redraw();
  }

  const element = h(
    "div",
    { class: "stack" },
    counts,
    card("Traffic", traffic),
    plots,
    h("div", { class: "columns" }, learning, card("From your application", code.element)),
  );
  return { element, show };
}
