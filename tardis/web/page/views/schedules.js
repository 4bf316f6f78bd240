// @ts-check
// Every schedule, with its last result and its next time.

import { removeSchedule } from "../actions.js";
import { clientPath } from "../api.js";
import { h } from "../dom.js";
import { ago, dueIn } from "../format.js";
import { badge, buttons, card, empty, heading, loaded, moment, none, table } from "../parts.js";
import { actionButton, atOnce } from "../plans.js";
import { load } from "../resources.js";
import { may } from "../rights.js";
import { clientLink, traceLink } from "../routes.js";
import { stateBadge } from "./event-parts.js";
import { duration } from "./limits.js";

/**
 * @typedef {object} Schedule
 * @property {string} client
 * @property {string} name
 * @property {string} type
 * @property {string | null} cron
 * @property {string | null} tz
 * @property {number | null} every
 * @property {string | null} next_at
 * @property {boolean} overdue
 * @property {{id: string, seq: number, at: string, state: string} | null} last
 * @property {boolean} declared
 * @property {string | null} clock_set_back_at
 */

/** @type {object} */
const EACH_SECOND = { every: () => 1000 };

export function schedules() {
  const below = "The router publishes each tick as an event, and one node handles it.";
  return [heading("Schedules", { above: null, below, aside: null }), scheduleCard(null)];
}

/**
 * The schedules of one client id, or with null, of all.
 * @param {string | null} id
 */
export function scheduleCard(id) {
  const draw = (/** @type {{schedules: Schedule[]}} */ answer) => {
    const rows = answer.schedules.filter(({ client }) => id === null || client === id);
    if (!rows.length) return empty("No schedules yet", "A program declares one with cron or every.");
    return table("schedules", COLUMNS, rows, (/** @type {Schedule} */ { type }) => type);
  };
  return card(id && "Schedules", {}, loaded(load("v1/schedules", {}, EACH_SECOND), draw));
}

/** @type {{label: string, kind?: string, cell: (schedule: Schedule) => unknown}[]} */
const COLUMNS = [
  { label: "Schedule", kind: "lead", cell: identity },
  { label: "When", kind: "wide", cell: timing },
  { label: "Last tick", kind: "wide", cell: lastTick },
  { label: "Next tick", kind: "wide", cell: nextTick },
  { label: "Actions", kind: "actions", cell: actions },
];

/** @param {Schedule} schedule */
function identity({ client, name, declared, clock_set_back_at }) {
  const flags = [!declared && badge("warn", "No live node"), clock_set_back_at && badge("warn", "Clock set back")];
  return [h("div.chips", h("span.name.strong", name), flags), h("small", h("a", { href: clientLink(client) }, client))];
}

/** @param {Schedule} schedule */
function timing({ cron, tz, every }) {
  return every ? `Every ${duration(every)}` : h("div", h("code", cron), " ", h("small", tz));
}

/** @param {Schedule} schedule */
function lastTick({ last }) {
  return last ? h("a.chips", { href: traceLink(last) }, stateBadge(last.state), h("small", ago(last.at))) : none();
}

/** @param {Schedule} schedule */
function nextTick({ next_at, overdue }) {
  if (overdue) return h("span.toned.warn", "Once the last one is finished");
  return next_at ? h("div", moment(next_at), " ", h("small", dueIn(next_at))) : "Never";
}

/** @param {Schedule} schedule */
function actions(schedule) {
  const path = clientPath(schedule.client, `schedules/${encodeURIComponent(schedule.name)}`);
  const done = (/** @type {Record<string, unknown>} */ tick) => (tick.new ? `Published a tick of ${schedule.name}.` : "The last tick is unfinished, so no other was published.");
  const run = actionButton("Run now", () => atOnce(`${path}/run`, {}, done), "small");
  const remove = !schedule.declared && actionButton("Remove", () => removeSchedule(schedule.name, `${path}/remove`), "small danger");
  return may("clients", schedule.client) && buttons(run, remove);
}
