// What has happened to a job, newest first.

import { get, send } from "../../lib/api.js";
import { events } from "../../lib/changes.js";
import { h, update } from "../../lib/dom.js";
import { number, sentence, words } from "../../lib/format.js";
import { link, muted, row, status } from "../../widgets/basics.js";
import { table } from "../../widgets/table.js";

const MOST_READ = 2000;
const MOST_SHOWN = 200;

/** @type {Record<string, (data: any) => Child>} */
const TELLINGS = {
  status: (data) =>
    row(
      status(data.status),
      [data.status_reason, data.error?.message].map((text) => text && sentence(text)),
    ),
  checkpoint: (data) => [
    link("policies", data.id),
    ` scored ${number(data.evaluation?.score)}`,
    data.best && ", the best so far",
  ],
  rewind: () => "Went back to the last save, after a crash.",
};

/** @type {Column<ServerEvent>[]} */
const COLUMNS = [
  { title: "Event", cell: ({ type }) => words(type) },
  { title: "Step", style: "right", cell: ({ data }) => number(data.step ?? data.steps) },
  { title: "What happened", style: "text", cell: ({ type, data }) => TELLINGS[type](data) },
];

/** @type {JobTab} */
export function eventLog({ id }, { signal }) {
  const element = h("div", { class: "stack" });
  /** @type {ServerEvent[]} */
  const log = [];
  let [seen, gap] = [0, false];

  /** Reads only as far as the present, so as to hold no second connection open. @param {number} last */
  async function catchUp(last) {
    gap ||= last - MOST_READ > seen;
    const headers = { "Last-Event-ID": String(Math.max(seen, last - MOST_READ)) };
    for await (const event of events(await send(`v1/jobs/${id}/events`, { headers, signal }))) {
      seen = Number(event.id);
      if (event.type in TELLINGS) log.push(event);
      if (seen >= last) break;
    }
  }

  async function show() {
    const { last_event } = await get(`v1/jobs/${id}/curves`, { name: "time/fps", max_points: 1 }, signal);
    if (last_event > seen) await catchUp(last_event);
    update(
      element,
      table(COLUMNS, log.slice(-MOST_SHOWN).reverse(), { key: (event) => event.id }),
      (gap || log.length > MOST_SHOWN) &&
        muted("Earlier events are left out here. The job's event stream has them all."),
    );
  }
  return { element, show };
}
