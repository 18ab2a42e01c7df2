// All datasets.

import { go, href } from "../lib/address.js";
import { post, withQuery } from "../lib/api.js";
import { h, replace } from "../lib/dom.js";
import { bytes, number } from "../lib/format.js";
import { button, empty, heading, linkButton, when } from "../widgets/basics.js";
import { ask } from "../widgets/dialog.js";
import { field, folded } from "../widgets/form.js";
import { listing } from "../widgets/listing.js";
import { named } from "../widgets/table.js";

/** @param {Dataset} dataset */
export const contentsOf = ({ type, log, job_id }) =>
  type === "prompts" ? "Prompts" : log ? `Decisions of ${log.deployment}` : job_id ? "A recording" : "Demonstrations";

/** @type {Column<Dataset>[]} */
const COLUMNS = [
  { title: "Name", style: "name", cell: ({ id, name }) => named("datasets", id, name || "Unnamed", h("code", {}, id)) },
  { title: "Contents", cell: contentsOf },
  { title: "Rows", style: "right", cell: ({ rows }) => number(rows) },
  { title: "Size", style: "right wide", cell: ({ size }) => bytes(size) },
  { title: "Created", style: "right wide", cell: ({ created_at }) => when(created_at) },
];

function upload() {
  const columns = "Columns, separated by commas.";
  const space = "discrete, continuous, or a space as JSON.";
  const content = [
    field("file", { label: "File", type: "file", required: true }),
    field("name", { label: "Name", help: "By default the file's." }),
    folded(
      "If the file is not read as it should be",
      field("observation", { help: columns }),
      field("action", { help: columns }),
      field("observation_space", { help: space }),
      field("action_space", { help: space }),
      field("prompt", { help: "The column of prompts." }),
      field("reference", { help: "The column of reference texts." }),
      field("decimal", { help: "A point or a comma." }),
      field("encoding", { help: "Such as cp1252." }),
    ),
  ];
  const text =
    "CSV or JSON Lines, with observations and actions to imitate, or with a column named prompt for a text job.";
  ask("Upload a dataset", { text, content, verb: "Upload" }, async ({ file, ...options }) => {
    go(`datasets/${(await post(withQuery("v1/datasets", { name: file.name, ...options }), file)).id}`);
  });
}

/** @type {View} */
export default async function datasets(root, visit) {
  const text =
    "Upload demonstrations to imitate or prompts for a text job, record a policy, or take the log of a deployment.";
  const nothing = () => empty("No datasets yet", text, linkButton("Record a policy", href("new", { mode: "record" })));
  const list = await listing("v1/datasets", visit, {
    columns: COLUMNS,
    nothing,
    concerns: ({ job }) => job?.dataset_id,
  });
  replace(root, heading("Datasets", { actions: button("Upload a dataset", upload, "primary") }), list.element);
}
