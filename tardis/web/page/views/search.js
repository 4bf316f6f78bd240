// Finding pending and retained events.

import { h } from "../dom.js";
import { some } from "../format.js";
import { chosen, filters } from "../forms.js";
import { card, empty, heading, loaded, moment, notice, pager } from "../parts.js";
import { load } from "../resources.js";
import { linkHere, route } from "../routes.js";
import { engineNote, isAskedFor, showsEngine, troubledSeqs } from "./engine.js";
import { eventTable, PREVIEW } from "./event-parts.js";

const PAGE = 50;
/** A page ends after this many hidden events, however few others it has. */
const MOST_HIDDEN = 1000;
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

export function search(status) {
  const { cursor, newer } = route().query;
  const filter = chosen(FIELDS);
  const trail = newer?.split(",") ?? [];
  const nothing = Object.keys(filter).length || cursor ? empty("No event matches", "Any text is found anywhere in an event. The other fields are matched exactly, and a type may have * in it.") : empty("No events to show");
  const draw = ({ events, next, history_from, looking, own }) => [
    history_from && !looking && next === null && notice("info", ["Finished events from before ", moment(history_from), " are gone, and were not searched."]),
    events.length ? eventTable(events, ...(filter.text ? [FOUND_IN] : [])) : !looking && !own && nothing,
    looking && loaded(looking),
    (events.length > 0 || cursor || (own > 0 && next)) &&
      pager(
        `${some(events.length, "event")} shown, newest first`,
        ["Newest", cursor && linkHere({ cursor: null, newer: null })],
        ["Newer", cursor && linkHere({ cursor: trail.at(-1), newer: trail.slice(0, -1).join() })],
        ["Older", !looking && next !== null && linkHere({ cursor: next, newer: cursor && [...trail, cursor].join() })],
      ),
    engineNote(own, "event"),
  ];
  return [
    heading("Events", { below: "Search pending and retained events. Open one to see its story." }),
    card(null, { kind: filter.text ? "search matches" : "search" }, filters(FIELDS, "Search"), draw(results(status, filter, cursor))),
  ];
}

/** The router answers with what it has found so far, and is asked on until the page is full. `looking` is the open request. */
function results(status, filter, cursor) {
  const events = [];
  let own = 0;
  for (;;) {
    const part = load("v1/events", { ...filter, cursor, limit: own && !showsEngine() ? PAGE : PAGE - events.length, preview: PREVIEW });
    if (!part.data) return { events, own, looking: part };
    const unasked = part.data.events.filter((event) => !isAskedFor(event, filter));
    const troubled = troubledSeqs(status, unasked);
    const quiet = new Set(unasked.filter(({ seq }) => !troubled.has(seq)));
    own += quiet.size;
    events.push(...part.data.events.filter((event) => showsEngine() || !quiet.has(event)));
    if (part.data.next === null || events.length >= PAGE || own >= MOST_HIDDEN) return { ...part.data, events, own };
    cursor = part.data.next;
  }
}
