// @ts-check
// The tail's events: those that the stream brings, and from history, those that came before it or that it missed.

import { get } from "../api.js";
import { now } from "../format.js";
import { follow, load } from "../resources.js";
import { isEngine } from "./engine.js";
import { PREVIEW } from "./event-parts.js";

export const KEPT = 100;
/** One more than the page shows, to tell whether it has left any out. */
const HELD = KEPT + 1;
const RECENT = 3600 * 1000;
const LOOK_EVERY = 500;
/** It reads past this many of the flow engine's events to find others. */
const MOST_PASSED = 1000;

/**
 * @typedef {{seq: number, type: string, published_at: string}} Published
 * @typedef {object} Tail
 * @property {Published[]} [data] The newest first: as many of the flow engine's as of the others, so that those push none out.
 * @property {boolean} [skipped] Some events came too fast to be shown.
 * @property {string} since How far back it looks.
 * @property {number} [heardAt] When the stream last spoke.
 * @property {number | null} [gapFrom] From when events may be missing, until history has been read.
 * @property {number} gaps How many there have been.
 * @property {Error | null} gapError Why history cannot be read.
 * @property {string | null} [historyFrom] Where history begins, if that is later than `since`.
 * @property {boolean} [mayHaveLost] History no longer reached back to the start of a gap.
 */

/**
 * @param {Tail} tail
 * @param {Published[]} events The newest first.
 */
function merge(tail, events) {
  // A router that has begun anew, on other data, gives out the same seqs again.
  const [newest] = events;
  const known = (tail.data ?? []).filter((old) => !newest || old.seq < newest.seq || old.published_at >= newest.published_at);
  const bySeq = new Map([...known, ...events].map((event) => [event.seq, event]));
  const held = [0, 0];
  tail.data = [...bySeq.values()].sort((a, b) => b.seq - a.seq).filter(({ type }) => held[Number(isEngine(type))]++ < HELD);
}

/** @type {(tail: Tail, message: {events: Published[], missed: boolean}, isFirst: boolean) => void} */
function onMessage(tail, { events, missed }, isFirst) {
  if (isFirst || missed) Object.assign(tail, { gaps: tail.gaps + 1, gapFrom: tail.gapFrom ?? tail.heardAt ?? now() });
  tail.heardAt = now();
  merge(tail, events.reverse());
}

/**
 * The newest events of a type or pattern, as a `Tail`.
 * @param {string | undefined} type
 */
export function tailEvents(type) {
  const since = new Date(now() - RECENT).toISOString();
  const tail = follow("v1/tail", { types: type, newest: HELD, preview: PREVIEW }, { since, gaps: 0, shown: [] }, onMessage);
  /** @type {(path: string, query: object, signal: AbortSignal) => Promise<object>} */
  const read = async (path, query, signal) => {
    const { gaps, gapFrom } = tail;
    if (!gapFrom) return {};
    const heardFrom = new Date(gapFrom).toISOString();
    for (let cursor, found = 0, passed = 0; cursor !== null && found < HELD && passed < MOST_PASSED; ) {
      /** @type {{events: Published[], next: number | null, history_from: string | null}} */
      const page = await get(path, { ...query, since: tail.since, cursor, limit: passed ? HELD : HELD - found }, signal);
      merge(tail, page.events);
      const own = isEngine(type) ? 0 : page.events.filter((event) => isEngine(event.type)).length;
      [cursor, found, passed] = [page.next, found + page.events.length - own, passed + own];
      tail.skipped ||= passed >= MOST_PASSED && cursor !== null && (gaps === 1 || page.events[page.events.length - 1].published_at > heardFrom);
      tail.historyFrom = page.history_from;
    }
    tail.mayHaveLost ||= gaps > 1 && Date.parse(tail.historyFrom) > gapFrom;
    if (gaps === tail.gaps) tail.gapFrom = null;
    return {};
  };
  /** @type {object} */
  const how = { every: () => LOOK_EVERY, read };
  const { error } = tail.data ? load("v1/events", { type, preview: PREVIEW }, how) : { error: null };
  return Object.assign(tail, { gapError: error });
}
