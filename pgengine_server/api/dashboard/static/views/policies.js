// The policies at hand: each job's best, and files from elsewhere.

import { go } from "../lib/address.js";
import { get, post, withQuery } from "../lib/api.js";
import { h, replace } from "../lib/dom.js";
import { bytes, number } from "../lib/format.js";
import { summaryOf, titleOf } from "../lib/jobs.js";
import { button, heading, muted, when } from "../widgets/basics.js";
import { ask } from "../widgets/dialog.js";
import { field } from "../widgets/form.js";
import { listing } from "../widgets/listing.js";
import { named, table } from "../widgets/table.js";

/** @type {Column<Job>[]} */
const TRAINED = [
  { title: "Job", style: "name", cell: (job) => named("policies", job.id, titleOf(job), h("code", {}, job.policy_id)) },
  { title: "Trained by", style: "wide", cell: summaryOf },
  { title: "Score", style: "right", cell: (job) => number(job.evaluation?.score) },
  { title: "Created", style: "right", cell: (job) => when(job.created_at) },
];

/** @type {Column<Policy>[]} */
const UPLOADED = [
  { title: "Name", style: "name", cell: ({ id, name }) => named("policies", id, name || "Unnamed", h("code", {}, id)) },
  {
    title: "Trained by",
    style: "wide",
    cell: ({ algorithm, environment }) => (environment ? `${algorithm} on ${environment}` : algorithm),
  },
  { title: "Size", style: "right", cell: ({ size }) => bytes(size) },
  { title: "Created", style: "right", cell: ({ created_at }) => when(created_at) },
];

function upload() {
  const content = [
    field("file", { label: "File", type: "file", accept: ".safetensors", required: true }),
    field("name", { label: "Name", help: "By default the file's." }),
  ];
  const text = "A .safetensors file from another pgengine server, or saved by the library.";
  ask("Upload a policy", { text, content, verb: "Upload" }, async ({ file, name = file.name }) => {
    go(`policies/${(await post(withQuery("v1/policies", { name }), file)).id}`);
  });
}

/** @type {View} */
export default async function policies(root, visit) {
  const [jobs, files] = await Promise.all([
    get("v1/jobs", { kind: "train", limit: 10 }, visit.signal),
    listing("v1/policies", visit, { columns: UPLOADED, nothing: () => muted("None has been uploaded.") }),
  ]);
  const trained = jobs.data.filter((/** @type {Job} */ job) => job.policy_id);
  replace(
    root,
    heading("Policies", { actions: button("Upload a policy", upload, "primary") }),
    h("h2", {}, "From the latest jobs"),
    trained.length ? table(TRAINED, trained) : muted("No job has made one yet."),
    h("h2", {}, "From elsewhere"),
    files.element,
  );
}
