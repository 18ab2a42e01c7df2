// The frame around every view, and the key that opens it.

import { get, key } from "./lib/api.js";
import { connect } from "./lib/changes.js";
import { h, replace, svg, update } from "./lib/dom.js";
import { counted } from "./lib/format.js";
import { toggleTheme } from "./lib/theme.js";
import { toasts } from "./lib/toasts.js";
import { route } from "./router.js";
import { signIn } from "./views/sign-in.js";
import { badge, button, failure } from "./widgets/basics.js";

const HEALTH_MS = 15_000;

const sections = h("nav", { class: "tabs", "aria-label": "Sections" });
const state = h("div", { class: "row" });
const main = h("main", { tabindex: -1 });
let session = new AbortController();

const themeIcon = () =>
  svg(
    "svg",
    { width: 16, height: 16, "aria-hidden": "true", stroke: "currentColor", "stroke-width": 1.5 },
    svg("circle", { cx: 8, cy: 8, r: 6.5, fill: "none" }),
    svg("path", { d: "M8 1.5a6.5 6.5 0 0 1 0 13z", fill: "currentColor" }),
  );

/** @param {Health | null} health Null while the server does not answer. */
function showState(health) {
  const workers = health?.training_workers;
  update(
    state,
    !health
      ? badge("Offline", "bad dot")
      : workers
        ? badge(counted(workers, "worker"), "idle")
        : badge("No worker", "warn dot"),
    button([themeIcon(), h("span", { class: "unseen" }, "Switch between light and dark")], toggleTheme, "quiet small"),
    key.get() && button("Sign out", () => signOut(false), "quiet small"),
  );
}

/** @param {boolean} refused */
function signOut(refused) {
  key.forget();
  start(refused);
}

/** @returns {Promise<void>} */
async function start(refused = false) {
  session.abort();
  session = new AbortController();
  const { signal } = session;
  const checkHealth = () => get("health").then(showState, () => showState(null));
  try {
    /** @type {Health} */
    const health = await get("health", {}, signal);
    showState(health);
    if (health.needs_key && !key.get()) {
      replace(sections);
      return replace(
        main,
        signIn(refused, () => start()),
      );
    }
  } catch (error) {
    if (!signal.aborted)
      replace(
        main,
        failure(error, () => start()),
      );
    return;
  }
  const timer = setInterval(() => document.hidden || checkHealth(), HEALTH_MS);
  signal.addEventListener("abort", () => clearInterval(timer));
  connect(signal, (connected) => (connected ? checkHealth() : showState(null)));
  route(main, sections, signal);
}

replace(
  document.body,
  button("Skip to content", () => main.focus(), "skip"),
  h(
    "header",
    { class: "top" },
    h(
      "a",
      { class: "brand", href: "#/jobs" },
      h("img", { src: "dashboard/icon.svg", alt: "", width: 24, height: 24 }),
      "pgengine",
    ),
    sections,
    state,
  ),
  main,
  toasts,
);
addEventListener("unauthorized", () => signOut(true));
addEventListener("keydown", (event) => {
  const search = main.querySelector("input[type=search]");
  const typing = document.activeElement?.matches("input:not([type=checkbox]), textarea, select");
  if (event.key !== "/" || typing || !(search instanceof HTMLElement)) return;
  event.preventDefault();
  search.focus();
});
start();
