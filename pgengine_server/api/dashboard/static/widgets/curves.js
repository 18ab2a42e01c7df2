// All the curves of some jobs, with the controls that they share.

import { remember } from "../lib/address.js";
import { download, get, withQuery } from "../lib/api.js";
import { h, replace } from "../lib/dom.js";
import { words } from "../lib/format.js";
import { button, muted, row, segments } from "./basics.js";
import { chart } from "./chart.js";
import { curveFigure, elapsed } from "./curve-figure.js";

const POINTS_PER_PLOT = 12_000;
const GROUPS_ASKED_FOR_NAMES = 6;
/** @type {Record<string, string>} */
const TITLES = {
  "rollout/ep_rew_mean": "Return in training",
  "eval/score": "Score of each checkpoint",
  "rollout/ep_len_mean": "Episode length",
};
const FIRST = Object.keys(TITLES);
const SECTIONS = ["overview", "reward", "train", "eval", "rollout"];

/** @param {Visit} visit */
export function curves({ query, signal }) {
  const given = (/** @type {string} */ name) => (/^\d+$/.test(query.get(name) ?? "") ? Number(query.get(name)) : null);
  /** @type {CurveOptions} */
  const options = {
    x: query.get("x") === "time" ? "time" : "step",
    smoothing: Math.max(0, Math.min(Number(query.get("smoothing")) || 0, 0.99)),
    from: given("from"),
    to: given("to"),
  };
  /** @type {Group[]} */
  let groups = [];
  /** @type {Map<string, ReturnType<typeof chart>>} */
  const charts = new Map();
  /** @type {Map<string, Promise<Point[]>>} */
  const fetched = new Map();
  const jobs = () => groups.flatMap((group) => group.jobs);
  const selection = () => ({ job: jobs().map((job) => job.id), min_step: options.from, max_step: options.to });

  /** @param {string} name @returns {Promise<Point[]>} */
  function pointsOf(name) {
    const max_points = Math.min(800, Math.floor(POINTS_PER_PLOT / jobs().length));
    const points =
      fetched.get(name) ?? get("v1/curves", { ...selection(), name, max_points }, signal).then((page) => page.data);
    fetched.set(name, points);
    return points;
  }

  const redraw = () => Promise.all([...charts.values()].map((each) => each.redraw()));

  /** @param {Partial<CurveOptions>} changes */
  function change(changes) {
    Object.assign(options, changes);
    if (options.from != null && options.to != null && options.from > options.to) options.to = null;
    if ("from" in changes || "to" in changes) fetched.clear();
    remember({ ...options, x: options.x === "time" ? "time" : null, smoothing: options.smoothing || null });
    controls.show();
    redraw();
  }

  /** A zoom is kept as steps, for which the server then sends more detail. @param {string} name @param {[number, number] | null} range */
  async function zoom(name, range) {
    if (!range) return change({ from: null, to: null });
    let steps = range.slice();
    if (options.x === "time") {
      const byId = new Map(jobs().map((job) => [job.id, job]));
      const inside = (await pointsOf(name)).filter((point) => {
        const seconds = elapsed(point, /** @type {Job} */ (byId.get(point.job_id)));
        return range[0] <= seconds && seconds <= range[1];
      });
      steps = inside.map((point) => point.step);
    }
    if (steps.length)
      change({ from: Math.max(0, Math.floor(Math.min(...steps))), to: Math.max(0, Math.ceil(Math.max(...steps))) });
  }

  /** @param {string} name */
  function chartOf(name) {
    const describe = async () => curveFigure(groups, await pointsOf(name), options);
    const made =
      charts.get(name) ??
      chart(TITLES[name] ?? name, signal, describe, {
        tall: name in TITLES,
        help: TITLES[name] && name,
        onzoom: (range) => zoom(name, range),
      });
    charts.set(name, made);
    return made.element;
  }

  const controls = toolbar(options, change, (format) => download(withQuery("v1/curves", { ...selection(), format })));
  const plots = h("div", { class: "stack" }, muted("There are no curves so far."));
  controls.element.hidden = true;

  /** @param {Group[]} latest */
  async function show(latest) {
    groups = latest;
    const asked = groups
      .slice(0, GROUPS_ASKED_FOR_NAMES)
      .map(({ jobs }) => jobs.reduce((a, b) => (b.steps > a.steps ? b : a)));
    const pages = await Promise.all(asked.map((job) => get(`v1/jobs/${job.id}/curves/names`, {}, signal)));
    /** @type {string[]} */
    const names = pages.flatMap((page) => page.data.map((/** @type {{name: string}} */ curve) => curve.name));
    fetched.clear();
    if (names.some((name) => !charts.has(name))) {
      controls.element.hidden = false;
      replace(
        plots,
        sectionsOf([...new Set([...charts.keys(), ...names])]).map(([title, members]) => [
          title !== "overview" && h("h2", {}, words(title)),
          h("div", { class: "plots" }, members.map(chartOf)),
        ]),
      );
    }
    if (groups.length) await redraw();
  }

  return { element: h("div", { class: "stack" }, controls.element, plots), show };
}

/** @param {string[]} names */
function sectionsOf(names) {
  const rank = (/** @type {string[]} */ order, /** @type {string} */ name) => order.concat(name).indexOf(name);
  const sorted = names.toSorted((a, b) => rank(FIRST, a) - rank(FIRST, b) || a.localeCompare(b));
  const sections = Map.groupBy(sorted, (name) => (FIRST.includes(name) ? "overview" : name.split("/")[0]));
  return [...sections].sort(([a], [b]) => rank(SECTIONS, a) - rank(SECTIONS, b));
}

/** @param {CurveOptions} options @param {(changes: Partial<CurveOptions>) => void} change @param {(format: string) => unknown} save */
function toolbar(options, change, save) {
  const oninput = () => change({ smoothing: slider.valueAsNumber });
  const slider = h("input", { type: "range", min: 0, max: 0.99, step: 0.01, value: options.smoothing, oninput });
  const [from, to] = ["from", "to"].map((end) => {
    const onchange = () => change({ [end]: input.value === "" ? null : Math.max(0, Math.round(input.valueAsNumber)) });
    const labels = { placeholder: end === "from" ? "first" : "last", "aria-label": `${words(end)} step` };
    const input = h("input", { type: "number", class: "short", min: 0, onchange, ...labels });
    return input;
  });
  const reset = button("Reset zoom", () => change({ from: null, to: null }), "small");
  const element = h(
    "div",
    { class: "row loose" },
    segments("Horizontal axis", { step: "Steps", time: "Time" }, options.x, (x) => change({ x })),
    h("label", { class: "row muted" }, "Smoothing", slider),
    h("div", { class: "row muted", title: "Or drag across a plot" }, "Zoom", from, "to", to, reset),
    h(
      "div",
      { class: "push" },
      row(
        button("CSV", () => save("csv"), "small"),
        button("TensorBoard", () => save("tensorboard"), "small"),
      ),
    ),
  );
  function show() {
    from.value = String(options.from ?? "");
    to.value = String(options.to ?? "");
    reset.hidden = options.from == null && options.to == null;
  }
  show();
  return { element, show };
}
