// What happened to one event: what it is, and a timeline for each client id.

import { cancelButton, eventButtons } from "../actions.js";
import { h } from "../dom.js";
import { between, count, dueIn, indentJson, now, some } from "../format.js";
import { icon } from "../icons.js";
import { buttons, card, copyButton, empty, few, heading, loaded, moment, name, notice } from "../parts.js";
import { keep, load } from "../resources.js";
import { clientLink, link, linkHere, route } from "../routes.js";
import { keyCell, stateBadge, STATES, waitingFor } from "./event-parts.js";
import { FINISHED } from "./story-tree.js";
import { mending, stopWords, story } from "./story.js";

/** A longer payload is fetched on request: an unfinished event's trace is read again every second. */
const PREVIEW = 20_000;
const DELIVERIES_SHOWN = 20;
/** The page's clock may be ahead of the router's, so a trace is read often until this long after the due time. */
const PAST_DUE = 10_000;

const OUTCOMES = {
  running: ["info", "clock", "is running"],
  acked: ["good", "check", "acked"],
  acked_late: ["good", "check", "acked after its lease ran out"],
  failed: ["bad", "cross", "failed"],
  rejected: ["bad", "cross", "rejected"],
  expired: ["warn", "clock", "let its lease run out"],
  lost: ["warn", "power", "lost its node"],
  restarted: ["warn", "power", "was cut off by a restart"],
  unread: ["warn", "warning", "was not read by its node"],
};
const ACTIONS = {
  made_dead: ["bad", "cross", "Made a dead letter"],
  resent: ["info", "again", "Resent"],
  retried: ["info", "again", "Retried early"],
  discarded: ["quiet", "bin", "Discarded"],
  cancelled: ["quiet", "bin", "Cancelled for every client id"],
  expired: ["quiet", "clock", "Expired"],
  batch_split: ["warn", "fork", "Its batch failed, and was halved"],
  due: ["quiet", "clock", "Became due"],
  replay: ["info", "again", "Replayed"],
  catch_up: ["info", "again", "Caught up by a new subscription"],
};

const isDelayed = ({ due, cancelled_at }, at = now()) => Boolean(due) && !cancelled_at && Date.parse(due) > at;

export function trace(id, status) {
  const { seq, payload } = route().query;
  const exact = payload === "exact";
  const every = (event) => (event.deliveries.every(({ state }) => FINISHED.includes(state)) && !isDelayed(event, now() - PAST_DUE) ? 10_000 : 1000);
  const found = load(`v1/events/${encodeURIComponent(id)}`, { seq, preview: exact ? null : PREVIEW }, { every });
  return [
    heading(name(found.data?.type ?? id), { above: [h("a", { href: link(["events"]) }, "Events"), " / Event"], below: found.data && name(id) }),
    found.data && story(id, seq, status?.shards > 1),
    loaded(found, (event) =>
      h(
        "div.trace",
        h("div.stack", event.history_from && forgotten(event), delay(event), event.deliveries.length ? deliveries(event) : untaken(event)),
        h("div.stack", facts(event), payloadCard(event, exact)),
      ),
    ),
  ];
}

function forgotten({ history_from }) {
  return notice("info", ["History before ", moment(history_from), " is gone. Some attempts, and client ids that finished this event, may be missing here."]);
}

function delay(event) {
  if (event.cancelled_at) return notice("info", ["Cancelled for every client id at ", moment(event.cancelled_at), ". ", event.deliveries.length > 0 && event.note]);
  return isDelayed(event) && notice("info", ["Delayed until ", moment(event.due), `, ${dueIn(event.due)}.`], cancelButton(event));
}

const untaken = (event) => card(null, {}, empty(isDelayed(event) ? "Waiting for a subscriber" : event.is_broadcast ? "Only a broadcast" : "No client id has this event", event.note));

function facts(event) {
  const list = (rows) => h("dl", rows.filter(Boolean).map(([label, value]) => h("div", h("dt", label), h("dd", value))));
  const headers = Object.entries(event.headers ?? {});
  const rows = [
    ["Publisher", h("a.name", { href: clientLink(event.publisher) }, event.publisher)],
    ["Published", moment(event.published_at)],
    event.cause && ["Cause", h("a.name", { href: link(["events", event.cause]) }, event.cause)],
    event.due && ["Due", moment(event.due)],
    event.expires && ["Expires", moment(event.expires)],
    ["Key", keyCell(event)],
    event.group && ["Group", name(event.group)],
    event.timer && ["Timer", name(event.timer)],
    ["Seq", event.seq],
  ];
  return [card("Event", { aside: copyButton("the event id", event.id) }, list(rows)), headers.length > 0 && card("Headers", {}, list(headers))];
}

function payloadCard({ payload, payload_length: length }, exact) {
  const shown = exact || length ? payload : indentJson(payload);
  const other = exact ? "Formatted" : length ? `All ${count(length)} characters` : shown !== payload && "As published";
  const aside = buttons(other && h("a.button.small.plain", { href: linkHere({ payload: exact ? null : "exact" }) }, other), !length && copyButton("the payload", payload));
  return card("Payload", { aside }, payload ? h("pre.text", { tabindex: 0 }, shown, length && "…") : empty("Empty"));
}

/** Trouble comes first, in the order of the first look, so that a card does not move away once it is mended. */
function deliveries(event) {
  const rank = ({ state }) => (state === "dead" ? 0 : FINISHED.includes(state) ? 2 : 1);
  const ranks = keep(`ranks ${event.seq}`, new Map());
  for (const delivery of event.deliveries) if (!ranks.has(delivery.client)) ranks.set(delivery.client, rank(delivery));
  const ordered = event.deliveries.toSorted((a, b) => ranks.get(a.client) - ranks.get(b.client));
  return few(`deliveries ${event.seq}`, ordered, DELIVERIES_SHOWN, (delivery) => timeline(event, delivery));
}

function timeline(event, delivery) {
  const { client, state, attempts, actions, attempts_omitted: omitted } = delivery;
  // One error starts open. It stays that one, so that a new attempt does not close what is being read.
  const first = keep(`error ${event.seq} ${client}`, {});
  first.open ??= attempts.findLast(({ error }) => error)?.time;
  const entries = [...actions, ...attempts].sort((a, b) => (a.time > b.time) - (a.time < b.time));
  const isOpen = !FINISHED.includes(state);
  const standing = isOpen && state !== "in_flight" && [STATES[state][1], delivery.due && h("span.soft", " ", waitingFor(client, delivery))];
  const why = delivery.stop && h("div.why", h("p.soft", stopWords(delivery.stop)), !["dead", "backing_off"].includes(state) && mending(event, delivery));
  return card(
    [h("a.name", { href: clientLink(client) }, client), " ", stateBadge(state)],
    { key: client, kind: "delivery", aside: isOpen && buttons(eventButtons(client, { seq: event.seq, id: event.id, type: event.type, state })) },
    h(
      "ol.timeline",
      step("published", ["quiet", "send"], ["Published", h("span.soft", " by ", name(event.publisher))], event.published_at),
      entries.map((entry) => (entry.action ? step(entry.action + entry.time, ACTIONS[entry.action], ACTIONS[entry.action][2], entry.time, entry.action === state && entry === entries.at(-1) && why) : attempt(entry, first.open))),
      standing && step("standing", [STATES[state][0], state === "dead" ? "warning" : "clock"], standing, null, why),
    ),
    omitted > 0 && h("footer.pager", `${some(omitted, "attempt")} between the first and the last few ${omitted === 1 ? "is" : "are"} left out.`),
  );
}

function attempt({ attempt, time, ended, node, outcome, error, error_summary }, opened) {
  const title = [`Attempt ${attempt} ${OUTCOMES[outcome][2]}`, h("span.soft", " on ", name(node), ended && ` · ${between(time, ended)}`)];
  let detail = error && h("p.error-line", error);
  if (error?.trimEnd().includes("\n")) {
    detail = h("details", { open: time === opened }, h("summary", h("span.error-line", error_summary)), h("pre.text", { tabindex: 0 }, error));
  }
  return step(`${attempt} ${time}`, OUTCOMES[outcome], title, time, detail);
}

export function step(key, [tone, symbol], title, time, detail) {
  return h("li", { key }, h("span.symbol", { class: tone }, icon(symbol)), h("div", h("p.step", h("span", title), time && moment(time)), detail));
}
