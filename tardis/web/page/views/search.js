// Finding pending and retained events.

import { h } from "../dom.js";
import { some } from "../format.js";
import { chosen, filters } from "../forms.js";
import { card, empty, heading, loaded, moment, notice, pager } from "../parts.js";
import { load } from "../resources.js";
import { linkHere, route } from "../routes.js";
import { eventTable, PREVIEW } from "./event-parts.js";

const PAGE = 50;
const FIELDS = [
  { name: "text", label: "Any text", placeholder: "4711" },
  { name: "id", label: "Event id" },
  { name: "seq", label: "Seq", type: "number", min: 1 },
  { name: "type", label: "Type", placeholder: "invoice.*" },
  { name: "key", label: "Key" },
  { name: "publisher", label: "Publisher" },
  { name: "since", label: "From", type: "datetime-local" },
  { name: "until", label: "Until", type: "datetime-local" },
];
const FOUND_IN = {
  label: "Found in",
  kind: "wide found",
  cell: ({ match }) => [h("small", match.field, " "), h("code", match.before, h("mark", match.text), match.after)],
};

export function search() {
  const { cursor, newer } = route().query;
  const filter = chosen(FIELDS);
  const trail = newer?.split(",") ?? [];
  const nothing = Object.keys(filter).length || cursor ? empty("No event matches", "Any text is found anywhere in an event. The other fields are matched exactly, and a type may have * in it.") : empty("No events to show");
  const draw = ({ events, next, history_from, looking }) => [
    history_from && !looking && next === null && notice("info", ["Finished events from before ", moment(history_from), " are gone, and were not searched."]),
    events.length ? eventTable(events, ...(filter.text ? [FOUND_IN] : [])) : !looking && nothing,
    looking && loaded(looking),
    (events.length > 0 || cursor) &&
      pager(
        `${some(events.length, "event")} shown, newest first`,
        ["Newest", cursor && linkHere({ cursor: null, newer: null })],
        ["Newer", cursor && linkHere({ cursor: trail.at(-1), newer: trail.slice(0, -1).join() })],
        ["Older", !looking && next !== null && linkHere({ cursor: next, newer: cursor && [...trail, cursor].join() })],
      ),
  ];
  return [
    heading("Events", { below: "Search pending and retained events. Open one to see its story." }),
    card(null, { kind: filter.text ? "search matches" : "search" }, filters(FIELDS, "Search"), draw(results(filter, cursor))),
  ];
}

/** The router answers with what it has found so far, and is asked on until the page is full. `looking` is the open request. */
function results(filter, cursor) {
  const events = [];
  for (;;) {
    const part = load("v1/events", { ...filter, cursor, limit: PAGE - events.length, preview: PREVIEW });
    if (!part.data) return { events, looking: part };
    events.push(...part.data.events);
    if (part.data.next === null || events.length === PAGE) return { ...part.data, events };
    cursor = part.data.next;
  }
}
