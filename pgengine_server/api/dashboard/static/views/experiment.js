// One experiment: its result, its trials, and their curves.

import { href } from "../lib/address.js";
import { get, getAll, post } from "../lib/api.js";
import { live } from "../lib/changes.js";
import { h, replace, update } from "../lib/dom.js";
import { compact, counted, interval, literal, number, rounded, sentence, words } from "../lib/format.js";
import { experimentTitle, hasEnded, seedsOf } from "../lib/jobs.js";
import {
  badge,
  button,
  dotted,
  figures,
  heading,
  link,
  linkButton,
  meter,
  muted,
  notice,
  row,
  status,
  tabs,
  when,
} from "../widgets/basics.js";
import { chart, color, plain } from "../widgets/chart.js";
import { curves } from "../widgets/curves.js";
import { confirmDelete } from "../widgets/dialog.js";
import { table } from "../widgets/table.js";

/** @type {View} */
export default async function experiment(root, visit) {
  const { id, signal } = visit;
  const url = `v1/experiments/${id}`;
  /** @type {Experiment} */
  let latest = await get(url, {}, signal);
  const names = latest.search ? ["trials", "curves"] : ["curves", "trials"];
  const active = names.includes(visit.tab) ? visit.tab : names[0];
  const [top, trials] = [h("div", { class: "stack" }), h("div")];
  const plots = active === "curves" && curves(visit);
  const scatters = plots
    ? []
    : Object.keys(latest.search?.space ?? {}).map((name) =>
        chart(`Score by ${name}`, signal, () => scatter(latest, name)),
      );

  async function refresh() {
    latest = await get(url, {}, signal);
    const ids = seedsOf(latest);
    const actions = [
      ids.length > 0 && linkButton("Clone as a job", href("new", { clone: ids.at(-1) })),
      button("Delete", () => confirmDelete("experiment", url, "Its jobs go with it."), "danger"),
      !hasEnded(latest) && button("Cancel", () => post(`${url}/cancel`).then(reload)),
    ];
    const below = dotted(
      latest.name && experimentTitle({ ...latest, name: null }),
      h("code", {}, id),
      when(latest.created_at),
    );
    update(top, heading(experimentTitle(latest), { beside: status(latest.status), below, actions }), standing(latest));
    update(trials, trialTable(latest));
    await Promise.all(scatters.map((each) => each.redraw()));
    if (plots && ids.length) await plots.show([{ label: "seeds", jobs: await getAll("v1/jobs", { id: ids }, signal) }]);
  }

  const legend = muted(
    `A line is the mean over ${latest.search ? "the winner's fresh " : ""}seeds, and its band runs from the lowest to the highest.`,
  );
  const body = plots
    ? [legend, plots.element]
    : [
        scatters.length > 0 &&
          h(
            "div",
            { class: "plots" },
            scatters.map((each) => each.element),
          ),
        trials,
      ];
  replace(root, top, tabs(`experiments/${id}`, names, active), body);
  // The experiment takes note of a job's end a moment after it, so it is also asked every few seconds.
  const triggers = {
    concerns: (/** @type {Change} */ { job }) => job?.experiment_id === id,
    seconds: 3,
    until: () => hasEnded(latest),
  };
  const reload = await live(signal, refresh, triggers);
}

/** @param {Experiment} experiment */
function standing({ result, progress, status, winner, error }) {
  const chosen = winner && Object.entries(winner.hyperparameters).map(([name, value]) => `${name} = ${rounded(value)}`);
  return [
    figures(
      [
        "Interquartile mean",
        number(result?.iqm),
        result ? `${words(result.metric)}, over ${counted(result.runs, "seed")}` : "No seed has ended yet",
      ],
      ["95% interval", interval(result?.interval?.[0], result?.interval?.[1]), "Bootstrap over seeds"],
      ["Trials ended", `${progress.ended} of ${progress.planned}`, meter(progress.ended / progress.planned, status)],
    ),
    error && notice("bad", "The experiment failed", sentence(error)),
    winner &&
      notice(
        "good",
        `Trial ${winner.trial} won the search`,
        h("p", {}, h("code", {}, chosen?.join(", "))),
        `It scored ${number(winner.search_score)}, but the best of many is partly luck. The result above comes from fresh seeds.`,
      ),
    result?.note && notice("idle", null, sentence(result.note)),
  ];
}

/** @param {Experiment} experiment */
function trialTable({ trials, search, winner }) {
  /** @type {(Column<Trial> | false | null)[]} */
  const columns = [
    {
      title: "Trial",
      cell: ({ number, job_id }) =>
        row(
          job_id ? link("jobs", job_id, `Trial ${number}`) : `Trial ${number}`,
          number === winner?.trial && badge("Winner", "good"),
        ),
    },
    search && { title: "Phase", cell: ({ phase }) => (phase === "seed" ? "Confirmation" : "Search") },
    { title: "Status", cell: (trial) => h("span", { title: trial.reason }, status(trial.status)) },
    { title: "Score", style: "right", cell: ({ score }) => number(score) },
    ...Object.keys(search?.space ?? {}).map((name) => ({
      title: name,
      style: "right",
      cell: (/** @type {Trial} */ trial) => rounded(trial.hyperparameters[name]),
    })),
    { title: "Steps", style: "right", cell: ({ steps }) => compact(steps) },
    { title: "Seed", style: "right", cell: ({ seed }) => seed },
    trials.some(({ status }) => status === "failed") && {
      title: "Reason",
      style: "text",
      cell: ({ reason }) => reason,
    },
  ];
  return table(columns, trials, { key: (trial) => trial.number + 1 });
}

/** @param {Experiment} experiment @param {string} name @returns {Figure} */
function scatter({ trials, search }, name) {
  const range = search?.space[name];
  const traces = ["succeeded", "pruned"].map((ending, index) => {
    const members = trials.filter((trial) => trial.phase === "search" && trial.status === ending);
    return {
      x: members.map(({ hyperparameters }) =>
        range?.type === "choice" ? plain(literal(hyperparameters[name])) : hyperparameters[name],
      ),
      y: members.map(({ score }) => score),
      customdata: members.map((trial) => trial.number),
      mode: "markers",
      marker: { size: 9, color: color(index ? 9 : 0), symbol: index ? "circle-open" : "circle" },
      hovertemplate: `Trial %{customdata} ${ending}<br>%{x}: %{y:.4~g}<extra></extra>`,
    };
  });
  const x =
    range?.type === "choice" ? { type: "category" } : range?.log ? { type: "log", dtick: "D2", tickformat: "~g" } : {};
  return { traces, x, note: traces[1].x.length ? "Hollow: pruned" : "" };
}
