// The fields of a text job: its model and its rewards.

import { h } from "../../lib/dom.js";
import { card, muted } from "../../widgets/basics.js";
import { adder, field, fields, folded, item } from "../../widgets/form.js";
import { schemaField, schemaFields, variants } from "../../widgets/schema-fields.js";

/** @param {Draft} draft @param {TextCatalogue} text */
export function modelField({ values }, { models }) {
  return field("environment.model", {
    label: "Model",
    as: "json",
    value: values.environment?.model,
    placeholder: "built in",
    suggestions: models.map((name) => [name, ""]),
    help: models.length
      ? "One that the operator allows. Leave it empty when starting from a policy."
      : "The operator allows no pretrained model.",
  });
}

/** @param {Draft} draft @param {TextCatalogue} text */
export function textOptions({ values }, { environment: schema }) {
  return folded(
    "Lengths and held-out prompts",
    schemaFields("environment.", schema, schema, values.environment, ["type", "model", "rewards"]),
  );
}

/** @param {Draft} draft @param {TextCatalogue} text */
export function rewards(draft, { environment: schema, models }) {
  const kinds = variants(schema.properties?.rewards.items ?? {}, schema);
  const typesOf = (/** @type {Schema} */ { properties }) =>
    /** @type {string[]} */ (properties?.type.enum ?? [properties?.type.const]);
  /** @type {Record<string, any>[]} */
  const listed = Object.values(draft.values.environment?.rewards ?? {});
  /** @param {(rewards: object[]) => object[]} change */
  const edit = (change) =>
    draft.edit((values) => {
      values.environment = { ...values.environment, rewards: change(Object.values(values.environment?.rewards ?? {})) };
    });

  const rows = listed.map((reward, index) => {
    const [prefix, kind] = [
      `environment.rewards.${index}.`,
      kinds.find((each) => typesOf(each).includes(reward.type)) ?? {},
    ];
    const model = kind.properties?.model;
    return item(
      reward.type,
      () => edit((all) => all.toSpliced(index, 1)),
      kind.description && h("small", {}, kind.description),
      fields(
        h("div", { hidden: true }, field(`${prefix}type`, { value: reward.type })),
        model &&
          schemaField(`${prefix}model`, model, schema, {
            value: reward.model,
            suggestions: models.map((name) => [name, ""]),
          }),
        schemaFields(prefix, kind, schema, reward, ["type", "model"]),
      ),
    );
  });
  return card(
    "Rewards",
    muted("They are weighted and summed, and each gets a curve. mle needs none."),
    rows,
    adder("Add this reward", kinds.flatMap(typesOf), (type) => edit((all) => [...all, { type }])),
  );
}
