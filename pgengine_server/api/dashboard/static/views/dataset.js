// One dataset: how its file was read, and what can be learnt from it.

import { href } from "../lib/address.js";
import { get, pieces, send } from "../lib/api.js";
import { h, replace } from "../lib/dom.js";
import { bytes, number, rounded, words } from "../lib/format.js";
import { describe } from "../lib/spaces.js";
import {
  button,
  card,
  dotted,
  downloadButton,
  facts,
  figures,
  heading,
  link,
  linkButton,
  when,
} from "../widgets/basics.js";
import { confirmDelete } from "../widgets/dialog.js";
import { table } from "../widgets/table.js";
import { contentsOf } from "./datasets.js";

const ROWS_SHOWN = 10;
const LARGEST_SHOWN = 20e6; // the server reads all of a dataset to send any of it

/** @type {View} */
export default async function dataset(root, { id, signal }) {
  const url = `v1/datasets/${id}`;
  /** @type {Dataset} */
  const dataset = await get(url, {}, signal);
  const { type, log, job_id, observation_space, action_space } = dataset;

  const training = type === "prompts" ? { mode: "text" } : { mode: "dataset", algorithm: log ? "offline_pg" : "mle" };
  const actions = [
    downloadButton("CSV", `${url}/file`),
    downloadButton("JSON Lines", `${url}/file?format=jsonl`),
    button("Delete", () => confirmDelete("dataset", url, "Jobs that learn from it are not harmed."), "danger"),
    log && linkButton("Estimate a policy's value", href("new", { mode: "estimate", dataset: id })),
    linkButton("Train on it", href("new", { ...training, dataset: id }), "primary"),
  ];
  const source = log
    ? link("deployments", log.deployment, contentsOf(dataset))
    : job_id
      ? link("jobs", job_id, contentsOf(dataset))
      : contentsOf(dataset);
  const columns = Object.entries(dataset).flatMap(([name, value]) =>
    /_columns?$/.test(name) && value?.length ? [[words(name), [value].flat().join(", ")]] : [],
  );
  replace(
    root,
    heading(dataset.name || "Unnamed dataset", {
      below: dotted(source, h("code", {}, id), when(dataset.created_at)),
      actions,
    }),
    figures(
      ["Rows", number(dataset.rows)],
      ["Size", bytes(dataset.size)],
      observation_space && ["Observation", describe(observation_space)],
      action_space && ["Action", describe(action_space)],
    ),
    dataset.size <= LARGEST_SHOWN && card("The first rows", await firstRows(url, signal)),
    h(
      "div",
      { class: "columns" },
      columns.length > 0 && card("How the file was read", facts(Object.fromEntries(columns))),
      observation_space && card("Spaces", facts({ Observation: observation_space, Action: action_space })),
    ),
  );
}

/** @param {string} url @param {AbortSignal} signal */
async function firstRows(url, signal) {
  /** @type {Record<string, unknown>[]} */
  const rows = [];
  for await (const line of pieces(await send(`${url}/file?format=jsonl`, { signal }), "\n"))
    if (rows.push(JSON.parse(line)) === ROWS_SHOWN) break;
  const columns = Object.keys(rows[0] ?? {}).map((title) => ({
    title,
    style: "clipped",
    cell: (/** @type {Record<string, unknown>} */ row) => rounded(row[title]),
  }));
  return table(columns, rows);
}
