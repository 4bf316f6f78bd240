// Finding pending and retained events.

import { clock, some } from "../format.js";
import { chosen, filters } from "../forms.js";
import { card, empty, heading, loaded, pager } from "../parts.js";
import { load, readPage } from "../resources.js";
import { linkHere, route } from "../routes.js";
import { eventTable, PREVIEW, recipients } from "./event-parts.js";

const PAGE = 50;
const FIELDS = [
  { name: "id", label: "Event id" },
  { name: "type", label: "Type", placeholder: "invoice.*" },
  { name: "key", label: "Key" },
  { name: "publisher", label: "Publisher" },
  { name: "since", label: "From", type: "datetime-local" },
  { name: "until", label: "Until", type: "datetime-local" },
];
const SENT_TO = { label: "Published to", kind: "wide to", cell: ({ subscribers }) => recipients(subscribers) };

export function search({ disk }) {
  const { cursor } = route().query;
  const filter = chosen(FIELDS);
  const page = load("v1/events", { ...filter, cursor, limit: PAGE, preview: PREVIEW }, { read: readPage });
  const reach = disk.history_from ? ` Finished events are retained from ${clock(disk.history_from)}.` : "";
  const nothing = Object.keys(filter).length || cursor ? empty("No event matches", `Names are matched exactly; a type may have * in it.${reach}`) : empty("No events yet", reach);
  return [
    heading("Events", { below: "Search pending and retained events. Open one to see what happened to it." }),
    card(
      null,
      {},
      filters(FIELDS, "Search"),
      loaded(page, ({ events, next }) => [
        events.length ? eventTable(events, SENT_TO) : nothing,
        (events.length > 0 || cursor) && pager(`${some(events.length, "event")} shown, newest first`, ["Newest", cursor && linkHere({ cursor: null })], ["Older", next !== null && linkHere({ cursor: next })]),
      ]),
    ),
  ];
}
