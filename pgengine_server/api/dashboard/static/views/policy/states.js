// A policy's whole table, where the problem is small enough to be solved exactly.

import { get } from "../../lib/api.js";
import { number, sentence, words } from "../../lib/format.js";
import { card, figures, muted } from "../../widgets/basics.js";
import { stateTable } from "../../widgets/state-table.js";

/** @type {PolicyTab} */
export async function states(policy, { signal }) {
  const { value, optimal_value, gamma, metric, exact, rows, no_rows_reason } = await get(
    `v1/policies/${policy.id}/table`,
    {},
    signal,
  );
  if (!rows.length) return muted(sentence(no_rows_reason));
  return [
    figures(
      [
        "This policy's value",
        number(value),
        metric === "discounted_return" ? `Return, discounted by ${gamma}` : words(metric),
      ],
      ["The optimum", number(optimal_value), exact ? "Exact" : "The best found, as some states look alike"],
      ["Gap", number(optimal_value - value)],
    ),
    card("Beside the optimum", stateTable(rows, policy.action_space)),
  ];
}
