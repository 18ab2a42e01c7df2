// Forms whose controls are named by the dotted paths of a request, so that the server's faults find their fields.

import { ApiError } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { literal, sentence } from "../lib/format.js";
import { button, notice, row } from "./basics.js";

let count = 0;

/** @param {string} name @param {FieldOptions} options */
export function field(name, { label = name, help, value, as = "text", choices, suggestions, lines, ...props } = {}) {
  const id = `field-${++count}`;
  const text = value === undefined ? "" : literal(value);
  const shared = {
    id,
    name,
    "data-as": as,
    "aria-describedby": `${id}-fault ${id}-help`,
    spellcheck: "false",
    ...props,
  };
  const control = choices
    ? h(
        "select",
        { ...shared, placeholder: null },
        choices.map(([key, title]) => h("option", { value: key, selected: key === text }, title)),
      )
    : lines
      ? h("textarea", { ...shared, rows: lines, class: !["text", "exact"].includes(as) && "mono" }, text)
      : h("input", {
          ...shared,
          value: text,
          autocomplete: "off",
          autocapitalize: "off",
          list: suggestions && `${id}-list`,
        });
  return h(
    "div",
    { class: `field ${lines ? "full" : ""}` },
    h("label", { for: id }, label),
    control,
    suggestions &&
      h(
        "datalist",
        { id: `${id}-list` },
        suggestions.map(([key, title]) => h("option", { value: key }, title)),
      ),
    h("small", { id: `${id}-fault`, class: "fault", role: "alert" }),
    h("small", { id: `${id}-help` }, help?.replaceAll("`", "")),
  );
}

/** No is left out of the request. @param {string} name @param {string} label @param {FieldOptions} options */
export function yesOrNo(name, label, options = {}, yes = "true") {
  return field(name, { label, as: "json", choices: Object.entries({ "": "No", [yes]: "Yes" }), ...options });
}

/** @param {Child[]} children */
export const fields = (...children) => h("div", { class: "fields" }, children);

/** @param {string} summary @param {Child[]} children */
export function folded(summary, ...children) {
  const details = h("details", {}, h("summary", {}, summary), fields(children));
  details.open = controlsOf(details).some((control) => control.value);
  return details;
}

/** Adds one of some names to a list in a form. @param {string} label @param {string[]} names @param {(name: string) => unknown} add */
export function adder(label, names, add) {
  const select = h(
    "select",
    { "aria-label": label },
    names.map((name) => h("option", {}, name)),
  );
  const onclick = () => add(select.value);
  return names.length > 0 && row(select, h("button", { type: "button", class: "button", name: label, onclick }, label));
}

/** One item of such a list. @param {string} name @param {() => unknown} remove @param {Child[]} children */
export function item(name, remove, ...children) {
  const top = h("div", { class: "row apart" }, h("code", {}, name), button("Remove", remove, "quiet small"));
  return h("fieldset", { class: "stack tight", "aria-label": name }, top, children);
}

/** @param {Element} within */
const controlsOf = (within) => /** @type {HTMLInputElement[]} */ ([...within.querySelectorAll("[data-as]")]);

/** What does not parse is sent as text, for the server to accept or explain. @param {string} text @param {string} [as] @returns {unknown} */
export function parse(text, as) {
  if (as === "whole" && /^\d{16,}$/.test(text) && !Number.isSafeInteger(Number(text))) return text;
  if (as === "whole" && /^\d{1,3}([,_ ]\d{3})+$/.test(text)) return Number(text.replace(/\D/g, ""));
  const [, start, end, steps] = text.match(/^([\d.]\S*) to (\S+)(?: over (\S+))?$/) ?? [];
  if (start)
    return { type: "linear", start: parse(start), end: parse(end), ...(steps && { steps: parse(steps, "whole") }) };
  if (as === "list" && /^[-+\d.]/.test(text))
    return text
      .split(/[,\s]+/)
      .filter(Boolean)
      .map((part) => parse(part));
  if (/^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i.test(text)) return Number.isFinite(Number(text)) ? Number(text) : text;
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

/** What has been filled in, nested as the names say. @param {Element} form @returns {Record<string, any>} */
export function read(form) {
  /** @type {Record<string, any>} */
  const values = {};
  for (const { name, value, files, dataset } of controlsOf(form)) {
    if (!value.trim()) continue;
    const path = name.split(".");
    const holder = path.slice(0, -1).reduce((parent, part) => (parent[part] ??= {}), values);
    holder[path[path.length - 1]] =
      files?.[0] ??
      (dataset.as === "text" ? value.trim() : dataset.as === "exact" ? value : parse(value.trim(), dataset.as));
  }
  return values;
}

/** The control of that path, of the nearest path above it, or else the first below it. @param {Element} form @param {string} path */
function controlFor(form, path) {
  const controls = controlsOf(form);
  const above = controls
    .filter(({ name }) => `${path}.`.startsWith(`${name}.`))
    .sort((a, b) => b.name.length - a.name.length);
  return above[0] ?? controls.find(({ name }) => name.startsWith(`${path}.`));
}

/** @param {Element} control @param {string} text */
function mark(control, text) {
  control.ariaInvalid = text ? "true" : null;
  control.parentElement?.querySelector(".fault")?.replaceChildren(text);
}

/**
 * @param {(values: Record<string, any>) => unknown} submit Its ApiError is shown beside the fields at fault.
 * @param {Child} content @param {Child} buttons
 */
export function form(submit, content, buttons) {
  const general = h("div", { class: "slot", role: "alert" });
  const oninput = (/** @type {Event} */ { target }) => target instanceof Element && mark(target, "");
  const element = h("form", { class: "stack", onsubmit, oninput }, content, general, buttons);

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    for (const control of controlsOf(element)) mark(control, "");
    update(general);
    try {
      await submit(read(element));
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      explain(error);
    } finally {
      element.ariaBusy = null;
    }
  }

  /** @param {ApiError} error */
  function explain({ message, problems }) {
    const placed = problems.toReversed().filter((problem) => {
      const path = problem.field.replace(/^job\./, ""); // an experiment's job
      const control = controlFor(element, path);
      if (!control) return false;
      const inner = path.slice(control.name.length + 1);
      const hint = problem.suggestion ? ` Did you mean ${problem.suggestion}?` : "";
      mark(control, `${inner && `${inner}: `}${sentence(problem.message)}${hint}`);
      control.closest("details")?.setAttribute("open", "");
      control.focus();
      return true;
    });
    if (placed.length && placed.length === problems.length) return;
    update(general, notice("bad", null, sentence(message)));
    general.scrollIntoView({ block: "nearest" });
  }

  return element;
}

/** @param {string} label */
export const submitButton = (label, style = "primary") => h("button", { class: `button ${style}` }, label);
