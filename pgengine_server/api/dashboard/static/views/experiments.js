// All experiments.

import { href } from "../lib/address.js";
import { h, replace } from "../lib/dom.js";
import { counted, interval, number } from "../lib/format.js";
import { experimentTitle } from "../lib/jobs.js";
import { empty, heading, linkButton, meter, status, when } from "../widgets/basics.js";
import { listing } from "../widgets/listing.js";
import { selection } from "../widgets/selection.js";
import { named } from "../widgets/table.js";

/** @type {View} */
export default async function experiments(root, visit) {
  const chosen = selection("experiment", () => list.reload());
  /** @type {Column<Experiment>[]} */
  const columns = [
    chosen.column(experimentTitle),
    {
      title: "Name",
      style: "name",
      cell: (each) => named("experiments", each.id, experimentTitle(each), h("code", {}, each.id)),
    },
    { title: "Status", cell: (each) => status(each.status) },
    {
      title: "Plan",
      style: "wide",
      cell: ({ search, seeds }) => (search ? `Search of ${counted(search.trials, "trial")}` : counted(seeds, "seed")),
    },
    {
      title: "Progress",
      style: "wide",
      cell: ({ progress: { ended, planned }, status }) => [
        h("small", {}, `${ended} of ${planned}`),
        meter(ended / planned, status),
      ],
    },
    {
      title: "Score",
      style: "right",
      help: "The interquartile mean over seeds",
      cell: ({ result }) => number(result?.iqm),
    },
    {
      title: "95% interval",
      style: "right wide",
      cell: ({ result }) => interval(result?.interval?.[0], result?.interval?.[1]),
    },
    { title: "Created", style: "right wide", cell: ({ created_at }) => when(created_at) },
  ];
  const nothing = () =>
    empty(
      "No experiments yet",
      "One run can be luck. An experiment runs a job on several seeds, or searches its hyperparameters, and says how sure the result is.",
      linkButton("Run several seeds", href("new", { runs: "seeds" })),
      linkButton("Search hyperparameters", href("new", { runs: "search" })),
    );
  const list = await listing("v1/experiments", visit, {
    columns,
    nothing,
    concerns: ({ job }) => !job || job.experiment_id,
    seconds: 5,
  });
  replace(
    root,
    heading("Experiments", { actions: linkButton("New experiment", href("new", { runs: "seeds" }), "primary") }),
    list.element,
    chosen.element,
  );
}
