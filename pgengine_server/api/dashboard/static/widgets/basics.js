// The small parts that every view is made of.

import { href } from "../lib/address.js";
import { ApiError, download } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { ago, literal, sentence, words } from "../lib/format.js";
import { report } from "../lib/toasts.js";

/** @type {Record<string, Tone>} */
const TONES = { running: "busy", succeeded: "good", failed: "bad", paused: "warn" };

/** A second press does nothing until `action` has finished. @param {Child} label @param {() => unknown} action */
export function button(label, action, style = "") {
  /** @param {Event} event */
  async function onclick(event) {
    const pressed = /** @type {HTMLElement} */ (event.currentTarget);
    if (pressed.ariaDisabled) return;
    pressed.ariaDisabled = "true"; // a disabled button would lose the focus
    try {
      await action();
    } catch (error) {
      report(error);
    }
    pressed.ariaDisabled = null;
  }
  return h("button", { type: "button", class: `button ${style}`, onclick }, label);
}

/** @param {string} label @param {string} target */
export const linkButton = (label, target, style = "") => h("a", { class: `button ${style}`, href: target }, label);

/** @param {string} label @param {string} url */
export const downloadButton = (label, url, style = "") => button(label, () => download(url), style);

/** @param {string} section @param {string | null | undefined} id @param {Child} label */
export const link = (section, id, label = h("code", {}, id)) =>
  id ? h("a", { href: href(`${section}/${id}`) }, label) : "–";

/** @param {string} text @param {string} style */
export const badge = (text, style) => h("span", { class: `badge ${style}` }, text);

/** @param {string} name */
export const status = (name) => badge(words(name), `dot ${TONES[name] ?? "idle"}`);

/** @param {string} time */
export const when = (time) =>
  h("time", { class: "muted", datetime: time, title: new Date(time).toLocaleString() }, ago(time));

/** @param {number} share @param {string} state A status, which gives the colour. */
export function meter(share, state = "running") {
  const width = `${100 * Math.max(0, Math.min(share, 1))}%`;
  return h("div", { class: `meter ${TONES[state] ?? "idle"}` }, h("div", { style: { width } }));
}

/** @param {string} color */
export const swatch = (color) => h("span", { class: "swatch", style: { "--tone": color } });

/** @param {Child[]} children */
export const row = (...children) => h("div", { class: "row" }, children);

/** @param {Child[]} children */
export const muted = (...children) => h("p", { class: "muted" }, children);

/** @param {string} title @param {Child[]} children */
export const card = (title, ...children) => h("section", { class: "card stack" }, h("h2", {}, title), children);

/** @param {Tone} tone @param {Child} title @param {Child[]} children */
export const notice = (tone, title, ...children) =>
  h("div", { class: `notice ${tone}` }, title && h("strong", {}, title), children);

/** @param {string} title @param {Child} text @param {Child[]} actions */
export const empty = (title, text, ...actions) =>
  h("div", { class: "card stack empty" }, h("h2", {}, title), h("p", {}, text), row(actions));

/** @param {unknown} error @param {() => unknown} retry */
export function failure(error, retry) {
  if (!(error instanceof ApiError)) reportError(error);
  const text = sentence(error instanceof Error ? error.message : String(error));
  return error instanceof ApiError && error.status === 404
    ? empty("Not found", text, linkButton("See all jobs", href("jobs")))
    : empty("This could not be shown", text, button("Try again", retry));
}

/** @param {string} title @param {{beside?: Child, below?: Child, actions?: Child}} parts */
export function heading(title, { beside, below, actions } = {}) {
  return h(
    "div",
    { class: "row apart" },
    h("div", { class: "stack tight" }, row(h("h1", {}, title), beside), below && muted(below)),
    row(actions),
  );
}

/** @param {Child[]} parts */
export const dotted = (...parts) => parts.filter(Boolean).map((part, index) => [index > 0 && " · ", part]);

/** Large numbers side by side. @param {([string, Child, Child?] | false | null | undefined)[]} items Label, value and a note. */
export function figures(...items) {
  const tiles = items.map(
    (item) => item && h("div", { class: "card" }, h("dt", {}, item[0]), h("dd", {}, item[1], h("small", {}, item[2]))),
  );
  return h("dl", { class: "figures" }, tiles);
}

/** Names and values. @param {Record<string, unknown>} items */
export function facts(items) {
  const pairs = Object.entries(items).map(([name, value]) => [
    h("dt", {}, name),
    h("dd", {}, value instanceof Node ? value : h("code", {}, literal(value))),
  ]);
  return h("dl", { class: "facts" }, pairs);
}

/** @param {string} place @param {string[]} names The first is at the place itself. @param {string} active */
export function tabs(place, names, active) {
  const links = names.map((name, index) =>
    h("a", { href: href(index ? `${place}/${name}` : place), "aria-current": name === active && "page" }, words(name)),
  );
  return h("nav", { class: "tabs", "aria-label": "Parts" }, links);
}

/** One choice of a few. @param {string} label @param {Record<string, string>} choices @param {string} chosen @param {(value: string) => unknown} choose */
export function segments(label, choices, chosen, choose) {
  const buttons = Object.entries(choices).map(([value, text]) => {
    const onclick = () => {
      for (const each of buttons) each.ariaPressed = String(each.value === value);
      choose(value);
    };
    return h("button", { type: "button", value, "aria-pressed": String(value === chosen), onclick }, text);
  });
  return h("div", { class: "segments", role: "group", "aria-label": label }, buttons);
}

/** @param {[string, number, boolean?][]} items Label, probability, and whether it stands out. */
export function bars(items) {
  const rows = items.map(([label, share, chosen]) => [
    h(chosen ? "strong" : "span", {}, label),
    meter(share, chosen === false ? "idle" : "running"),
    h("span", { class: "right" }, `${(100 * share).toFixed(1)}%`),
  ]);
  return h("div", { class: "bars" }, rows);
}
