// @ts-check
// The story of an event, as a tree over time: who published what in answer to what, and where it stopped.

import { cancelButton, eventButtons, resumeButton } from "../actions.js";
import { h } from "../dom.js";
import { between, count, dueIn, now, some } from "../format.js";
import { buttons, card, few, loaded, moment, name } from "../parts.js";
import { keep, load } from "../resources.js";
import { clientLink, traceLink } from "../routes.js";
import { engineNote, isEngine, showsEngine } from "./engine.js";
import { stateBadge, STATES } from "./event-parts.js";
import { inTreeOrder, isOpen, isTroubled, isUnheardNews, without } from "./story-tree.js";

/**
 * @typedef {import("./story-tree.js").StoryEvent} StoryEvent
 * @typedef {import("./story-tree.js").Delivery} Delivery
 * @typedef {(stamp: string) => number} Scale Gives a moment's place on the time axis, from 0 to 100.
 */

const EVENTS_SHOWN = 40;
const DELIVERIES_SHOWN = 8;
const DEEPEST = 6;

/**
 * @param {string} id
 * @param {string | undefined} seq
 * @param {boolean} isSharded
 */
export function story(id, seq, isSharded) {
  const every = (/** @type {{events: StoryEvent[]}} */ { events }) => (events.some((event) => event.deliveries.some(isOpen)) ? 1000 : 5000);
  const found = load(`v1/stories/${encodeURIComponent(id)}`, { seq, whole: true }, /** @type {object} */ ({ every }));
  return loaded(found, (/** @type {{events: StoryEvent[], cut: boolean}} */ { events, cut }) => {
    const asked = events.findLast((event) => event.id === id && (!seq || event.seq === Number(seq)));
    if (events.length === 1 && !events[0].cause && !isSharded) return false;
    const [first, last] = timeSpan(events);
    const scale = (/** @type {string} */ stamp) => (100 * (Date.parse(stamp) - Date.parse(first))) / Math.max(1, Date.parse(last) - Date.parse(first));
    const draw = (/** @type {{event: StoryEvent, depth: number}} */ { event, depth }) => branch(event, depth, event === asked, first, scale);
    const quiet = new Set(events.filter((event) => isEngine(event.type) && event !== asked && !isTroubled(event)));
    const notes = [
      cut && "The story is longer than this. Open an event near its edge to see more.",
      events.some((event) => event.history_from) && "It began before history does, so finished events may be missing.",
      isSharded && "This is what this shard has. The command tardis story puts those of all shards together.",
    ].filter(Boolean);
    return card(
      "Story",
      /** @type {object} */ ({ kind: "story", aside: h("small", `${some(events.length, "event")} over ${between(first, last)}, from `, moment(first)) }),
      h("ol", few(`story ${events[0].seq}`, inTreeOrder(showsEngine() ? events : without(events, quiet)), EVENTS_SHOWN, draw)),
      notes.length > 0 && h("footer.pager", notes.join(" ")),
      engineNote(quiet.size, "event"),
    );
  });
}

/**
 * The first and the last moment at which anything happened.
 * @param {StoryEvent[]} events
 */
function timeSpan(events) {
  const stamps = events.flatMap((event) => [event.published_at, ...event.deliveries.map(({ started, ended }) => ended ?? started ?? event.published_at)]).sort();
  return [stamps[0], stamps[stamps.length - 1]];
}

/**
 * One event, with a row for each client id that got it.
 * @param {StoryEvent} event
 * @param {number} depth
 * @param {boolean} isAsked
 * @param {string} first
 * @param {Scale} scale
 */
function branch(event, depth, isAsked, first, scale) {
  const title = [
    h("a.name.strong", { href: traceLink(event), title: event.id }, event.type),
    h("span.soft", " by ", name(event.publisher), depth > 0 && ` · after ${between(first, event.published_at)}`),
  ];
  const isWaiting = event.due && !event.cancelled_at && Date.parse(event.due) > now();
  const ranks = keep(`story ranks ${event.seq}`, new Map(), undefined);
  for (const delivery of event.deliveries) if (!ranks.has(delivery.client)) ranks.set(delivery.client, Number(!delivery.stop));
  const deliveries = event.deliveries.toSorted((a, b) => ranks.get(a.client) - ranks.get(b.client));
  return h(
    "li",
    { key: event.seq, class: `depth-${Math.min(depth, DEEPEST)}`, "aria-current": isAsked && "true" },
    depth === 0 && event.cause && row("aside", h("small", "In answer to ", name(event.cause), ", which is not in this story.")),
    row("published", title, h("circle", { cx: `${scale(event.published_at)}%`, cy: "50%", r: 4 })),
    few(`story deliveries ${event.seq}`, deliveries, DELIVERIES_SHOWN, (/** @type {Delivery} */ each) => delivery(event, each, scale)),
    !deliveries.length && !isUnheardNews(event) && row("delivered", h("div.stop", h("p", event.note), isWaiting && buttons(cancelButton(event)))),
    event.left_out > 0 && row("aside", h("small", `It also led to ${some(event.left_out, "event")} not shown.`)),
  );
}

/**
 * @param {string} kind
 * @param {unknown} words
 * @param {unknown} [marks] What it draws on the time axis.
 * @param {string} [key]
 */
const row = (kind, words, marks, key) => h("div.row", { class: kind, key }, h("div", words), h("svg", { "aria-hidden": "true" }, marks));

/**
 * @param {StoryEvent} event
 * @param {Delivery} delivery
 * @param {Scale} scale
 */
function delivery(event, delivery, scale) {
  const { client, state, started, ended, attempts, stop } = delivery;
  const since = event.due && Date.parse(event.due) < now() ? event.due : event.published_at;
  const times = [
    started ? `waited ${between(since, started)}` : isOpen(delivery) && state !== "delayed" && `has waited ${between(since, new Date(now()).toISOString())}`,
    state === "acked" && started && ended && `took ${between(started, ended)}`,
    attempts > 1 && `${count(attempts)} attempts`,
    delivery.due && `${state === "delayed" ? "due" : "next try"} ${dueIn(delivery.due)}`,
  ];
  const bar = (/** @type {string} */ from, /** @type {string | null} */ to, /** @type {string} */ kind) => {
    const [x1, x2] = [scale(from), to ? scale(to) : 100].map((place) => `${Math.min(100, place)}%`);
    return h("line", { class: kind, x1, x2, y1: "50%", y2: "50%" });
  };
  const marks = [bar(event.published_at, started ?? ended, "wait"), started && bar(started, state === "in_flight" ? null : ended, `work ${STATES[state][0]}`)];
  const line = h("p", h("a.name", { href: clientLink(client) }, client), " ", stateBadge(state), " ", h("small", times.filter(Boolean).join(" · ")));
  const why = stop && state !== "delayed" && h("div.stop", { class: STATES[state][0] }, h("p", stopWords(stop)), failure(delivery), mending(event, delivery));
  return row("delivered", [line, why], marks, client);
}

/** @param {Delivery} delivery */
function failure({ last_failure: failed }) {
  return failed && h("details", h("summary", h("span.error-line", failed.error_summary)), h("pre.text", { tabindex: 0 }, failed.error));
}

/** @param {import("./story-tree.js").Stop} stop */
export function stopWords({ message, first }) {
  return [message, first && [" ", h("a", { href: traceLink(first) }, "See that event")]];
}

/**
 * The actions that would get the event going again. Where it is blocked, they are for the event that blocks it.
 * @param {{id: string, seq: number, type: string}} event
 * @param {Pick<Delivery, "client" | "state" | "stop">} delivery
 */
export function mending(event, { client, state, stop }) {
  const actions = [
    stop?.reason === "paused" && resumeButton(client, stop.pattern),
    stop?.first && ["backing_off", "in_flight"].includes(stop.first.state) && eventButtons(client, { ...stop.first, damaged: false }),
    ["dead", "backing_off"].includes(state) && eventButtons(client, { ...event, state, damaged: false }),
    (["no_node", "no_handler", "busy", "limit"].includes(stop?.reason ?? "") || stop?.first?.state === "waiting") && h("a.button.small", { href: clientLink(client) }, "See its nodes and limits"),
  ];
  const shown = actions.flat(2).filter(Boolean);
  return shown.length > 0 && buttons(stop?.first && h("small", "The blocking event:"), shown);
}
