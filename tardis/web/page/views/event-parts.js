// How events, and their states for a client id, look in every view.

import { h } from "../dom.js";
import { count, dueIn } from "../format.js";
import { badge, moment, name, none, table } from "../parts.js";
import { clientLink, link, traceLink } from "../routes.js";
import { limitWords } from "./limits.js";

/** How much of each payload a list asks for. */
export const PREVIEW = 160;

export const STATES = {
  waiting: ["quiet", "Waiting"],
  in_flight: ["info", "In flight"],
  backing_off: ["warn", "Backing off"],
  blocked: ["warn", "Blocked"],
  delayed: ["quiet", "Delayed"],
  paused: ["info", "Paused"],
  catching_up: ["info", "Catching up"],
  dead: ["bad", "Dead letter"],
  acked: ["good", "Acked"],
  discarded: ["quiet", "Discarded"],
  cancelled: ["quiet", "Cancelled"],
  expired: ["quiet", "Expired"],
  finished: ["quiet", "Finished"],
};

export const stateBadge = (state) => badge(...STATES[state]);

/** What an unfinished event is waiting for, where the state alone does not say. */
export function waitingFor(id, { state, node, due, behind, held_by, limit }) {
  if (limit) return limitWords(limit);
  if (state === "in_flight") return ["on ", name(node)];
  if (held_by) return [`behind seq ${behind}, which is no longer pending but still runs on `, h("a.name", { href: clientLink(id) }, held_by)];
  if (state === "blocked") return ["behind ", h("a", { href: clientLink(id, "pending", { seq: behind }) }, `seq ${behind}`)];
  return due && `${state === "delayed" ? "due" : "next try"} ${dueIn(due)}`;
}

export function eventCell(event) {
  if (event.damaged) return [h("span.name.strong", event.type), h("small.toned.bad", `seq ${event.seq} is damaged beyond repair`)];
  return h("a.event", { href: traceLink(event) }, h("span.name.strong", event.type), " ", h("small.clip", { title: event.id }, event.id));
}

export const errorLine = ({ last_failure }) => (last_failure?.error_summary ? h("span.error-line", { title: last_failure.error_summary }, last_failure.error_summary) : none());
export const keyCell = ({ key }) => (key === null ? none() : h("a.name", { href: link(["events"], { key }) }, key));
export const payloadCell = ({ payload, payload_length }) => (payload ? h("code.clip", payload, payload_length && "…") : none());

export function eventTable(events, ...more) {
  const columns = [
    { label: "Event", kind: "lead", cell: eventCell },
    { label: "Published", kind: "time", cell: ({ published_at }) => moment(published_at) },
    { label: "Publisher", cell: ({ publisher }) => h("a.name", { href: clientLink(publisher) }, publisher) },
    { label: "Key", cell: keyCell },
    { label: "Payload", kind: "wide payload", cell: payloadCell },
  ];
  return table("events", [...columns, ...more], events, ({ seq }) => seq);
}

export function recipients(ids, nobody = "Nobody") {
  if (!ids.length) return badge("quiet", nobody);
  const chip = (id) => h("a.chip", { href: clientLink(id) }, id);
  return h("div.chips", ids.slice(0, 3).map(chip), ids.length > 3 && h("small", `${count(ids.length - 3)} more`));
}
