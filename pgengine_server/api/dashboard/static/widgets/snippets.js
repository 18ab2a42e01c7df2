// The same call as curl and as Python, ready to paste. The key is named, never shown.

import { key } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { toast } from "../lib/toasts.js";
import { button, segments } from "./basics.js";

export const serverUrl = () => new URL(".", location.href).href.replace(/\/$/, "");

/** @param {string} text */
const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/** @param {string} path @param {unknown} body */
export function curl(path, body) {
  const authorization = key.get() ? ' \\\n  -H "Authorization: Bearer $PGENGINE_API_KEY"' : "";
  const json = JSON.stringify(body, null, 2).replace(/\[[-\d\s.,e]+\]/g, (list) =>
    list.includes("\n") ? list.replace(/\s+/g, "").replaceAll(",", ", ") : list,
  );
  return `curl ${serverUrl()}/${path}${authorization} \\\n  -d ${quoted(json)}`;
}

/** @param {unknown} value @returns {string} */
export function pythonLiteral(value) {
  if (value == null) return "None";
  if (typeof value === "boolean") return value ? "True" : "False";
  if (Array.isArray(value)) return `[${value.map(pythonLiteral).join(", ")}]`;
  if (typeof value !== "object") return JSON.stringify(value);
  return `{${Object.entries(value)
    .map(([name, item]) => `${JSON.stringify(name)}: ${pythonLiteral(item)}`)
    .join(", ")}}`;
}

/** @param {Record<string, unknown>} values */
export function keywords(values) {
  return `\n${Object.entries(values)
    .map(([name, value]) => `    ${name}=${pythonLiteral(value)},\n`)
    .join("")}`;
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

  function show(latest = texts) {
    texts = latest;
    update(code, texts[language]);
  }
  async function copy() {
    getSelection()?.selectAllChildren(code);
    if (!navigator.clipboard) return; // over plain HTTP; the text is selected at least
    await navigator.clipboard.writeText(texts[language]);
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
  show();
  return {
    element: h(
      "div",
      { class: "stack tight" },
      h("div", { class: "row apart" }, languages, button("Copy", copy, "small")),
      code,
    ),
    show,
  };
}
