// Tables, and lists that come a page at a time.

import { remember } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { button, link } from "./basics.js";

/**
 * @template T
 * @param {(Column<T> | false | null | undefined)[]} wanted @param {T[]} rows
 * @param {{key?: (row: T) => string | number, sorting?: Sorting}} options
 */
export function table(wanted, rows, { key, sorting } = {}) {
  const columns = wanted.filter((column) => !!column);
  const heads = columns.map(({ title, style, sort, help }) => {
    const order = sort && sort === sorting?.by && (sorting.order === "asc" ? "ascending" : "descending");
    const label = sort && sorting ? h("button", { type: "button", onclick: () => sorting.change(sort) }, title) : title;
    return h("th", { scope: "col", class: style, title: help, "aria-sort": order }, label);
  });
  const lines = rows.map((row) =>
    h(
      "tr",
      { "data-key": key?.(row) },
      columns.map(({ cell, style }) => h("td", { class: style }, cell(row))),
    ),
  );
  return h("div", { class: "table" }, h("table", {}, h("thead", {}, h("tr", {}, heads)), h("tbody", {}, lines)));
}

/** A row's name as a link, over a line of small print. @param {string} section @param {string} id @param {string} title @param {Child} below */
export const named = (section, id, title, below) => [link(section, id, title), h("small", {}, below)];

/** Keeps the place in a paged list, in the URL too. @param {URLSearchParams} query @param {() => unknown} reload */
export function pager(query, reload) {
  /** @type {(string | null)[]} */
  let earlier = [];
  const pages = {
    cursor: query.get("cursor"),
    /** @param {string | null} cursor */
    move(cursor) {
      pages.cursor = cursor;
      if (!cursor) earlier = [];
      remember({ cursor });
      reload();
    },
    /** @param {string | null} next */
    buttons(next) {
      const forward = () => {
        earlier.push(pages.cursor);
        pages.move(next);
      };
      return h(
        "div",
        { class: "row push" },
        pages.cursor && button(earlier.length ? "Previous" : "First page", () => pages.move(earlier.pop() ?? null)),
        next && button("Next", forward),
      );
    },
  };
  return pages;
}
