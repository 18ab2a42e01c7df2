// An episode, played on a worker and replayed here.

import { post } from "../../lib/api.js";
import { h, replace, update } from "../../lib/dom.js";
import { counted, number, rounded, sentence } from "../../lib/format.js";
import { button, card, facts, muted, row } from "../../widgets/basics.js";
import { field, fields, form, submitButton } from "../../widgets/form.js";
import { distribution, modeField } from "./query.js";

/** @type {Record<string, string>} */
const ENDINGS = { terminated: "The episode ended", truncated: "The episode reached its time limit" };

/** @type {PolicyTab} */
export function play(policy, { signal }) {
  const stage = h("div", { class: "stack" });
  let replay = new AbortController();

  /** @param {Record<string, any>} body */
  async function submit(body) {
    replay.abort();
    replay = new AbortController();
    replace(stage, h("p", { class: "loading" }, "A worker is playing the episode…"));
    const episode = await post(`v1/policies/${policy.id}/play`, body).finally(() => replace(stage));
    if (!signal.aborted) replace(stage, player(episode, policy.action_space, AbortSignal.any([signal, replay.signal])));
  }

  const content = fields(
    modeField(policy),
    field("seed", { label: "Seed", as: "whole", placeholder: "random" }),
    field("max_steps", { label: "Most steps", as: "whole", placeholder: "500" }),
  );
  return [
    card(`Watch it play ${policy.environment}`, form(submit, content, row(submitButton("Play an episode")))),
    stage,
  ];
}

/** @param {Episode} episode @param {Space} actions @param {AbortSignal} signal */
function player({ steps, frames, steps_per_second, total_reward, ended, seed, no_frames_reason }, actions, signal) {
  const last = steps.length - 1;
  const [screen, details] = [h("div", { class: "screen" }), h("div", { class: "stack" })];
  const oninput = () => {
    run(false);
    show();
  };
  const slider = h("input", {
    type: "range",
    class: "grows",
    min: 0,
    max: last,
    value: 0,
    "aria-label": "Step",
    oninput,
  });
  const toggle = button("", () => run(!timer), "small");
  let timer = 0;

  function show() {
    const at = slider.valueAsNumber;
    const { observation, action, reward, probabilities } = steps[at];
    const frame = at === last ? frames.at(-1) : frames.findLast(({ step }) => step <= at);
    const earned = steps.slice(0, at + 1).reduce((sum, step) => sum + step.reward, 0);
    update(
      screen,
      frame
        ? h("img", { src: frame.image, alt: "The environment" })
        : muted(sentence(no_frames_reason ?? "no pictures")),
    );
    update(
      details,
      facts({
        Step: `${at + 1} of ${steps.length}`,
        ...(observation != null && { Observation: rounded(observation) }),
        Action: rounded(action),
        Reward: number(reward),
        "Return so far": number(earned),
      }),
      probabilities && distribution(probabilities, actions, action),
    );
  }

  /** @param {boolean} playing */
  function run(playing) {
    clearInterval(timer);
    update(toggle, playing ? "Pause" : "Play");
    if (playing && slider.valueAsNumber === last) slider.valueAsNumber = 0;
    const advance = () => {
      slider.valueAsNumber += 1;
      show();
      if (slider.valueAsNumber === last) run(false);
    };
    timer = playing ? setInterval(advance, 1000 / steps_per_second) : 0;
  }

  signal.addEventListener("abort", () => run(false));
  show();
  run(!matchMedia("(prefers-reduced-motion: reduce)").matches);
  const summary = `${ENDINGS[ended] ?? "Playing stopped"} after ${counted(steps.length, "step")}, with a return of ${number(total_reward)}. The seed was ${seed}.`;
  return h(
    "div",
    { class: "columns even" },
    card("Episode", screen, row(toggle, slider), muted(summary)),
    card("This step", details),
  );
}
