// Ticking rows of a table in order to compare them.

import { href } from "../lib/address.js";
import { h, update } from "../lib/dom.js";
import { counted } from "../lib/format.js";
import { button, linkButton } from "./basics.js";

/** @param {"job" | "experiment"} noun @param {() => void} reload Draws the table again. */
export function selection(noun, reload) {
  /** @type {Set<string>} */
  const ids = new Set();
  const element = h("div", { class: "card row selection" });

  function clear() {
    ids.clear();
    update(element);
    reload();
  }

  /** @param {string} id */
  function toggle(id) {
    if (!ids.delete(id)) ids.add(id);
    const compare = linkButton("Compare", href("compare", { [noun]: [...ids] }), "primary");
    update(element, ids.size > 0 && [`${counted(ids.size, noun)} selected`, compare, button("Clear", clear, "quiet")]);
  }

  /** @template {{id: string}} T @param {(row: T) => string} titleOf @returns {Column<T>} */
  const column = (titleOf) => ({
    title: "",
    style: "least",
    cell: (row) =>
      h("input", {
        type: "checkbox",
        "aria-label": `Select ${titleOf(row)}`,
        checked: ids.has(row.id),
        onchange: () => toggle(row.id),
      }),
  });
  return { element, column };
}
