// @ts-check
// Adding, renaming, converting and removing the steps of a draft. Each function changes the flow that it is given.

import { allEdges, edgesFrom, freeName, isList, lead, listOf, newEdge, openEdges } from "./edges.js";
import { put, table, tableAt, withKey } from "./json.js";
import { END, kindOf, kindsIn, membersOf, stepOf, stepsOf } from "./kinds.js";

/**
 * @typedef {import("./json.js").Table} Table
 * @typedef {import("./edges.js").Edge} Edge
 * @typedef {{kind?: string, run?: string}} Template
 */

/** @type {(flow: Table, template: Template) => string} */
function create(flow, { kind = kindsIn(flow)[0], run }) {
  const steps = tableAt(flow, "steps");
  const wish = run?.split("@")[0].replaceAll(".", "_").slice(0, 44) ?? kind;
  const name = freeName(wish, [END, ...Object.keys(steps)]);
  steps[name] = table(Object.entries(run ? { kind, run } : { kind }));
  return name;
}

/**
 * Adds a step, on an edge if one is given, and returns its name. The first step of a flow becomes its start.
 * @param {Table} flow
 * @param {Template} template
 * @param {Edge} [edge]
 */
export function addStep(flow, template, edge = openEdges(flow, null)[0]) {
  const name = create(flow, template);
  const last = template.kind === "fork" ? (flow.steps[name].join = create(flow, { kind: "join" })) : name;
  const isNewBranch = edge?.member === "branches" && edge.to === null;
  const onward = (isNewBranch ? listOf(stepOf(flow, edge.from ?? "").join)[0] : edge?.to) ?? END;
  if (edge) lead(flow, edge, name);
  if (template.kind === "wait") lead(flow, newEdge(flow, name, "signals"), onward);
  else if (onward !== END) lead(flow, newEdge(flow, last, "next"), onward);
  return name;
}

/**
 * The edge on which a step goes that is added after this one.
 * @param {Table} flow
 * @param {string | null} from
 * @returns {Edge}
 */
export const edgeAfter = (flow, from) =>
  openEdges(flow, from).find(({ member }) => member !== "next") ??
  edgesFrom(flow, from).find(({ member }) => member !== "on_failure") ??
  newEdge(flow, from, "next");

/** @type {(flow: Table, from: string, to: string) => void} */
export function renameStep(flow, from, to) {
  if (from === to) return;
  if (!to) throw new Error("It needs a name.");
  if (to === END || to in flow.steps) throw new Error(to === END ? "That name stands for the end of a path." : "Another step has that name.");
  for (const edge of allEdges(flow)) if (edge.to === from && from !== END) lead(flow, edge, to);
  flow.steps = withKey(flow.steps, from, to);
}

/**
 * What led to the step then leads to the one that followed it.
 * @param {Table} flow
 * @param {string} name
 */
export function removeStep(flow, name) {
  const own = edgesFrom(flow, name).filter(({ to, member }) => to !== name && member !== "on_failure");
  const onward = own.find(({ to }) => to !== END)?.to ?? null;
  const isBareFork = own.length === 1 && own[0].member === "join" && kindOf(flow, own[0].to ?? "") === "join";
  delete flow.steps[name];
  for (const edge of allEdges(flow).filter(({ to }) => to === name && name !== END)) {
    const isEmptyBranch = edge.member === "branches" && stepOf(flow, edge.from ?? "").join === onward;
    const to = edge.member === "join" || isEmptyBranch || onward === edge.from ? null : onward;
    lead(flow, edge, to ?? (edge.name === undefined ? null : END));
    if (to !== null && edge.member !== "branches" && isList(flow, edge)) {
      for (const other of own.filter(({ member }) => member === "next")) lead(flow, { ...edge, to: null }, other.to);
    }
  }
  if (isBareFork && onward !== null && onward in stepsOf(flow)) removeStep(flow, onward);
}

/**
 * The step keeps the members and edges that its new kind has too.
 * @param {Table} flow
 * @param {string} name
 * @param {string} kind
 */
export function changeKind(flow, name, kind) {
  const kept = membersOf(kind);
  const edges = edgesFrom(flow, name).filter(({ member }) => kept.includes(member));
  for (const edge of edges) lead(flow, edge, null);
  flow.steps[name] = table([...Object.entries(stepOf(flow, name)).filter(([member]) => kept.includes(member)), ["kind", kind]]);
  for (const edge of edges) lead(flow, { ...edge, to: null }, edge.to);
}

/**
 * Tasks become components, or the reverse. The router then marks what the new mode does not have.
 * @param {Table} flow
 * @param {string} mode
 */
export function changeMode(flow, mode) {
  const [kind] = kindsIn(table([["mode", mode]]));
  for (const name of Object.keys(stepsOf(flow))) if (["task", "component"].includes(kindOf(flow, name))) changeKind(flow, name, kind);
  flow.mode = mode;
}

/** @type {(flow: Table, name: string, resource: string, isUsed: boolean) => void} */
export function useResource(flow, name, resource, isUsed) {
  const step = tableAt(flow.steps, name);
  const uses = isUsed ? listOf([...listOf(step.uses), resource]) : listOf(step.uses).filter((each) => each !== resource);
  put(step, "uses", uses.length ? uses : undefined);
}
