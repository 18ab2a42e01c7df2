// The form for training.

import { h } from "../../lib/dom.js";
import { badge, card, muted, notice } from "../../widgets/basics.js";
import { field, fields, folded, yesOrNo } from "../../widgets/form.js";
import { spaceFields } from "../../widgets/pickers.js";
import { schemaField, schemaFields } from "../../widgets/schema-fields.js";
import { runs } from "./runs.js";
import { datasetField, environmentField, environmentOf, environmentOptions, requestSchema } from "./sources.js";
import { modelField, rewards, textOptions } from "./text.js";

const USUAL = [
  "learning_rate",
  "gamma",
  "net_arch",
  "n_envs",
  "n_steps",
  "batch_size",
  "n_epochs",
  "ent_coef",
  "kl_coef",
  "lora_rank",
];
const PLACED = [
  "kind",
  "name",
  "seed",
  "environment",
  "dataset",
  "init_from",
  "algorithm",
  "hyperparameters",
  "total_steps",
];
const NOT_FOR_TEXT = ["n_eval_episodes", "eval_max_steps"];
/** @type {Record<string, string>} */
const FIRST_CHOICES = { dataset: "mle", text: "rloo" };

/** @param {Draft} draft @param {AlgorithmEntry} algorithm */
function fits(draft, { id, needs_dataset, supports }) {
  if (draft.mode === "dataset") return needs_dataset;
  if (draft.mode !== "environment") return supports.includes(draft.mode);
  const chosen = environmentOf(draft);
  return !needs_dataset && (chosen?.unavailable || chosen?.algorithms.includes(id));
}

/** @param {Draft} draft */
export function training(draft) {
  const { mode, values, api, text } = draft;
  if (text && !text.available)
    return notice("warn", null, "Text jobs need pgengine's text extra, which this server does not have.");
  if (mode === "environment" && !environmentOf(draft)) values.environment = { id: "CartPole-v1" };
  const fitting = draft.algorithms.filter((each) => fits(draft, each));
  const algorithm =
    [values.algorithm, FIRST_CHOICES[mode]].map((name) => fitting.find(({ id }) => id === name)).find(Boolean) ??
    fitting[0];
  const presetOf = (/** @type {AlgorithmEntry} */ { presets }) =>
    presets.find(({ environment }) => environment === values.environment?.id);
  const preset = algorithm && presetOf(algorithm);
  const choices = fitting.map((each) => [each.id, presetOf(each) ? `${each.id} (tuned)` : each.id]);

  const problem = card(
    "Problem",
    mode === "remote" &&
      muted("Describe what your simulator shows and takes. Once the job exists, its page says how to connect."),
    fields(
      field("name", { label: "Name", value: values.name, placeholder: "optional" }),
      mode === "environment" && environmentField(draft),
      (mode === "dataset" || text) && datasetField(draft, ({ type }) => (type === "prompts") === (mode === "text")),
      mode === "dataset" && environmentField(draft, "None: score it on held-out rows"),
      text && modelField(draft, text),
      field("algorithm", {
        label: "Algorithm",
        value: algorithm?.id,
        choices,
        help: algorithm?.title ?? "None fits.",
        onchange: () => draft.edit(),
      }),
      mode === "remote" && [
        spaceFields("environment.", values.environment),
        yesOrNo("environment.has_masks", "Action masks with each observation", {
          value: values.environment?.has_masks,
        }),
      ],
    ),
    text ? textOptions(draft, text) : environmentOptions(draft),
  );
  if (!algorithm) return problem;

  const request = requestSchema(draft, "TrainRequest", algorithm.id);
  const { total_steps, seed, init_from } = request.properties ?? {};
  const schema = (text && algorithm.text_hyperparameters) || algorithm.hyperparameters;
  const tuned = (mode === "remote" ? algorithm.remote_hyperparameters : preset?.hyperparameters) ?? {};
  return [
    problem,
    text && rewards(draft, text),
    card(
      "Training",
      fields(
        schemaField("total_steps", total_steps, api, {
          label: text ? "Total tokens" : "Total steps",
          value: values.total_steps,
          fallback: preset?.total_steps ?? 100_000,
          ...(text && { help: undefined }),
        }),
        schemaField("seed", seed, api, { label: "Seed", value: values.seed, fallback: "random" }),
        schemaField("init_from", init_from, api, {
          label: "Start from",
          value: values.init_from,
          fallback: "scratch",
          suggestions: draft.policies,
        }),
      ),
      folded(
        "Evaluation and logging",
        schemaFields("", request, api, values, text ? [...PLACED, ...NOT_FOR_TEXT] : PLACED),
        text &&
          field("n_eval_episodes", {
            as: "whole",
            value: values.n_eval_episodes,
            placeholder: 100,
            help: "Held-out prompts per evaluation.",
          }),
      ),
    ),
    runs(draft, schema, tuned),
    hyperparameters(draft, schema, tuned),
  ];
}

/** @param {Draft} draft @param {Schema} schema @param {Record<string, unknown>} tuned */
function hyperparameters({ values, runs }, schema, tuned) {
  const searched = (runs === "search" && values.search?.space) || {};
  const entries = Object.entries(schema.properties ?? {}).filter(([name]) => !(name in searched));
  const { usual = [], rest = [] } = Object.groupBy(entries, ([name]) =>
    USUAL.includes(name) || name in tuned ? "usual" : "rest",
  );
  /** @param {[string, Schema]} entry */
  function one([name, property]) {
    const label = [h("code", {}, name), name in tuned && [" ", badge("preset", "busy")]];
    return schemaField(`hyperparameters.${name}`, property, schema, {
      label,
      value: values.hyperparameters?.[name],
      fallback: tuned[name],
    });
  }
  const text = "An empty field takes the value shown in grey. A rate that changes over the run is written ";
  return card(
    "Hyperparameters",
    muted(text, h("code", {}, "0.001 to 0"), "."),
    fields(usual.map(one)),
    folded("More hyperparameters", rest.map(one)),
  );
}
