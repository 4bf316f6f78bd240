// @ts-check
// Reading and changing the edges of a draft, however broken it is.

import { asText, isTable, put, tableAt, withKey } from "./json.js";
import { about, END, kindOf, stepOf, stepsOf } from "./kinds.js";

/**
 * @typedef {import("./json.js").Table} Table
 * @typedef {object} Edge
 * @property {string | null} from A step, or null for the flow's own `start`.
 * @property {string} member
 * @property {string} [name] Its signal or outcome.
 * @property {string | null} to Null if the edge is yet to be made.
 */

/** @type {(member: string) => boolean} */
export const isNamed = (member) => member === "signals" || member === "outcomes";

/** @type {(flow: Table, edge: Pick<Edge, "from" | "member">) => boolean} Whether it may have several targets. */
export const isList = (flow, { from, member }) => member === "branches" || (from !== null && kindOf(flow, from) === "component");

/** @type {(edge: Edge) => string} */
export const keyOf = ({ from, member, name, to }) => JSON.stringify([from, member, name, to]);

/** @type {(value: unknown) => string[]} */
export const listOf = (value) => [...new Set([value ?? []].flat().map(asText))];

/**
 * @param {Table} flow
 * @param {string | null} from
 * @returns {Edge[]}
 */
export function edgesFrom(flow, from) {
  if (from === null) return listOf(flow.start).map((to) => ({ from, member: "start", to }));
  const step = stepOf(flow, from);
  return about(kindOf(flow, from)).ways.flatMap((member) => {
    if (!isNamed(member)) return listOf(step[member]).map((to) => ({ from, member, to }));
    const named = Object.entries(isTable(step[member]) ? step[member] : {});
    return named.flatMap(([name, value]) => (listOf(value).length ? listOf(value) : [END]).map((to) => ({ from, member, name, to })));
  });
}

/** @type {(flow: Table) => Edge[]} */
export const allEdges = (flow) => [null, ...Object.keys(stepsOf(flow))].flatMap((from) => edgesFrom(flow, from));

/**
 * The edges that a step lacks and the drawing offers: the end of a path, a first step, or one more branch.
 * @param {Table} flow
 * @param {string | null} from
 * @returns {Edge[]}
 */
export function openEdges(flow, from) {
  const members = edgesFrom(flow, from).map(({ member }) => member);
  /** @type {(member: string, ...others: string[]) => Edge[]} */
  const unless = (member, ...others) => ([member, ...others].some((each) => members.includes(each)) ? [] : [{ from, member, to: null }]);
  if (from === null) return unless("start");
  const kind = kindOf(flow, from);
  if (kind === "fork") return [{ from, member: "branches", to: null }];
  if (kind === "wait") return unless("on_timeout", "signals");
  if (kind === "transaction") return [...unless("start"), ...unless("next")];
  return stepOf(flow, from).run === "fail@1" ? [] : unless("next", "outcomes");
}

/**
 * Makes an edge, leads it elsewhere, or with null removes it.
 * @param {Table} flow
 * @param {Edge} edge
 * @param {string | null} to
 * @returns {Edge}
 */
export function lead(flow, edge, to) {
  const owner = edge.from === null ? flow : tableAt(flow.steps, edge.from);
  const [holder, key] = edge.name === undefined ? [owner, edge.member] : [tableAt(owner, edge.member), edge.name];
  if (isList(flow, edge)) {
    const before = listOf(holder[key]);
    const after = edge.to !== null && before.includes(edge.to) ? before.map((each) => (each === edge.to ? to : each)) : [...before, to];
    const targets = [...new Set(after)].filter((each) => each !== null);
    put(holder, key, targets.length ? targets : undefined);
  } else {
    put(holder, key, to ?? undefined);
  }
  if (holder !== owner && !Object.keys(holder).length) delete owner[edge.member];
  return { ...edge, to };
}

/**
 * `wish`, with a number after it if that is taken.
 * @param {string} wish
 * @param {string[]} taken
 */
export function freeName(wish, taken) {
  let name = wish;
  for (let number = 2; taken.includes(name); number++) name = `${wish}_${number}`;
  return name;
}

/**
 * An edge that is yet to be made. A signal or an outcome gets a name for the user to replace.
 * @param {Table} flow
 * @param {string | null} from
 * @param {string} member
 * @returns {Edge}
 */
export function newEdge(flow, from, member) {
  if (!isNamed(member)) return { from, member, to: null };
  const taken = edgesFrom(flow, from).map(({ name }) => name ?? "");
  return { from, member, name: freeName(member === "signals" ? `${asText(flow.name)}.signal` : "outcome", taken), to: null };
}

/**
 * @param {Table} flow
 * @param {Edge} edge
 * @param {string} name
 * @returns {Edge}
 */
export function renameEdge(flow, edge, name) {
  const step = stepOf(flow, edge.from ?? "");
  if (!name) throw new Error("It needs a name.");
  if (name !== edge.name && name in step[edge.member]) throw new Error("Another edge of this step has that name.");
  step[edge.member] = withKey(step[edge.member], edge.name ?? "", name);
  return { ...edge, name };
}
