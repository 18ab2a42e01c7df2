// A view and its options are the URL's fragment, as in #/jobs/ID/curves?x=time.

import { withQuery } from "./api.js";

/** @param {string} place Such as `jobs/ID`. @param {Query} query */
export function href(place, query = {}) {
  return withQuery(`#/${place}`, query);
}

export function current() {
  const [place, ...rest] = location.hash.replace(/^#\/?/, "").split("?");
  return { place, query: new URLSearchParams(rest.join("?")) };
}

/** @param {string} place @param {Query} query */
export function go(place, query = {}) {
  location.hash = href(place, query);
}

/** Notes a view's options in the URL, without leaving the view or adding to the history. @param {Query} changes */
export function remember(changes) {
  const { place, query } = current();
  const before = Object.fromEntries([...query.keys()].map((name) => [name, query.getAll(name)]));
  history.replaceState(null, "", href(place, { ...before, ...changes }));
}
