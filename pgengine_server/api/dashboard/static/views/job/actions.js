// What can be done with a job in its present state.

import { href } from "../../lib/address.js";
import { post } from "../../lib/api.js";
import { number } from "../../lib/format.js";
import { hasEnded } from "../../lib/jobs.js";
import { button, linkButton } from "../../widgets/basics.js";
import { ask, confirmDelete } from "../../widgets/dialog.js";
import { field } from "../../widgets/form.js";

/** @param {Job} job @param {() => void} reload */
export function actions(job, reload) {
  const url = `v1/jobs/${job.id}`;
  const steer = (/** @type {string} */ verb, body = {}) => post(`${url}/${verb}`, body).then(reload);

  function extend() {
    const options = { label: "Total steps", value: 2 * job.total_steps, help: `It has done ${number(job.steps)}.` };
    const content = field("total_steps", { ...options, as: "whole" });
    ask("Train further", { text: "The job goes on from where it stopped.", content, verb: "Train" }, (body) =>
      steer("resume", body),
    );
  }

  const controls = {
    pause: ["queued", "running"].includes(job.status) && button("Pause", () => steer("pause")),
    resume: ["paused", "cancelled", "failed"].includes(job.status) && button("Resume", () => steer("resume")),
    cancel: !hasEnded(job) && button("Cancel", () => steer("cancel")),
    extend: job.status === "succeeded" && job.kind === "train" && button("Train further", extend),
    clone: linkButton("Clone", href("new", { clone: job.id })),
    delete: button("Delete", () => confirmDelete("job", url, "Its curves and checkpoints go with it."), "danger"),
    policy: job.policy_id && linkButton("Try the policy", href(`policies/${job.id}`), "primary"),
  };
  // Keyed, so that a change of state never turns the focused button into another.
  for (const [name, control] of Object.entries(controls)) if (control) control.dataset.key = name;
  return Object.values(controls);
}
