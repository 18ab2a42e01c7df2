// From a URL to its view. A view's code is loaded when it is first shown.

import { current, href } from "./lib/address.js";
import { ApiError, sleep } from "./lib/api.js";
import { h, replace, update } from "./lib/dom.js";
import { words } from "./lib/format.js";
import { loadPlotly } from "./lib/plotly.js";
import { failure } from "./widgets/basics.js";

const KEEP_OLD_VIEW_MS = 250;

/** A section's list, and the view of one item. @type {Record<string, (() => Promise<{default: View}>)[]>} */
const VIEWS = {
  jobs: [() => import("./views/jobs.js"), () => import("./views/job.js")],
  experiments: [() => import("./views/experiments.js"), () => import("./views/experiment.js")],
  policies: [() => import("./views/policies.js"), () => import("./views/policy.js")],
  deployments: [() => import("./views/deployments.js"), () => import("./views/deployment.js")],
  datasets: [() => import("./views/datasets.js"), () => import("./views/dataset.js")],
  new: [() => import("./views/new-job.js")],
  compare: [() => import("./views/compare.js")],
};
const PLACES_THAT_PLOT = /^(compare|(jobs|experiments)\/\w+)$/;
const SECTIONS = ["jobs", "experiments", "policies", "deployments", "datasets"];

/** @param {HTMLElement} main @param {HTMLElement} sections @param {AbortSignal} session */
export function route(main, sections, session) {
  let visit = new AbortController();

  /** @param {Event} [navigation] */
  async function show(navigation) {
    visit.abort();
    visit = new AbortController();
    const signal = AbortSignal.any([session, visit.signal]);
    const { place, query } = current();
    const [section, id = "", tab = ""] = (place || "jobs").split("/");
    const active = SECTIONS.includes(section) ? section : "jobs";
    update(
      sections,
      SECTIONS.map((name) => h("a", { href: href(name), "aria-current": name === active && "page" }, words(name))),
    );

    if (PLACES_THAT_PLOT.test(place)) loadPlotly(); // while the view and its data are on their way
    const root = h("div", { class: "stack", "aria-busy": "true" });
    const loading = h("p", { class: "loading" }, "Loading…");
    const drawn = (async () => {
      const load = Object.hasOwn(VIEWS, section) && VIEWS[section][id ? 1 : 0];
      if (!load || !/^[\w.-]*$/.test(id) || /^\.+$/.test(id)) throw new ApiError(404, "There is no such page.");
      await (await load()).default(root, { id, tab, query, signal });
    })().catch(
      (error) =>
        signal.aborted ||
        replace(
          root,
          failure(error, () => show()),
        ),
    );

    await Promise.race([drawn, sleep(KEEP_OLD_VIEW_MS)]);
    if (signal.aborted) return;
    const amongTabs = document.activeElement?.matches("main .tabs a");
    replace(main, root, loading);
    await drawn;
    if (signal.aborted) return;
    loading.remove();
    root.setAttribute("aria-busy", "false");
    document.title = `${root.querySelector("h1")?.textContent ?? "Error"} · pgengine`;
    if (!navigation) return;
    if (!amongTabs) scrollTo(0, 0);
    /** @type {HTMLElement} */ ((amongTabs && root.querySelector(".tabs [aria-current]")) || main).focus({
      preventScroll: true,
    });
  }

  addEventListener("hashchange", show, { signal: session });
  show();
}
