// All jobs, live.

import { go, href, remember } from "../lib/address.js";
import { cached, get, post } from "../lib/api.js";
import { live } from "../lib/changes.js";
import { h, replace, update } from "../lib/dom.js";
import { ago, compact, counted, number, percent, words } from "../lib/format.js";
import { problemOf, STATUSES, summaryOf, titleOf } from "../lib/jobs.js";
import { report } from "../lib/toasts.js";
import { button, empty, heading, linkButton, meter, status, when } from "../widgets/basics.js";
import { selection } from "../widgets/selection.js";
import { sparkline } from "../widgets/sparkline.js";
import { named, pager, table } from "../widgets/table.js";

const PAGE = 50;
const FIRST_JOB = { name: "My first job", environment: "CartPole-v1", algorithm: "ppo" };
const FILTERS = ["q", "status", "kind", "algorithm"];
const RISING_FIRST = ["name", "status", "algorithm", "environment"];

/** @type {View} */
export default async function jobs(root, { query, signal }) {
  /** @type {Record<string, string>} */
  const options = Object.fromEntries([...FILTERS, "sort", "order"].map((name) => [name, query.get(name) ?? ""]));
  const chosen = selection("job", () => reload());
  const pages = pager(query, () => reload());
  const [top, list] = [h("div"), h("div", { class: "stack" })];

  /** @param {Record<string, string>} changes */
  function change(changes) {
    remember(Object.assign(options, changes));
    pages.move(null);
  }

  /** @param {string} name @param {string} everything */
  function filter(name, everything) {
    const select = h("select", { "aria-label": words(name), onchange: () => change({ [name]: select.value }) });
    /** @param {string[][]} choices */
    function offer(choices) {
      update(
        select,
        [["", everything], ...choices].map(([value, text]) => h("option", { value }, text)),
      );
      select.value = options[name];
    }
    offer([]);
    return { select, offer };
  }

  const search = h("input", {
    type: "search",
    "aria-label": "Search jobs",
    placeholder: "Search by name, id, environment or algorithm",
    maxlength: 200,
    value: options.q,
    oninput: () => change({ q: search.value }),
  });
  const [statuses, kinds, algorithms] = [
    filter("status", "Any status"),
    filter("kind", "Any kind"),
    filter("algorithm", "Any algorithm"),
  ];
  const filters = h("div", { class: "row filters" }, search, statuses.select, algorithms.select, kinds.select);
  kinds.offer(["train", "record", "gradient_analysis", "estimate"].map((kind) => [kind, words(kind)]));

  async function refresh() {
    /** @type {{data: Job[], next_cursor: string | null, counts: Record<string, number>, sparklines: Record<string, Sparkline>}} */
    const page = await get(
      "v1/jobs",
      { ...options, limit: PAGE, cursor: pages.cursor, counts: true, sparklines: true },
      signal,
    );
    const total = Object.values(page.counts).reduce((sum, count) => sum + count, 0);
    const fresh = !total && !FILTERS.some((name) => options[name]);
    /** @type {Sorting} */
    const sorting = {
      by: options.sort || "created",
      order: options.order || "desc",
      change: (sort) =>
        change({
          sort,
          order: (sort === sorting.by ? sorting.order === "desc" : RISING_FIRST.includes(sort)) ? "asc" : "desc",
        }),
    };
    filters.hidden = fresh;
    statuses.offer(STATUSES.map((name) => [name, `${words(name)} (${number(page.counts[name])})`]));
    const busy = ["running", "queued"].flatMap((name) =>
      page.counts[name] ? `${number(page.counts[name])} ${name}` : [],
    );
    update(
      top,
      heading("Jobs", {
        below: !fresh && [counted(total, "job"), ...busy].join(" · "),
        actions: linkButton("New job", href("new"), fresh ? "" : "primary"),
      }),
    );
    update(
      list,
      page.data.length
        ? table([chosen.column(titleOf), ...columns(page.sparklines)], page.data, { key: (job) => job.id, sorting })
        : fresh
          ? firstJob()
          : empty("No job matches", "Try other words, or fewer filters."),
      pages.buttons(page.next_cursor),
    );
  }

  replace(root, top, filters, list, chosen.element);
  const reload = await live(signal, refresh, { concerns: () => true, seconds: 60 });
  cached("v1/algorithms").then(
    ({ data }) => algorithms.offer(data.map((/** @type {AlgorithmEntry} */ { id }) => [id, id])),
    report,
  );
}

/** @param {Record<string, Sparkline>} sparklines @returns {Column<Job>[]} */
function columns(sparklines) {
  return [
    {
      title: "Name",
      style: "name",
      sort: "name",
      cell: (job) =>
        named("jobs", job.id, titleOf(job), [
          h("code", { class: "wide" }, job.id),
          h("span", { class: "phone" }, job.name ? summaryOf(job) : ago(job.created_at)),
        ]),
    },
    {
      title: "Status",
      sort: "status",
      cell: (job) => [
        status(job.status),
        job.status === "running" && h("small", { class: "phone" }, percent(Math.min(job.steps / job.total_steps, 1))),
      ],
    },
    { title: "Environment", style: "wide", sort: "environment", cell: problemOf },
    { title: "Algorithm", style: "wide", sort: "algorithm", cell: (job) => job.algorithm ?? words(job.kind) },
    {
      title: "Progress",
      style: "wide",
      sort: "progress",
      cell: (job) => [
        h("small", {}, `${compact(Math.min(job.steps, job.total_steps))} of ${compact(job.total_steps)}`),
        meter(job.steps / job.total_steps, job.status),
      ],
    },
    { title: "Curve", style: "wide", cell: (job) => sparkline(sparklines[job.id]) },
    { title: "Score", style: "right", sort: "score", cell: (job) => number(job.evaluation?.score) },
    { title: "Created", style: "wide right", sort: "created", cell: (job) => when(job.created_at) },
  ];
}

function firstJob() {
  return empty(
    "Train your first policy",
    "PPO learns to balance a pole in a few seconds. You can watch its curves grow, then ask it what to do.",
    button("Train PPO on CartPole", async () => go(`jobs/${(await post("v1/jobs", FIRST_JOB)).id}`), "primary"),
  );
}
