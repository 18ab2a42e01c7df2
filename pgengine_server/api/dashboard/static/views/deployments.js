// All deployments.

import { replace } from "../lib/dom.js";
import { percent } from "../lib/format.js";
import { badge, button, empty, heading, link, when } from "../widgets/basics.js";
import { listing } from "../widgets/listing.js";
import { named } from "../widgets/table.js";
import { deploy, startUniform } from "./deployment/dialogs.js";

/** @type {Column<Deployment>[]} */
const COLUMNS = [
  { title: "Name", style: "name", cell: ({ name, version }) => named("deployments", name, name, `Version ${version}`) },
  { title: "Policy", style: "wide", cell: ({ policy_id }) => link("policies", policy_id) },
  { title: "Trial", cell: ({ trial }) => (trial ? badge(`${percent(trial.share)} of traffic`, "warn") : "–") },
  {
    title: "Decisions",
    style: "wide",
    cell: ({ logging }) => (logging ? badge("Logged", "good") : badge("Not logged", "idle")),
  },
  { title: "Changed", style: "right", cell: ({ updated_at }) => when(updated_at) },
];

/** @type {View} */
export default async function deployments(root, visit) {
  const text =
    "A deployment is a name that your application asks, while you change the policy behind it. It can log its decisions, so that you can learn from how they went.";
  const list = await listing("v1/deployments", visit, {
    columns: COLUMNS,
    nothing: () => empty("No deployments yet", text),
    seconds: 10,
  });
  const actions = [button("Start with no policy", startUniform), button("New deployment", () => deploy(), "primary")];
  replace(root, heading("Deployments", { actions }), list.element);
}
