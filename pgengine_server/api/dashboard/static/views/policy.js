// One policy: asking it, watching it, and taking it elsewhere.

import { href } from "../lib/address.js";
import { get } from "../lib/api.js";
import { h, replace } from "../lib/dom.js";
import { bytes, number } from "../lib/format.js";
import { titleOf } from "../lib/jobs.js";
import { badge, button, dotted, downloadButton, heading, link, linkButton, row, tabs } from "../widgets/basics.js";
import { confirmDelete } from "../widgets/dialog.js";
import { deploy } from "./deployment/dialogs.js";
import { play } from "./policy/play.js";
import { prompt } from "./policy/prompt.js";
import { query } from "./policy/query.js";
import { states } from "./policy/states.js";

/** @type {View} */
export default async function policy(root, visit) {
  /** @type {Policy} */
  const policy = await get(`v1/policies/${visit.id}`, {}, visit.signal);
  /** @type {Job | null} */
  const job = policy.job_id ? await get(`v1/jobs/${policy.job_id}`, {}, visit.signal) : null;
  const { id, environment, observation_space, action_space } = policy;
  const [url, text] = [`v1/policies/${id}`, policy.type === "text"];
  const tabular = observation_space?.type === "discrete" && action_space?.type === "discrete";
  /** @type {Record<string, PolicyTab>} */
  const parts = text ? { prompt } : { query, ...(environment && { play }), ...(environment && tabular && { states }) };
  const names = Object.keys(parts);
  const active = names.includes(visit.tab) ? visit.tab : names[0];

  const below = dotted(
    h("code", {}, id),
    job && link("jobs", job.id, `step ${number(policy.step)} of its job`),
    policy.evaluation && `scored ${number(policy.evaluation.score)}`,
    bytes(policy.size),
  );
  const actions = [
    downloadButton("Download", `${url}/file`),
    text ? downloadButton("For Transformers", `${url}/model`) : downloadButton("ONNX", `${url}/onnx`),
    !job && button("Delete", () => confirmDelete("policy", url), "danger"),
    button("Deploy", () => deploy(id), "primary"),
  ];
  const uses = row(
    h("span", { class: "muted" }, "Start a job from this policy:"),
    linkButton(
      "Fine-tune it",
      href("new", {
        init_from: id,
        environment,
        ...(text ? { mode: "text", dataset: job?.dataset } : { environment_of: job?.id }),
      }),
      "small",
    ),
    environment &&
      !text && [
        linkButton("Record a dataset", href("new", { mode: "record", policy: id }), "small"),
        linkButton("Analyse its gradient", href("new", { mode: "gradient_analysis", policy: id }), "small"),
      ],
  );
  const body = h("div", { class: "stack" });
  const title = job ? titleOf(job) : policy.name || id;
  replace(
    root,
    heading(title, { beside: badge("Policy", "idle"), below, actions }),
    names.length > 1 && tabs(`policies/${visit.id}`, names, active),
    body,
    uses,
  );
  replace(body, await parts[active](policy, visit));
}
