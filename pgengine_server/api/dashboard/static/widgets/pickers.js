// Fields that name a policy or a space.

import { get } from "../lib/api.js";
import { number } from "../lib/format.js";
import { titleOf } from "../lib/jobs.js";
import { field } from "./form.js";

/** The latest jobs that have a policy, as suggestions for a field. @returns {Promise<string[][]>} */
export async function recentPolicies() {
  /** @type {{data: Job[]}} */
  const { data } = await get("v1/jobs", { kind: "train", limit: 50 });
  return data
    .filter((job) => job.policy_id)
    .map((job) => [job.id, `${titleOf(job)}, score ${number(job.evaluation?.score)}`]);
}

/** @param {string} prefix Of the fields' names. @param {{observation_space?: unknown, action_space?: unknown}} values */
export function spaceFields(
  prefix,
  { observation_space = { type: "box", shape: [4] }, action_space = { type: "discrete", n: 2 } } = {},
) {
  const help = "A Gymnasium space as JSON. Its type is box, discrete, multi_discrete, multi_binary, tuple or dict.";
  return [
    field(`${prefix}observation_space`, {
      label: "Observation space",
      as: "json",
      lines: 2,
      value: observation_space,
      help,
    }),
    field(`${prefix}action_space`, { label: "Action space", as: "json", lines: 2, value: action_space }),
  ];
}
