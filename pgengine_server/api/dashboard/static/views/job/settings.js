// Everything that decides a job's result.

import { h, update } from "../../lib/dom.js";
import { settingsOf } from "../../lib/jobs.js";
import { describe } from "../../lib/spaces.js";
import { card, facts, link } from "../../widgets/basics.js";

/** @type {JobTab} */
export function settings() {
  const element = h("div", { class: "columns" });
  /** @param {Job} job */
  function show(job) {
    const { observation_space, action_space, backend, reproducible, hyperparameters, dataset } = job;
    const spaces = observation_space &&
      action_space && { observation_space: describe(observation_space), action_space: describe(action_space) };
    const all = {
      ...settingsOf(job),
      ...(dataset && { dataset: link("datasets", dataset) }),
      ...spaces,
      ...(backend && { backend }),
      reproducible,
    };
    update(element, card("Job", facts(all)), hyperparameters && card("Hyperparameters", facts(hyperparameters)));
  }
  return { element, show };
}
