// From a job back to the form's values for it.

import { get } from "../../lib/api.js";
import { titleOf } from "../../lib/jobs.js";

/** @param {string} id @param {AlgorithmEntry[]} algorithms @param {AbortSignal} signal */
export async function cloned(id, algorithms, signal) {
  const url = `v1/jobs/${encodeURIComponent(id)}`;
  /** @type {[Job, any]} */
  const [job, environment] = await Promise.all([get(url, {}, signal), get(`${url}/environment`, {}, signal)]);
  const withoutNulls = (/** @type {object} */ values) =>
    JSON.parse(JSON.stringify(values), (_, value) => value ?? undefined);
  const values = {
    ...withoutNulls(job),
    name: job.name ? `${titleOf(job)} (copy)` : undefined,
    environment: { ...withoutNulls(environment ?? {}), kwargs: environment?.kwargs },
  };
  if (job.kind === "gradient_analysis") values.reference_batches ||= undefined; // 0 stands for an exact reference
  if (job.kind !== "train") return { mode: job.kind, values };

  // What the server worked out from total_steps is left for it to work out again.
  if (values.eval_freq === Math.ceil(job.total_steps / 10)) delete values.eval_freq;
  if (values.log_freq === Math.ceil(job.total_steps / 100)) delete values.log_freq;
  const mode = ["remote", "text"].includes(environment?.type)
    ? environment.type
    : job.dataset
      ? "dataset"
      : "environment";

  // A default can be left out only where nothing else would take its place.
  const algorithm = algorithms.find((each) => each.id === job.algorithm);
  const tuned = algorithm?.presets.find((preset) => preset.environment === environment?.id)?.hyperparameters ?? {};
  const defaults =
    job.init_from || !["environment", "dataset"].includes(mode) ? {} : algorithm?.hyperparameters.properties;
  const kept = Object.entries(job.hyperparameters ?? {})
    .filter(([name, value]) => name in tuned || JSON.stringify(value) !== JSON.stringify(defaults?.[name]?.default))
    .map(([name, value]) => [
      name,
      value?.steps === job.total_steps ? { type: value.type, start: value.start, end: value.end } : value,
    ]);
  return { mode, values: { ...values, hyperparameters: Object.fromEntries(kept) } };
}
