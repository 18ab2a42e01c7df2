// A policy's probabilities in each state of a finite problem, beside the best policy's.

import { h } from "../lib/dom.js";
import { percent } from "../lib/format.js";
import { options } from "../lib/spaces.js";
import { muted } from "./basics.js";
import { table } from "./table.js";

const MOST_ROWS = 500;

/** @param {StateRow[]} rows @param {Space} actions */
export function stateTable(rows, actions) {
  /** @param {number | undefined} share @param {string} tone */
  const cell = (share, tone) =>
    h(
      "span",
      { class: `cell shaded ${tone}`, style: { "--share": String(share ?? 0) } },
      share == null ? "–" : percent(share),
    );
  /** @type {(Column<StateRow> | false)[]} */
  const columns = [
    { title: "State", cell: ({ observation }) => observation },
    rows[0]?.visits != null && { title: "Time spent", style: "right", cell: ({ visits }) => percent(visits ?? 0) },
    ...options(actions).map((title, index) => ({
      title,
      style: "right",
      cell: (/** @type {StateRow} */ row) => [
        cell(row.probabilities[index], "busy"),
        " ",
        cell(row.optimal?.[index], "good"),
      ],
    })),
  ];
  const shown =
    rows.length > MOST_ROWS ? rows.toSorted((a, b) => (b.visits ?? 0) - (a.visits ?? 0)).slice(0, MOST_ROWS) : rows;
  return [
    muted(
      "For each action, this policy's probability on the left and the optimum's on the right.",
      shown !== rows && ` ${MOST_ROWS} of ${rows.length} states are shown.`,
    ),
    h("div", { class: "scrolls", tabindex: 0 }, table(columns, shown)),
  ];
}
