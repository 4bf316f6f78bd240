// @ts-check
// The flow engine's own client ids and events, which views leave out unless they are asked for or something is wrong with them.

import { clientPath } from "../api.js";
import { h } from "../dom.js";
import { some } from "../format.js";
import { load } from "../resources.js";
import { linkHere, route } from "../routes.js";

/**
 * @typedef {{id: string, app: string | null, dead: number, failing: number, hanging: number, delayed: number, paused: string[]}} Client
 * @typedef {{clients: Client[], attention: {client?: string | null}[], delayed: {count: number}}} Status
 * @typedef {{id: string, seq: number, type: string, subscribers: string[]}} Found
 */

/** @param {string | undefined} name A type, or what someone has typed to look for one. */
export const isEngine = (name) => Boolean(name?.startsWith("flows."));

export const showsEngine = () => route().query.engine === "shown";

/**
 * The engine's client ids with which something is wrong.
 * @param {Status} status
 */
export function troubledIds({ clients, attention }) {
  const named = new Set(attention.map(({ client }) => client));
  return new Set(clients.filter(({ id, app, dead, failing, hanging, paused }) => app && (dead || failing || hanging || paused.length || named.has(id))).map(({ id }) => id));
}

/**
 * How many of the delayed events are the timers of runs.
 * @param {Status} status
 */
export function engineTimers({ clients, delayed }) {
  return Math.min(delayed.count, clients.reduce((sum, client) => sum + (client.app && client.id === `flows.${client.app}.runs` ? client.delayed : 0), 0));
}

/**
 * Whether a search wants this event: it is not the engine's, or the search names it or the engine.
 * @param {Found} event
 * @param {Record<string, string | undefined>} filter
 */
export function isAskedFor(event, { id, seq, type, publisher, text }) {
  return !isEngine(event.type) || Boolean(id || seq) || [type, publisher, text].some(isEngine) || [event.id, String(event.seq)].includes(text ?? "");
}

/**
 * The seqs of those events that are dead letters of the engine, or have failed there and are still pending.
 * @param {Status} status
 * @param {Found[]} events
 * @returns {Set<number>}
 */
export function troubledSeqs({ clients }, events) {
  const found = clients.flatMap(({ id, app, dead, failing }) => {
    const seq = app && (dead || failing) ? events.filter(({ subscribers }) => subscribers.includes(id)).map((event) => event.seq) : [];
    /** @type {(list: string, query: object) => Found[]} */
    const among = (list, query) => (seq.length && load(clientPath(id, list), { ...query, seq, preview: 0 }).data?.events) || [];
    return [...(dead ? among("dead", {}) : []), ...(failing ? among("pending", { failing: true }) : [])];
  });
  return new Set(found.map(({ seq }) => seq));
}

/**
 * The foot of a card, which says how many are hidden and leads to them, or back.
 * @param {number} number
 * @param {string} noun
 * @param {string | null} [more] A sentence about what is hidden.
 * @param {boolean} [isMore] There are more than that number.
 */
export function engineNote(number, noun, more, isMore) {
  const way = (/** @type {string} */ label, /** @type {string | null} */ engine) => h("a.button.small", { href: linkHere({ engine, cursor: null, newer: null, page: null }) }, label);
  if (!number) return false;
  if (showsEngine()) return h("footer.pager.engine", h("span", `The flow engine's own ${noun}s are shown.`), way("Hide them", null));
  const text = `${isMore ? "Over " : ""}${some(number, noun)} of the flow engine ${number === 1 ? "is" : "are"} hidden.`;
  return h("footer.pager.engine", h("span", text, more && ` ${more}`), way("Show them", "shown"));
}
