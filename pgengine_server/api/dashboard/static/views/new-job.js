// The form for a job or an experiment, beside the same request as code.

import { go, remember } from "../lib/address.js";
import { cached, get, post } from "../lib/api.js";
import { h, replace } from "../lib/dom.js";
import { card, heading, row, segments } from "../widgets/basics.js";
import { form, read, submitButton } from "../widgets/form.js";
import { recentPolicies } from "../widgets/pickers.js";
import { curl, python, pythonLiteral, snippets } from "../widgets/snippets.js";
import { cloned } from "./new-job/clone.js";
import { otherKind } from "./new-job/other-kinds.js";
import { training } from "./new-job/training.js";

const TRAINING = { environment: "Environment", remote: "Your simulator", dataset: "Dataset", text: "Text" };
const MODES = { ...TRAINING, record: "Recording", gradient_analysis: "Gradient analysis", estimate: "Value estimate" };

/** @type {View} */
export default async function newJob(root, { query, signal }) {
  const wait = h(
    "p",
    { class: "muted" },
    "Reading the catalogue. Just after a start, the server takes some seconds to try each environment.",
  );
  replace(root, heading("New job"), wait);
  const [algorithms, environments, api, datasets, policies] = await Promise.all([
    cached("v1/algorithms"),
    cached("v1/environments"),
    cached("openapi.json"),
    get("v1/datasets", { limit: 200 }, signal),
    recentPolicies(),
  ]);
  const { clone, mode: asked = "", runs = "one", environment, environment_of, ...given } = Object.fromEntries(query);
  // A policy knows its environment's id, but only its job knows the kwargs.
  const whole = environment_of && (await get(`v1/jobs/${encodeURIComponent(environment_of)}/environment`, {}, signal));
  const start = clone
    ? await cloned(clone, algorithms.data, signal)
    : {
        mode: Object.hasOwn(MODES, asked) ? asked : "environment",
        values: { ...given, environment: { id: environment, kwargs: whole?.kwargs } },
      };

  /** @type {Draft} */
  const draft = {
    ...start,
    runs,
    api,
    policies,
    algorithms: algorithms.data,
    environments: environments.data,
    datasets: datasets.data,
    text: start.mode === "text" ? await cached("v1/text") : null,
    edit(change) {
      draft.values = read(element);
      change?.(draft.values);
      const { name, id } = /** @type {HTMLInputElement} */ (document.activeElement);
      build();
      /** @type {HTMLElement | null} */ (element.querySelector(`[name="${CSS.escape(name || id)}"]`))?.focus();
      const { environment, algorithm } = draft.values;
      if (!clone) remember({ environment: environment?.id, algorithm, runs: draft.runs === "one" ? null : draft.runs });
    },
  };
  const trains = draft.mode in TRAINING;
  const [sections, code, launch] = [
    h("div", { class: "stack" }),
    snippets({ curl: "", Python: "" }),
    submitButton("", "primary large"),
  ];
  const isExperiment = () => trains && draft.runs !== "one";

  /** @param {Record<string, any>} values @returns {[string, object]} */
  function request({ name, seed, seeds, search, ...job }) {
    const { id, rewards, ...rest } = job.environment ?? {};
    if (draft.mode === "remote" || draft.mode === "text")
      job.environment = { type: draft.mode, ...rest, ...(rewards && { rewards: Object.values(rewards) }) };
    else if (id) job.environment = Object.keys(rest).length ? job.environment : id;
    if (isExperiment())
      return [
        "experiments",
        { name, seed, job, ...(seeds && { seeds }), ...(draft.runs === "search" && { search: search ?? {} }) },
      ];
    return ["jobs", { ...(!trains && { kind: draft.mode }), name, seed, ...job }];
  }

  function showCode() {
    const [section, body] = request(read(element));
    const call = isExperiment() ? "experiment = client.create_experiment" : "job = client.create";
    code.show({ curl: curl(`v1/${section}`, body), Python: python(`${call}(${pythonLiteral(body)})`) });
  }

  function build() {
    const open = [...sections.querySelectorAll("details[open] > summary")].map((summary) => summary.textContent);
    replace(sections, trains ? training(draft) : otherKind(draft));
    for (const summary of sections.querySelectorAll("summary"))
      if (open.includes(summary.textContent)) summary.parentElement?.setAttribute("open", "");
    replace(launch, isExperiment() ? "Start the experiment" : "Start the job");
    showCode();
  }

  /** @param {Record<string, any>} values */
  async function submit(values) {
    const [section, body] = request(values);
    go(`${section}/${(await post(`v1/${section}`, body)).id}`);
  }

  const element = form(submit, sections, null);
  element.id = "new-job";
  launch.setAttribute("form", element.id);
  element.addEventListener("input", showCode);
  build();
  replace(
    root,
    heading(clone ? "Clone a job" : "New job"),
    row(
      segments("Kind of job", MODES, draft.mode, (mode) =>
        go("new", { mode, runs: draft.runs === "one" ? null : draft.runs }),
      ),
    ),
    h(
      "div",
      { class: "with-aside" },
      element,
      h("aside", { class: "stack" }, launch, card("The same request", code.element)),
    ),
  );
}
