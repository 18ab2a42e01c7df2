// One deployment: who gets the traffic, how its decisions went, and its history.

import { get } from "../lib/api.js";
import { live } from "../lib/changes.js";
import { h, replace, update } from "../lib/dom.js";
import { number, percent, rounded, words } from "../lib/format.js";
import { badge, button, dotted, heading, link, muted, tabs, when } from "../widgets/basics.js";
import { listing } from "../widgets/listing.js";
import { changes } from "./deployment/dialogs.js";
import { overview } from "./deployment/overview.js";

const REFRESH_SECONDS = 5;

/** @type {Record<string, Column<any>[]>} */
const LISTS = {
  /** @type {Column<Decision>[]} */
  decisions: [
    { title: "Decision", cell: ({ id }) => h("code", {}, id) },
    { title: "Observation", style: "clipped", cell: ({ observation }) => h("code", {}, rounded(observation)) },
    { title: "Action", cell: ({ action }) => h("code", {}, rounded(action)) },
    { title: "Propensity", style: "right", cell: ({ propensity }) => percent(propensity) },
    { title: "Reward", style: "right", cell: ({ reward }) => number(reward) },
    { title: "State", cell: ({ settled }) => (settled ? badge("Settled", "idle") : badge("Waiting", "busy")) },
    { title: "Made", style: "right", cell: ({ created_at }) => when(created_at) },
  ],
  /** @type {Column<Deployment & {change: string, note: string | null}>[]} */
  history: [
    { title: "Version", cell: ({ version }) => version },
    { title: "Change", cell: ({ change }) => words(change) },
    { title: "Policy", cell: ({ policy_id }) => link("policies", policy_id) },
    {
      title: "Trial",
      cell: ({ trial }) => (trial ? [`${percent(trial.share)} to `, link("policies", trial.policy_id)] : "–"),
    },
    { title: "Note", style: "text", cell: ({ note }) => note },
    { title: "Made", style: "right", cell: ({ created_at }) => when(created_at) },
  ],
};

/** @type {View} */
export default async function deployment(root, visit) {
  const { id: name, signal } = visit;
  const url = `v1/deployments/${name}`;
  const names = ["overview", ...Object.keys(LISTS)];
  const active = names.includes(visit.tab) ? visit.tab : names[0];
  const top = h("div");
  const summary = active === "overview" ? overview(visit) : null;
  const options = {
    columns: LISTS[active],
    nothing: () => muted("No decision has been logged."),
    seconds: REFRESH_SECONDS,
  };
  const list = summary ? null : await listing(`${url}/${active}`, visit, options);

  async function refresh() {
    /** @type {Deployment} */
    const latest = await get(url, {}, signal);
    const change = changes(latest, () => {
      reload();
      list?.reload();
    });
    const actions = [
      button("Settings", change.settings),
      button("Delete", change.delete, "danger"),
      button("Split traffic", change.split),
      latest.previous.length > 0 && button("Roll back", change.rollBack),
      button("Promote", change.promote, "primary"),
    ];
    const below = dotted(`Version ${latest.version}`, ["changed ", when(latest.updated_at)]);
    update(top, heading(name, { beside: latest.logging && badge("Logs its decisions", "good"), below, actions }));
    await summary?.show(latest, change);
  }

  const reload = await live(signal, refresh, { seconds: REFRESH_SECONDS });
  replace(root, top, tabs(`deployments/${name}`, names, active), (summary ?? list)?.element);
}
