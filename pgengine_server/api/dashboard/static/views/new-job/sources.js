// The fields that say what a job runs on.

import { literal, number } from "../../lib/format.js";
import { describe } from "../../lib/spaces.js";
import { field, folded } from "../../widgets/form.js";

/** @param {Draft} draft */
export const environmentOf = ({ environments, values }) => environments.find(({ id }) => id === values.environment?.id);

/** @param {Draft} draft @param {string} [blank] The choice of none, where there may be none. */
export function environmentField(draft, blank) {
  const chosen = environmentOf(draft);
  const choices = draft.environments.map(({ id, unavailable }) => [id, unavailable ? `${id} (unavailable)` : id]);
  const spaces =
    chosen?.observation_space &&
    `Observation: ${describe(chosen.observation_space)}. Action: ${describe(chosen.action_space)}.`;
  const onchange = () => draft.edit((values) => Object.assign(values, { environment: { id: values.environment?.id } }));
  const help = chosen?.unavailable ?? spaces;
  return field("environment.id", {
    label: "Environment",
    value: chosen?.id,
    choices: blank ? [["", blank], ...choices] : choices,
    help,
    onchange,
  });
}

/** @param {Draft} draft */
export function environmentOptions(draft) {
  const chosen = environmentOf(draft);
  if (!chosen) return null;
  const { kwargs, max_episode_steps } = draft.values.environment;
  return folded(
    "The environment's options",
    field("environment.max_episode_steps", {
      label: "max_episode_steps",
      as: "whole",
      value: max_episode_steps,
      placeholder: chosen.max_episode_steps ?? "no limit",
    }),
    Object.entries(chosen.kwargs).map(([name, fallback]) =>
      field(`environment.kwargs.${name}`, {
        label: name,
        as: typeof fallback === "string" ? "text" : "json",
        value: kwargs?.[name],
        placeholder: literal(fallback),
      }),
    ),
  );
}

/** @param {Draft} draft @param {(dataset: Dataset) => unknown} fits */
export function datasetField({ datasets, values }, fits) {
  const choices = datasets.filter(fits).map(({ id, name, rows }) => [id, `${name || id} (${number(rows)} rows)`]);
  if (values.dataset && !choices.some(([id]) => id === values.dataset))
    choices.unshift([values.dataset, values.dataset]);
  const help = choices.length ? undefined : "There is none that fits. Add one under Datasets.";
  return field("dataset", { label: "Dataset", value: values.dataset, choices, help });
}

/** The schema of one kind's request, from the OpenAPI description. @param {Draft} draft @param {string} union @param {string} choice @returns {Schema} */
export function requestSchema({ api }, union, choice) {
  const { schemas } = api.components;
  return schemas[schemas[union].discriminator.mapping[choice].split("/").at(-1)];
}
