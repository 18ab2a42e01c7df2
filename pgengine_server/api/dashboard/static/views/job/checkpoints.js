// A job's checkpoints.

import { bytes, number } from "../../lib/format.js";
import { badge, downloadButton, link, muted, row, when } from "../../widgets/basics.js";
import { listing } from "../../widgets/listing.js";

/** @type {JobTab} */
export async function checkpoints(job, visit) {
  /** @param {Checkpoint} checkpoint */
  const name = ({ id, pruned }) =>
    row(pruned ? [id, badge("Pruned", "idle")] : link("policies", id), id === job.policy_id && badge("Best", "good"));
  /** @type {Column<Checkpoint>[]} */
  const columns = [
    { title: "Step", cell: ({ step }) => number(step) },
    { title: "Greedy", style: "right", cell: ({ greedy }) => number(greedy?.score) },
    { title: "Sampled", style: "right", cell: ({ sampled }) => number(sampled?.score) },
    { title: "Policy", cell: name },
    { title: "Size", style: "right wide", cell: ({ size }) => bytes(size) },
    { title: "Saved", style: "right wide", cell: ({ created_at }) => when(created_at) },
    {
      title: "File",
      style: "right wide",
      cell: ({ id, pruned }) => !pruned && downloadButton("Download", `v1/policies/${id}/file`, "small"),
    },
  ];
  const { element, reload } = await listing(`v1/jobs/${job.id}/checkpoints`, visit, {
    columns,
    nothing: () => muted("No checkpoint yet."),
  });
  return {
    element,
    show(latest) {
      if (latest !== job) reload();
      job = latest;
    },
  };
}
