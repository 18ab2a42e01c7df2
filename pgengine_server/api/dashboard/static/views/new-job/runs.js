// One job, several seeds, or a search.

import { card, muted, row, segments } from "../../widgets/basics.js";
import { adder, field, fields, item } from "../../widgets/form.js";
import { choicesOf, variants } from "../../widgets/schema-fields.js";

const RUNS = { one: "One job", seeds: "Several seeds", search: "Search" };
const TYPES = [
  ["float", "Real numbers"],
  ["int", "Whole numbers"],
  ["choice", "A list of choices"],
];

/** @param {Draft} draft @param {Schema} schema Of the hyperparameters. @param {Record<string, unknown>} tuned */
export function runs(draft, schema, tuned) {
  const { values } = draft;
  const searches = draft.runs === "search";
  const properties = schema.properties ?? {};
  /** @param {string} name */
  const rangeFor = (name) =>
    firstRange(properties[name], schema, values.hyperparameters?.[name] ?? tuned[name] ?? properties[name].default);
  if (searches) values.search = { space: { learning_rate: rangeFor("learning_rate") }, ...values.search };
  const { space = {}, trials, parallel, sampler, pruner } = values.search ?? {};

  const choose = (/** @type {string} */ chosen) => draft.edit(() => Object.assign(draft, { runs: chosen }));
  const help = searches ? "Fresh ones, on which the winner is confirmed." : "Five or more give an interval.";
  const unsearched = Object.keys(properties).filter((name) => !(name in space));
  /** @param {string} name */
  const add = (name) =>
    draft.edit((values) => {
      values.search = { ...values.search, space: { ...values.search?.space, [name]: rangeFor(name) } };
    });

  return card(
    "Runs",
    row(segments("Runs", RUNS, draft.runs, choose)),
    draft.runs !== "one" &&
      fields(
        field("seeds", { label: "Seeds", as: "whole", value: values.seeds, placeholder: 5, help }),
        searches && [
          field("search.trials", { label: "Trials", as: "whole", value: trials, placeholder: 20 }),
          field("search.parallel", {
            label: "At a time",
            as: "whole",
            value: parallel,
            placeholder: "as the workers allow",
          }),
          field("search.sampler", {
            label: "Sampler",
            value: sampler,
            choices: [
              ["", "TPE"],
              ["random", "Random"],
            ],
          }),
          field("search.pruner", {
            label: "Stop a trial that is",
            value: pruner,
            choices: [
              ["", "Below the median"],
              ["quartile", "Outside the best quarter"],
              ["none", "Never stop one"],
            ],
          }),
        ],
      ),
    searches && [
      Object.entries(space).flatMap(([name, range]) => (name in properties ? rangeFields(draft, name, range) : [])),
      adder("Search this too", unsearched, add),
    ],
    draft.runs === "one" && muted("One run can be luck. Several seeds say how far a result can be trusted."),
  );
}

/** A range around the present value, as a start. @param {Schema} property @param {Schema} root @param {any} present */
function firstRange(property, root, present) {
  const centre = present?.start ?? present;
  const { type, minimum = 0, maximum = Infinity } = variants(property, root)[0];
  if (typeof centre !== "number") return { type: "choice", values: choicesOf(property, root) ?? [present] };
  const within = (/** @type {number} */ value) => Math.max(minimum, Math.min(Number(value.toPrecision(3)), maximum));
  if (type === "integer")
    return { type: "int", low: within(Math.ceil(centre / 4)), high: within(4 * centre), log: centre > 0 };
  if (maximum === 1 && centre > 0.5) return { type: "float", low: within(centre - 0.1), high: 1 };
  return { type: "float", low: within(centre / 10), high: within(10 * centre || 0.1), log: centre > 0 };
}

/** @param {Draft} draft @param {string} name @param {Record<string, any>} range */
function rangeFields(draft, name, { type, low, high, log, values }) {
  const prefix = `search.space.${name}`;
  return item(
    name,
    () => draft.edit((values) => delete values.search.space[name]),
    fields(
      field(`${prefix}.type`, { label: "Values", value: type, choices: TYPES, onchange: () => draft.edit() }),
      type === "choice"
        ? field(`${prefix}.values`, { label: "Choices", as: "list", value: values, help: "As a JSON list." })
        : [
            field(`${prefix}.low`, { label: "From", as: "json", value: low }),
            field(`${prefix}.high`, { label: "To", as: "json", value: high }),
            field(`${prefix}.log`, {
              label: "Scale",
              as: "json",
              value: log,
              choices: [
                ["false", "Linear"],
                ["true", "Logarithmic"],
              ],
            }),
          ],
    ),
  );
}
