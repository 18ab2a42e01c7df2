// One job: how it stands, what can be done with it, and its parts in tabs.

import { href } from "../lib/address.js";
import { get } from "../lib/api.js";
import { listen, live } from "../lib/changes.js";
import { h, replace, update } from "../lib/dom.js";
import { compact, duration, number, percent, sentence, words } from "../lib/format.js";
import { hasEnded, summaryOf, titleOf } from "../lib/jobs.js";
import {
  dotted,
  empty,
  figures,
  heading,
  link,
  linkButton,
  meter,
  muted,
  notice,
  status,
  tabs,
  when,
} from "../widgets/basics.js";
import { curves } from "../widgets/curves.js";
import { actions } from "./job/actions.js";
import { analysis } from "./job/analysis.js";
import { checkpoints } from "./job/checkpoints.js";
import { estimate } from "./job/estimate.js";
import { eventLog } from "./job/events.js";
import { samples } from "./job/samples.js";
import { settings } from "./job/settings.js";
import { simulators } from "./job/simulators.js";

/** @type {Record<string, Tone>} */
const SEVERITIES = { error: "bad", warning: "warn", info: "busy" };

/** @type {JobTab} */
function ownCurves(_, visit) {
  const { element, show } = curves(visit);
  return { element, show: (job) => show([{ label: "value", jobs: [job] }]) };
}

/** Waits for the job's result, and draws it once. @param {(job: Job, signal: AbortSignal) => Child} draw @returns {JobTab} */
function resultTab(draw) {
  return (_, { signal }) => {
    const waiting = muted("The result appears when the job has ended.");
    const element = h("div", { class: "stack" }, waiting);
    return { element, show: (job) => job.result && element.contains(waiting) && replace(element, draw(job, signal)) };
  };
}

/** @param {Job} job @returns {Record<string, JobTab>} */
function tabsOf({ kind, environment }) {
  return {
    ...(kind === "gradient_analysis" && { result: resultTab(analysis) }),
    ...(kind === "estimate" ? { result: resultTab(estimate) } : { curves: ownCurves }),
    ...(environment?.type === "text" && { samples }),
    ...(environment?.type === "remote" && { simulators }),
    ...(kind === "train" && { checkpoints }),
    events: eventLog,
    settings,
  };
}

/** @type {View} */
export default async function job(root, visit) {
  const { id } = visit;
  const deletion = new AbortController();
  const signal = AbortSignal.any([visit.signal, deletion.signal]);
  /** @type {Job | null} */
  let first = await get(`v1/jobs/${id}`, {}, signal);
  const parts = tabsOf(/** @type {Job} */ (first));
  const names = Object.keys(parts);
  const active = names.includes(visit.tab) ? visit.tab : names[0];
  const tab = await parts[active](/** @type {Job} */ (first), { ...visit, signal });
  const [top, advice] = [h("div", { class: "stack" }), h("div", { class: "stack tight" })];

  async function refresh() {
    /** @type {Job} */
    const job = first ?? (await get(`v1/jobs/${id}`, {}, signal));
    first = null;
    const origin = job.experiment_id && link("experiments", job.experiment_id, "part of an experiment");
    const below = dotted(job.name && summaryOf(job), h("code", {}, job.id), when(job.created_at), origin);
    update(
      top,
      heading(titleOf(job), { beside: status(job.status), below, actions: actions(job, () => reload()) }),
      (job.kind !== "estimate" || !job.result) && standing(job),
    );
    const [findings] = await Promise.all([get(`v1/jobs/${id}/findings`, {}, signal), tab.show(job)]);
    update(advice, waiting(job), findings.data.map(finding));
  }

  listen(signal, (change) => {
    if (change?.id !== id || change.job) return;
    deletion.abort();
    replace(root, empty("Deleted", "This job has been deleted.", linkButton("See all jobs", href("jobs"))));
  });
  replace(root, top, advice, tabs(`jobs/${id}`, names, active), tab.element);
  const reload = await live(signal, refresh, { concerns: (change) => change.id === id });
}

/** @param {Job} job */
function standing(job) {
  const { evaluation, steps, total_steps, started_at, finished_at } = job;
  const seconds = started_at && ((finished_at ? Date.parse(finished_at) : Date.now()) - Date.parse(started_at)) / 1000;
  const share = Math.min(steps / total_steps, 1);
  const unit = job.kind === "gradient_analysis" ? "Episodes" : job.environment?.type === "text" ? "Tokens" : "Steps";
  const mode = evaluation?.deterministic ? "greedy" : "sampled";
  return figures(
    job.kind === "train" && [
      "Score",
      number(evaluation?.score),
      evaluation ? `${words(evaluation.metric)}, ${mode}` : hasEnded(job) ? "Not evaluated" : "Not evaluated yet",
    ],
    ["Progress", percent(share), meter(share, job.status)],
    [unit, steps < 1e9 ? number(steps) : compact(steps), `of ${number(total_steps)}`],
    [
      "Time",
      typeof seconds === "number" ? duration(Math.max(seconds, 0)) : "–",
      finished_at ? "From start to end" : "Since it started",
    ],
  );
}

/** @param {Job} job */
function waiting(job) {
  const unplayed = job.environment?.type === "remote" && !job.steps && !hasEnded(job);
  return [
    job.status_reason && notice("warn", null, sentence(job.status_reason)),
    unplayed &&
      notice(
        "busy",
        null,
        "This job learns once a simulator plays. ",
        link("jobs", `${job.id}/simulators`, "Connect one"),
        ".",
      ),
    job.dataset_id && notice("good", null, "The rows are in dataset ", link("datasets", job.dataset_id), "."),
  ];
}

/** @param {Finding} found */
function finding({ severity, title, detail, advice }) {
  return notice(
    SEVERITIES[severity],
    title,
    h("p", {}, sentence(detail)),
    advice && h("p", {}, h("b", {}, "What to try: "), advice),
  );
}
