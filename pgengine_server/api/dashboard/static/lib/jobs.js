// What several views say about a job.

import { words } from "./format.js";

export const STATUSES = ["queued", "running", "paused", "succeeded", "failed", "cancelled"];

/** @param {{status: string}} job */
export const hasEnded = (job) => ["succeeded", "failed", "cancelled"].includes(job.status);

/** @param {Job} job */
export const problemOf = ({ environment }) =>
  environment ? (environment.id ?? (environment.type === "remote" ? "simulators" : environment.type)) : "a dataset";

/** @param {Job} job */
export const summaryOf = (job) => `${job.algorithm ?? words(job.kind)} on ${problemOf(job)}`;

/** The jobs of an unnamed experiment are named by its id, which says nothing of them. @param {Job} job */
export function titleOf(job) {
  const { name, experiment_id } = job;
  if (experiment_id && name?.startsWith(experiment_id)) return summaryOf(job) + name.slice(experiment_id.length);
  return name || summaryOf(job);
}

const NOT_SETTINGS = new Set(
  `id name status status_reason error steps policy_id evaluation experiment_id observation_space action_space
  reproducible backend created_at started_at finished_at result dataset_id environment hyperparameters`.split(/\s+/),
);

/** All that was asked of a job but its hyperparameters, in one flat object. @param {Job} job */
export function settingsOf(job) {
  const { type, id, kwargs, ...environment } = job.environment ?? {};
  const entries = [
    ["environment", id ?? type],
    ...Object.entries({ ...kwargs, ...environment }),
    ...Object.entries(job).filter(([name]) => !NOT_SETTINGS.has(name)),
  ];
  return /** @type {Record<string, unknown>} */ (Object.fromEntries(entries.filter(([, value]) => value != null)));
}

/** @param {Experiment} experiment */
export const experimentTitle = ({ name, algorithm, environment }) =>
  name || `${algorithm} on ${environment ?? "a dataset"}`;

/** The ids of the jobs that make its result. @param {Experiment} experiment */
export const seedsOf = ({ trials }) => trials.flatMap(({ phase, job_id }) => (phase === "seed" && job_id) || []);
