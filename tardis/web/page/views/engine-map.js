// @ts-check
// The map without the flow engine's inner workings: each app is one box, with the types that enter and leave it.

import { isEngine, troubledIds } from "./engine.js";

/**
 * @typedef {import("./engine.js").Status} Status
 * @typedef {import("./causes.js").Link} Link
 * @typedef {{client: string, type: string, count: number}} Row
 */

/** With an app's name, it stands for all of that app's inner types. */
export const APP_LEAD = "the flows of ";

/**
 * Gives the box of a client id. One with which something is wrong keeps its own.
 * @param {Status} status
 */
function boxes(status) {
  const troubled = troubledIds(status);
  const folded = new Map(status.clients.filter(({ id, app }) => app && !troubled.has(id)).map(({ id, app }) => [id, `flows.${app}`]));
  return (/** @type {string} */ id) => folded.get(id) ?? id;
}

/**
 * Tells whether a type stays inside the engine: it is one of its own, or an announcement that nobody else takes.
 * @param {Status} status
 * @param {{client: string, type: string}[]} takers
 */
function inner({ clients }, takers) {
  const own = new Set(clients.filter(({ app }) => app).map(({ id }) => id));
  const apps = new Set(clients.map(({ app }) => app));
  const taken = new Set(takers.filter(({ client }) => !own.has(client)).map(({ type }) => type));
  return (/** @type {string} */ type) => isEngine(type) || (type.startsWith("flow.") && apps.has(type.split(".")[1]) && !taken.has(type));
}

/**
 * Adds up the rows that have become alike.
 * @template {{count: number}} Counted
 * @param {Counted[]} rows
 */
function summed(rows) {
  /** @type {Map<string, Counted>} */
  const sums = new Map();
  for (const row of rows) {
    const key = JSON.stringify({ ...row, count: 0 });
    sums.set(key, { ...row, count: row.count + (sums.get(key)?.count ?? 0) });
  }
  return [...sums.values()];
}

/**
 * @param {{published: Row[], received: Row[]}} traffic
 * @param {Status} status
 */
export function foldTraffic({ published, received }, status) {
  const [boxOf, isInner, troubled] = [boxes(status), inner(status, received), troubledIds(status)];
  const kept = new Set(received.filter(({ client }) => troubled.has(client)).map(({ type }) => type));
  const hidden = new Set([...published, ...received].map(({ type }) => type).filter((type) => isInner(type) && !kept.has(type)));
  const fold = (/** @type {Row[]} */ rows) => summed(rows.filter(({ type }) => !hidden.has(type)).map((row) => ({ ...row, client: boxOf(row.client) })));
  return { traffic: { published: fold(published), received: fold(received) }, hidden: hidden.size, boxOf };
}

/**
 * All flows of an app share the engine's types, so what enters an app can be tied only to the app, not to one effect.
 * @param {Link[]} links
 * @param {Status} status
 */
export function foldCauses(links, status) {
  const [boxOf, isInner] = [boxes(status), inner(status, links.map(({ cause, client }) => ({ client, type: cause })))];
  const fold = (/** @type {string} */ type) => (isInner(type) ? APP_LEAD + type.split(".")[1] : type);
  const folded = links.map((link) => ({ ...link, cause: fold(link.cause), client: boxOf(link.client), type: fold(link.type) }));
  return summed(folded.filter(({ cause, type }) => cause !== type || !type.startsWith(APP_LEAD)));
}
