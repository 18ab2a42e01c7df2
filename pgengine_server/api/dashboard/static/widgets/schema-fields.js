// Fields made from a JSON Schema. An empty field is left out of the request, and shows what then holds.

import { literal } from "../lib/format.js";
import { field } from "./form.js";

/** A schema's alternatives, with references followed. @param {Schema} schema @param {Schema} root @returns {Schema[]} */
export function variants(schema, root) {
  if (schema.$ref)
    return variants(
      schema.$ref
        .split("/")
        .slice(1)
        .reduce((/** @type {any} */ at, part) => at[part], root),
      root,
    );
  return (schema.anyOf ?? schema.oneOf)?.flatMap((each) => variants(each, root)) ?? [schema];
}

/** @param {Schema} schema @returns {unknown[] | undefined} */
function valuesOf({ type, enum: listed, const: only }) {
  if (type === "boolean") return [true, false];
  return type === "null" ? [null] : (listed ?? (only === undefined ? undefined : [only]));
}

/** All the values that it allows, if they can be listed. @param {Schema} schema @param {Schema} root */
export function choicesOf(schema, root) {
  const lists = variants(schema, root).map(valuesOf);
  return lists.includes(undefined) ? undefined : lists.flat();
}

/**
 * @param {string} name @param {Schema} schema @param {Schema} root
 * @param {FieldOptions & {fallback?: unknown}} options `fallback` replaces the schema's default.
 */
export function schemaField(name, schema, root, { fallback = schema.default, ...options } = {}) {
  const types = variants(schema, root).flatMap(({ type }) => (type === "null" ? [] : type));
  const only = (/** @type {string} */ wanted) => types.every((type) => type === wanted);
  const listed = choicesOf(schema, root)?.map(literal);
  const placeholder = fallback == null ? (fallback === null ? "not set" : "") : literal(fallback);
  return field(name, {
    label: name.split(".").at(-1),
    help: schema.description,
    as: listed
      ? "json"
      : types.includes("array")
        ? "list"
        : only("integer")
          ? "whole"
          : only("string")
            ? "text"
            : "json",
    choices: listed && [["", `${placeholder} (if left out)`], ...listed.map((text) => [text, text])],
    placeholder,
    ...options,
  });
}

/**
 * A field for each of an object's properties.
 * @param {string} prefix @param {Schema} schema @param {Schema} root @param {Record<string, unknown> | undefined} values
 * @param {string[]} except
 */
export function schemaFields(prefix, schema, root, values, except) {
  return Object.entries(schema.properties ?? {})
    .filter(([name]) => !except.includes(name))
    .map(([name, property]) => schemaField(prefix + name, property, root, { value: values?.[name] }));
}
