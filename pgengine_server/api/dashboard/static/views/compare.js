// Jobs side by side. Those that differ only in their seed make one band.

import { href, remember } from "../lib/address.js";
import { get, getAll } from "../lib/api.js";
import { live } from "../lib/changes.js";
import { h, replace, update } from "../lib/dom.js";
import { counted, interval, literal, number } from "../lib/format.js";
import { seedsOf, settingsOf, titleOf } from "../lib/jobs.js";
import { card, empty, heading, link, linkButton, muted, notice, segments, status, swatch } from "../widgets/basics.js";
import { cssColor } from "../widgets/chart.js";
import { curves } from "../widgets/curves.js";
import { table } from "../widgets/table.js";

const MOST_JOBS = 100;

/** @param {Job} job @returns {Record<string, unknown>} */
const allSettings = (job) => ({ ...settingsOf(job), ...job.hyperparameters });

/** @type {View} */
export default async function compare(root, visit) {
  const { query, signal } = visit;
  const [jobIds, experimentIds] = [query.getAll("job"), query.getAll("experiment")];
  if (!jobIds.length && !experimentIds.length) {
    return replace(
      root,
      heading("Compare"),
      empty(
        "Nothing to compare",
        "Tick some jobs in the list, then press Compare.",
        linkButton("See all jobs", href("jobs")),
      ),
    );
  }
  let seeds = query.get("seeds") === "apart" ? "apart" : "together";
  /** @type {Set<string>} */
  let shown = new Set();
  const [top, plots] = [h("div", { class: "stack" }), curves(visit)];
  const grouping = segments("Seeds", { together: "Bands over seeds", apart: "Every run" }, seeds, (chosen) => {
    seeds = chosen;
    remember({ seeds: chosen === "apart" ? chosen : null });
    reload();
  });

  async function refresh() {
    /** @type {Experiment[]} */
    const experiments = await Promise.all(
      experimentIds.map((id) => get(`v1/experiments/${encodeURIComponent(id)}`, {}, signal)),
    );
    const asked = [...new Set([...jobIds, ...experiments.flatMap(seedsOf)])];
    const ids = asked.slice(0, MOST_JOBS);
    /** @type {Job[]} */
    const jobs = ids.length ? await getAll("v1/jobs", { id: ids }, signal) : [];
    jobs.sort((a, b) => ids.indexOf(a.id) - ids.indexOf(b.id));
    shown = new Set(ids);
    const alike = [...Map.groupBy(jobs, (job) => JSON.stringify({ ...allSettings(job), seed: null })).values()];
    const groups = labelled(seeds === "apart" ? jobs.map((job) => [job]) : alike);
    grouping.hidden = alike.length === jobs.length;
    const [comparison] = await Promise.all([seeds === "together" && verdict(groups, signal), plots.show(groups)]);
    update(
      top,
      asked.length > jobs.length &&
        notice(
          "warn",
          null,
          `${jobs.length} of ${asked.length} jobs are shown. Deleted ones are left out, as are those past the first ${MOST_JOBS}.`,
        ),
      comparison,
      groups.length > 0 && card("What differs", differences(groups)),
      groups.some((group) => group.jobs.length > 1) &&
        muted("A line is the mean over seeds, and its band runs from the lowest to the highest."),
    );
  }

  replace(root, heading("Compare", { actions: grouping }), top, plots.element);
  const concerns = (/** @type {Change} */ { id, job }) =>
    shown.has(id) || experimentIds.includes(job?.experiment_id ?? "");
  const reload = await live(signal, refresh, { concerns });
}

/** @param {Job[][]} sets @returns {Group[]} */
function labelled(sets) {
  // A band over an experiment's seeds is no one trial, so it goes without the number.
  const names = sets.map(([job, other]) =>
    other && job.experiment_id ? titleOf(job).replace(/ #\d+$/, "") : titleOf(job),
  );
  const repeated = (/** @type {string} */ name) => names.indexOf(name) !== names.lastIndexOf(name);
  return sets.map((jobs, index) => ({
    jobs,
    label: repeated(names[index]) ? `${names[index]} (${index + 1})` : names[index],
  }));
}

/** @param {Group[]} groups */
function differences(groups) {
  const settings = groups.map(({ jobs }) => allSettings(jobs[0]));
  const banded = groups.some(({ jobs }) => jobs.length > 1);
  const names = [...new Set(settings.flatMap(Object.keys))].filter(
    (name) => !(banded && name === "seed") && new Set(settings.map((each) => literal(each[name]))).size > 1,
  );
  /** @param {Job[]} jobs */
  function scores(jobs) {
    const found = jobs.flatMap(({ evaluation }) => evaluation?.score ?? []);
    return new Set(found).size > 1 ? interval(Math.min(...found), Math.max(...found)) : number(found[0]);
  }
  /** @type {Column<Group>[]} */
  const columns = [
    {
      title: "Job",
      style: "label",
      cell: (group) => [
        swatch(cssColor(groups.indexOf(group))),
        group.jobs.length > 1 ? group.label : link("jobs", group.jobs[0].id, group.label),
      ],
    },
    { title: "Runs", cell: ({ jobs }) => (jobs.length > 1 ? counted(jobs.length, "seed") : status(jobs[0].status)) },
    { title: "Score", style: "right", cell: ({ jobs }) => scores(jobs) },
    ...names.map((name) => ({
      title: name,
      cell: (/** @type {Group} */ group) => h("code", {}, literal(settings[groups.indexOf(group)][name])),
    })),
  ];
  return [
    table(columns, groups),
    !names.length && muted(banded && groups.length === 1 ? "Only the seeds differ." : "No setting differs."),
  ];
}

/** Asked only where the server can answer: two settings, each with a score of the same kind. @param {Group[]} groups @param {AbortSignal} signal */
async function verdict(groups, signal) {
  const sets = groups.map(({ jobs }) => jobs);
  const scored = sets.map((jobs) => jobs.filter((job) => job.status === "succeeded" && job.evaluation));
  const metrics = new Set(scored.flat().map((job) => job.evaluation?.metric));
  if (sets.length !== 2 || scored.some((jobs) => !jobs.length) || metrics.size > 1) return null;
  const [a, b] = sets.map((jobs) => jobs.map((job) => job.id));
  const { verdict, message } = await get("v1/comparison", { a, b }, signal);
  return verdict.endsWith("better")
    ? notice("good", `${groups[verdict === "a_better" ? 0 : 1].label} is better`, message)
    : notice("idle", null, message);
}
