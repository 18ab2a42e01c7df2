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

/** @param {Job} job */
export const titleOf = (job) => job.name || summaryOf(job);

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
