// Making and changing deployments. A change names the version that the user saw, so it cannot undo someone else's.

import { go } from "../../lib/address.js";
import { get, post, remove, withQuery } from "../../lib/api.js";
import { ask, confirmDelete } from "../../widgets/dialog.js";
import { field, fields, yesOrNo } from "../../widgets/form.js";
import { recentPolicies, spaceFields } from "../../widgets/pickers.js";

const nameField = (suggestions = /** @type {string[][]} */ ([])) =>
  field("name", {
    label: "Name",
    required: true,
    suggestions,
    help: "Letters, digits, - and _. Your application asks this name.",
  });
const noteField = () => field("note", { label: "Note", help: "Kept in the history." });
const otherSpaces = () =>
  yesOrNo("allow_other_spaces", "Allow other spaces", { help: "Queries in the present spaces would then fail." });

/** @param {string} [value] */
async function policyField(value) {
  const help = "A checkpoint's id, or a job's for its best checkpoint.";
  return field("policy", { label: "Policy", required: true, value, help, suggestions: await recentPolicies() });
}

/** @param {Record<string, any>} body */
const create = async (body) => go(`deployments/${(await post("v1/deployments", body)).name}`);

/** @param {string} [policy] */
export async function deploy(policy) {
  const help = "It then samples, and takes rewards. For discrete actions.";
  const logging = yesOrNo("logging", "Log decisions", { help }, "{}");
  const text = "To put the policy behind a name that exists, promote it on that deployment's page.";
  ask("New deployment", { text, content: [nameField(), await policyField(policy), logging], verb: "Deploy" }, create);
}

export function startUniform() {
  const text =
    "The deployment picks actions uniformly at random and logs them, which gives you data to train the first real policy on.";
  ask("Start with no policy", { text, content: [nameField(), spaceFields("")], verb: "Deploy" }, create);
}

/** @param {Deployment} deployment @param {() => void} reload */
export function changes({ name, version, trial, previous, logging, keep_previous }, reload) {
  const url = `v1/deployments/${name}`;
  /** @param {string} path @param {string} method */
  const change =
    (path, method = "POST") =>
    (/** @type {object} */ body) =>
      post(url + path, { ...body, expected_version: version }, method).then(reload);

  return {
    async promote() {
      const content = [await policyField(trial?.policy_id), noteField(), otherSpaces()];
      ask(
        "Promote a policy",
        { text: "It gets all the traffic within a second. Any trial ends.", content, verb: "Promote" },
        change("/promote"),
      );
    },
    rollBack() {
      const text = `All the traffic goes back to ${previous[0]}. Any trial ends.`;
      ask("Roll back?", { text, content: [noteField(), otherSpaces()], verb: "Roll back" }, change("/rollback"));
    },
    async split() {
      const share = field("share", {
        label: "Share of the traffic",
        as: "json",
        required: true,
        value: trial?.share ?? 0.1,
        help: "Between 0 and 1.",
      });
      ask(
        "Split the traffic",
        { content: [await policyField(trial?.policy_id), share, noteField()], verb: "Start the trial" },
        change("/trial", "PUT"),
      );
    },
    endTrial: () => remove(`${url}/trial`).then(reload),
    settings() {
      /** @param {keyof Logging} key @param {string} label @param {string} help */
      const setting = (key, label, help) => field(`logging.${key}`, { label, help, as: "json", value: logging?.[key] });
      const content = fields(
        yesOrNo("logs", "Log decisions", { value: logging ? true : undefined }),
        field("keep_previous", { label: "Policies kept for rolling back", as: "whole", value: keep_previous }),
        setting("exploration", "Exploration", "The share of probability spread evenly over the allowed actions."),
        setting("reward_wait_seconds", "Seconds to wait for a reward", "Later rewards are marked late."),
        setting("default_reward", "Default reward", "For a decision that gets none in time."),
        setting("episode_seconds", "Seconds that an episode may last", "For decisions that share an episode key."),
      );
      ask("Settings", { content, verb: "Save" }, ({ logs, ...body }) =>
        change("", "PATCH")({ ...body, logging: logs ? (body.logging ?? {}) : null }),
      );
    },
    makeDataset() {
      const time = "Such as 2027-01-31T00:00:00Z.";
      const content = [
        field("name", { label: "Name", value: `${name}, ${new Date().toLocaleString()}` }),
        fields(
          field("since", { label: "Since", help: time }),
          field("until", { label: "Until", help: time }),
          yesOrNo("late_rewards", "Count late rewards"),
        ),
      ];
      const text =
        "It holds the decisions whose waiting time is over. Train on it, or estimate another policy's value.";
      ask("Make a dataset", { text, content, verb: "Make" }, async (body) =>
        go(`datasets/${(await post(`${url}/datasets`, body)).id}`),
      );
    },
    async delete() {
      const logged = (await get(`${url}/decisions`, { limit: 1 })).data.length > 0;
      const effect = `Queries to ${name} will fail.${logged ? " Its logged decisions go with it." : ""}`;
      confirmDelete("deployment", withQuery(url, { discard_log: logged }), effect);
    },
  };
}
