// A paged table of one of the API's lists.

import { get } from "../lib/api.js";
import { live } from "../lib/changes.js";
import { h, update } from "../lib/dom.js";
import { pager, table } from "./table.js";

/**
 * @template T
 * @param {string} url @param {Visit} visit
 * @param {{columns: (Column<T> | false)[], nothing: () => Child, concerns?: (change: Change) => unknown, seconds?: number}} options
 */
export async function listing(url, { query, signal }, { columns, nothing, ...when }) {
  const element = h("div", { class: "stack" });
  const pages = pager(query, () => reload());
  const reload = await live(
    signal,
    async () => {
      const { data, next_cursor } = await get(url, { limit: 50, cursor: pages.cursor }, signal);
      update(
        element,
        data.length
          ? table(columns, data, { key: (/** @type {any} */ row) => row.id ?? row.name ?? row.version })
          : nothing(),
        pages.buttons(next_cursor),
      );
    },
    when,
  );
  return { element, reload };
}
