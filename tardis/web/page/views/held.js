// Lists of unfinished events, oldest first: a client id's pending events or dead letters, and the router's delayed events.

import { cancelButton, eventButtons, listButtons } from "../actions.js";
import { clientPath } from "../api.js";
import { h } from "../dom.js";
import { count, dueIn, some } from "../format.js";
import { chosen, filters } from "../forms.js";
import { buttons, card, empty, figure, heading, loaded, moment, none, pager, table } from "../parts.js";
import { load, readPage } from "../resources.js";
import { link, linkHere, route } from "../routes.js";
import { engineNote, engineTimers, isEngine, showsEngine } from "./engine.js";
import { errorLine, eventCell, keyCell, payloadCell, PREVIEW, recipients, stateBadge, STATES, waitingFor } from "./event-parts.js";

const PAGE = 50;
const PENDING_STATES = ["waiting", "in_flight", "backing_off", "blocked", "delayed", "paused", "catching_up"];
const AGES = [["", "Any age"], [60, "A minute"], [600, "10 minutes"], [3600, "An hour"], [86400, "A day"]];
const FIELDS = [
  { name: "type", label: "Type", placeholder: "invoice.*" },
  { name: "key", label: "Key" },
  { name: "id", label: "Event id" },
  { name: "seq", label: "Seq", type: "number", min: 1 },
  { name: "older_than", label: "Older than", options: AGES },
];
const STATE_FIELD = {
  name: "state",
  label: "State",
  options: [["", "Any state"], ["failing", "Has failed"], ...PENDING_STATES.map((state) => [state, STATES[state][1]])],
};

const SUBSCRIBER_FIELD = { name: "no_subscriber", label: "Subscribers", options: [["", "Any or none"], ["true", "None yet"]] };
const LISTS = {
  pending: { title: "Pending events", noun: "pending event", fields: [...FIELDS, STATE_FIELD] },
  dead: { title: "Dead letters", noun: "dead letter", fields: FIELDS },
  delayed: { title: "Not yet due", noun: "delayed event", fields: [...FIELDS, { name: "timer", label: "Timer", placeholder: "reminder:*" }, SUBSCRIBER_FIELD] },
};

export const held = (client, list) => listCard(client.id, list, clientPath(client.id, list), columns(client.id, list));

export function delayed(status) {
  const above = [h("a", { href: link([]) }, "Overview"), " / Delayed events"];
  const below = `${count(status.delayed.count)} in all. Each goes to the client ids that subscribe to its type when it comes due.`;
  const { type, id, seq } = route().query;
  const isAsked = isEngine(type) || id || seq;
  const note = !isAsked && engineNote(engineTimers(status), "delayed event", "They are the timeouts and retries of runs.");
  // The router leaves them out, so that what cancels all of the list spares them too.
  const hidden = !isAsked && !showsEngine() && status.clients.some(({ app }) => app) && { no_engine: true };
  return [heading("Delayed events", { above, below }), listCard(null, "delayed", "v1/delayed", DELAYED_COLUMNS, hidden, note)];
}

function listCard(id, list, path, columns, hidden, note) {
  const { title, noun, fields } = LISTS[list];
  const { state, no_subscriber, ...rest } = chosen(fields);
  const filter = { ...rest, ...(state === "failing" ? { failing: true } : state && { state }), ...(no_subscriber === "true" && { no_subscriber: true }) };
  const { cursor } = route().query;
  const page = load(path, { ...filter, ...hidden, cursor, limit: PAGE, preview: PREVIEW }, { every: () => 2000, read: readPage });
  const isNarrowed = Object.keys(filter).length > 0 || cursor;
  return card(
    title,
    { aside: page.data?.events.length > 0 && buttons(listButtons(id, list, asBody({ ...filter, ...hidden }))) },
    filters(fields, "Filter"),
    loaded(page, ({ events, next }) => [
      events.length ? table("held", columns.filter(({ kind }) => kind !== "key" || events.some(({ key, group }) => key || group)), events, ({ seq }) => seq) : empty(isNarrowed ? `No ${noun} matches` : `No ${noun}s`),
      (events.length > 0 || cursor) && pager(`${some(events.length, noun)} shown, oldest first`, ["First page", cursor && linkHere({ cursor: null })], ["Next", next !== null && linkHere({ cursor: next })]),
    ]),
    note,
  );
}

/** The list's filter as an action takes it. */
function asBody({ id, seq, older_than, ...same }) {
  return { ...same, ...(id && { ids: [id] }), ...(seq && { seqs: [Number(seq)] }), ...(older_than && { older_than: Number(older_than) }) };
}

const FIRST_COLUMNS = [
  { label: "Event", kind: "lead", cell: eventCell },
  { label: "Published", kind: "time", cell: ({ published_at }) => (published_at ? moment(published_at) : none()) },
  { label: "Key", kind: "key", cell: (event) => [keyCell(event), event.group && h("small", "group ", h("span.name", event.group))] },
];
const DELAYED_COLUMNS = [
  ...FIRST_COLUMNS,
  { label: "Timer", cell: ({ timer }) => (timer ? h("span.name", timer) : none()) },
  { label: "Due", kind: "time", cell: ({ due }) => [moment(due), h("small", dueIn(due))] },
  { label: "Will go to", kind: "wide", cell: ({ subscribers }) => recipients(subscribers, "Nobody yet") },
  { label: "Payload", kind: "wide payload", cell: payloadCell },
  { label: "Actions", kind: "actions delayed", cell: (event) => buttons(cancelButton(event)) },
];

function columns(id, list) {
  return [
    ...FIRST_COLUMNS,
    list === "pending" && { label: "State", kind: "state", cell: (event) => [stateBadge(event.state), h("small", waitingFor(id, event))] },
    { label: "Attempts", kind: "number", cell: ({ attempts }) => figure(attempts) },
    { label: "Last error or payload", kind: "wide payload error", cell: (event) => (event.error ? errorLine(event) : payloadCell(event)) },
    { label: "Actions", kind: `actions ${list}`, cell: (event) => buttons(eventButtons(id, event)) },
  ].filter(Boolean);
}
