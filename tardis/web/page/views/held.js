// A client id's pending events or dead letters, oldest first.

import { eventButtons, listButtons } from "../actions.js";
import { clientPath } from "../api.js";
import { h } from "../dom.js";
import { some } from "../format.js";
import { chosen, filters } from "../forms.js";
import { buttons, card, empty, figure, loaded, moment, none, pager, table } from "../parts.js";
import { load, readPage } from "../resources.js";
import { linkHere, route } from "../routes.js";
import { errorLine, eventCell, keyCell, payloadCell, PREVIEW, stateBadge, STATES, waitingFor } from "./event-parts.js";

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

export function held(client, list) {
  const fields = list === "dead" ? FIELDS : [...FIELDS, STATE_FIELD];
  const { state, ...rest } = chosen(fields);
  const filter = { ...rest, ...(state === "failing" ? { failing: true } : state && { state }) };
  const { cursor } = route().query;
  const page = load(clientPath(client.id, list), { ...filter, cursor, limit: PAGE, preview: PREVIEW }, { every: () => 2000, read: readPage });
  const noun = list === "dead" ? "dead letter" : "pending event";
  const isNarrowed = Object.keys(filter).length > 0 || cursor;
  return card(
    list === "dead" ? "Dead letters" : "Pending events",
    { aside: page.data?.events.length > 0 && buttons(listButtons(client.id, list, asBody(filter))) },
    filters(fields, "Filter"),
    loaded(page, ({ events, next }) => [
      events.length ? table("held", columns(client.id, list), events, ({ seq }) => seq) : empty(isNarrowed ? `No ${noun} matches` : `No ${noun}s`),
      (events.length > 0 || cursor) && pager(`${some(events.length, noun)} shown, oldest first`, ["First page", cursor && linkHere({ cursor: null })], ["Next", next !== null && linkHere({ cursor: next })]),
    ]),
  );
}

/** The list's filter as an action takes it. */
function asBody({ id, seq, older_than, ...same }) {
  return { ...same, ...(id && { ids: [id] }), ...(seq && { seqs: [Number(seq)] }), ...(older_than && { older_than: Number(older_than) }) };
}

function columns(id, list) {
  return [
    { label: "Event", kind: "lead", cell: eventCell },
    { label: "Published", kind: "time", cell: ({ published_at }) => (published_at ? moment(published_at) : none()) },
    { label: "Key", cell: keyCell },
    list === "pending" && { label: "State", kind: "state", cell: (event) => [stateBadge(event.state), h("small", waitingFor(id, event))] },
    { label: "Attempts", kind: "number", cell: ({ attempts }) => figure(attempts) },
    { label: "Last error or payload", kind: "wide payload", cell: (event) => (event.error ? errorLine(event) : payloadCell(event)) },
    { label: "Actions", kind: `actions ${list}`, cell: (event) => buttons(eventButtons(id, event)) },
  ].filter(Boolean);
}
