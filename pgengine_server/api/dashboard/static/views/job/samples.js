// What a language model wrote at each checkpoint, and what its reward cost in distance from the start.

import { remember } from "../../lib/address.js";
import { get, getAll } from "../../lib/api.js";
import { h, update } from "../../lib/dom.js";
import { number } from "../../lib/format.js";
import { resample } from "../../lib/series.js";
import { card, dotted, link, muted } from "../../widgets/basics.js";
import { chart, color } from "../../widgets/chart.js";
import { table } from "../../widgets/table.js";

/** @type {JobTab} */
export function samples({ id, algorithm }, { query, signal }) {
  /** @type {Checkpoint[]} */
  let saved = [];
  let step = query.get("step");
  const oninput = () => {
    step = String(saved[slider.valueAsNumber].step);
    remember({ step });
    showTexts();
  };
  const slider = h("input", { type: "range", min: 0, "aria-label": "Checkpoint", oninput });
  const [caption, texts] = [h("span"), h("div")];

  function showTexts() {
    const chosen = saved.find((each) => String(each.step) === step) ?? saved.at(-1);
    slider.hidden = saved.length < 2;
    if (!chosen?.samples) return update(texts, muted("The first samples come with the first checkpoint."));
    Object.assign(slider, { max: saved.length - 1, value: saved.indexOf(chosen) });
    const { evaluation, samples } = chosen;
    const kl = evaluation?.kl != null && `KL ${number(evaluation.kl)}`;
    update(
      caption,
      dotted(
        `Step ${number(chosen.step)}`,
        `score ${number(evaluation?.score)}`,
        kl,
        !chosen.pruned && link("policies", chosen.id, "Prompt it"),
      ),
    );
    /** @type {(Column<Sample> | false)[]} */
    const columns = [
      { title: "Prompt", style: "text muted", cell: ({ prompt }) => prompt },
      { title: "Text", style: "text", cell: ({ text }) => text },
      samples.some(({ reference }) => reference) && {
        title: "Reference",
        style: "text muted",
        cell: ({ reference }) => reference,
      },
      { title: "Mode", cell: ({ deterministic }) => (deterministic ? "Greedy" : "Sampled") },
      { title: "Reward", style: "right", cell: ({ reward }) => number(reward) },
    ];
    update(texts, table(columns, samples));
  }

  /** @returns {Promise<Figure>} */
  async function rewardAgainstKl() {
    /** @type {{data: Point[]}} */
    const { data } = await get(
      `v1/jobs/${id}/curves`,
      { name: ["rollout/kl", "rollout/ep_rew_mean"], max_points: 2000 },
      signal,
    );
    const [reward, kl] = ["rollout/ep_rew_mean", "rollout/kl"].map((name) => {
      const points = data.filter((point) => point.name === name);
      return { x: points.map((point) => point.step), y: points.map((point) => point.value) };
    });
    const hovertemplate = "step %{customdata:,}<br>KL %{x:.3~g}, reward %{y:.4~g}<extra></extra>";
    const scored = saved.filter(({ evaluation }) => evaluation?.kl != null);
    const heldOut = {
      x: scored.map(({ evaluation }) => evaluation?.kl),
      y: scored.map(({ evaluation }) => evaluation?.score),
      customdata: scored.map((each) => each.step),
    };
    return {
      traces: [
        {
          name: "Training",
          x: resample(kl, reward.x), // long curves are thinned to different steps
          y: reward.y,
          customdata: reward.x,
          mode: "markers",
          marker: { color: color(0), opacity: 0.45 },
          hovertemplate,
        },
        { name: "Held-out prompts", ...heldOut, mode: "lines+markers", line: { color: color(1) }, hovertemplate },
      ],
      x: { title: { text: "KL to the starting model (nats per text)" } },
      y: { title: { text: "Reward" } },
      layout: { showlegend: true, legend: { orientation: "h", y: 1.12 } },
      note: kl.x.length || scored.length ? "" : "KL is measured only with kl_coef above 0",
    };
  }

  const plot = algorithm === "mle" ? null : chart("Reward against KL", signal, rewardAgainstKl, { tall: true });
  return {
    element: h(
      "div",
      { class: "stack" },
      card("Sample texts", h("div", { class: "row loose" }, slider, caption), texts),
      plot?.element,
    ),
    async show() {
      saved = (await getAll(`v1/jobs/${id}/checkpoints`, {}, signal)).filter((each) => each.samples);
      showTexts();
      await plot?.redraw();
    },
  };
}
