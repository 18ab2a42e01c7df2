// The same call as curl and as Python, ready to paste. The key is named, never shown.

import { key, withWholeSeeds } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { toast } from "../lib/toasts.js";
import { button, segments } from "./basics.js";

const SHORT_LINE = 36;

export const serverUrl = () => new URL(".", location.href).href.replace(/\/$/, "");

/** @param {string} text */
const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/** @param {string} path @param {object} body */
export function curl(path, body) {
  const authorization = key.get() ? ' \\\n  -H "Authorization: Bearer $PGENGINE_API_KEY"' : "";
  return `curl ${serverUrl()}/${path}${authorization} \\\n  -d ${quoted(written(body, JSON.stringify, "  "))}`;
}

/** @param {unknown} value */
export function pythonLiteral(value) {
  /** @type {Record<string, string>} */
  const constants = { null: "None", true: "True", false: "False" };
  return written(value ?? null, (item) => constants[JSON.stringify(item)] ?? JSON.stringify(item), "    ");
}

/**
 * JSON's layout, on one line wherever that is short.
 * @param {unknown} value @param {(item: unknown) => string} scalar @param {string} indent @returns {string}
 */
function written(value, scalar, indent) {
  if (value === null || typeof value !== "object") return scalar(value);
  const [open, close] = Array.isArray(value) ? "[]" : "{}";
  const items = Object.entries(value)
    .filter(([, item]) => item !== undefined)
    .map(([name, item]) => (open === "{" ? `${JSON.stringify(name)}: ` : "") + written(item, scalar, indent));
  const line = items.join(", ");
  if (line.length <= SHORT_LINE || !/[{"]/.test(line)) return open + line + close;
  return `${open}${`\n${items.join(",\n")}`.replaceAll("\n", `\n${indent}`)}\n${close}`;
}

/** @param {string} code What to do with `client`. */
export function python(code) {
  const note = key.get() ? "  # reads PGENGINE_API_KEY" : "";
  return `from pgengine_client import Client\n\nclient = Client(${pythonLiteral(serverUrl())})${note}\n${code}`;
}

/** @param {Record<string, string>} texts By language. */
export function snippets(texts) {
  let [language] = Object.keys(texts);
  const code = h("pre", { class: "code", tabindex: 0 });

  const text = () => withWholeSeeds(texts[language]);

  function show(latest = texts) {
    texts = latest;
    update(code, text());
  }
  async function copy() {
    getSelection()?.selectAllChildren(code);
    if (!navigator.clipboard) return; // over plain HTTP; the text is selected at least
    await navigator.clipboard.writeText(text());
    toast("Copied");
  }
  const languages = segments(
    "Language",
    Object.fromEntries(Object.keys(texts).map((name) => [name, name])),
    language,
    (chosen) => {
      language = chosen;
      show();
    },
  );
  languages.hidden = Object.keys(texts).length < 2;
  show();
  return {
    element: h(
      "div",
      { class: "stack tight" },
      h("div", { class: "row apart" }, languages, button("Copy", copy, "small push")),
      code,
    ),
    show,
  };
}
