// The simulators of a remote job, and how to connect another.

import { h } from "../../lib/dom.js";
import { number } from "../../lib/format.js";
import { example, options } from "../../lib/spaces.js";
import { card, muted, when } from "../../widgets/basics.js";
import { listing } from "../../widgets/listing.js";
import { curl, python, serverUrl, snippets } from "../../widgets/snippets.js";

/** @type {Column<Simulator>[]} */
const COLUMNS = [
  { title: "Number", cell: (simulator) => simulator.number },
  { title: "Copies", style: "right", cell: ({ copies }) => number(copies) },
  { title: "Steps", style: "right", cell: ({ steps }) => number(steps) },
  { title: "Connected", style: "right wide", cell: ({ connected_at }) => when(connected_at) },
  { title: "Last seen", style: "right", cell: ({ seen_at }) => when(seen_at) },
];

/** @type {JobTab} */
export async function simulators({ id, environment }, visit) {
  const { observation_space, action_space, has_masks } = /** @type {RemoteEnvironment} */ (environment);
  const list = await listing(`v1/jobs/${id}/simulators`, visit, {
    columns: COLUMNS,
    nothing: () => muted("None has connected yet."),
    seconds: 3,
  });
  const first = {
    observation: example(observation_space),
    ...(has_masks && { action_mask: options(action_space).map(() => 1) }),
  };
  const later = { ...first, reward: 1, terminated: false, truncated: false, state: "FROM THE LAST ANSWER" };
  const path = `v1/jobs/${id}/step`;
  const ways = snippets({
    Python: python(`client.simulate(env, job_id="${id}")  # a Gymnasium environment, or a vector of them`),
    Command: `PGENGINE_URL=${serverUrl()} pgengine simulate ${id} ENVIRONMENT --copies 8`,
    curl: `# The first step\n${curl(path, first)}\n\n# Each later one\n${curl(path, later)}`,
  });
  const text =
    "A simulator posts each observation and gets an action, so it needs no open port. Any number may play at once. The same path takes a WebSocket.";
  return {
    element: h(
      "div",
      { class: "columns" },
      card("Simulators", list.element),
      card("Connect a simulator", muted(text), ways.element),
    ),
    show() {},
  };
}
