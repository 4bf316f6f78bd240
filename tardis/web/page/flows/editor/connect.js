// @ts-check
// Making an edge from one step to another, and asking which kind it is where that is not plain.

import { ask, closeDialog } from "../../dialog.js";
import { h } from "../../dom.js";
import { name as named } from "../../parts.js";
import { edgesFrom, isList, isNamed, lead, newEdge } from "./edges.js";
import { focusCanvas, focusForm } from "./focus.js";
import { about, END, kindOf, stepOf } from "./kinds.js";

/**
 * @typedef {import("./editor.js").Editor} Editor
 * @typedef {import("./edges.js").Edge} Edge
 * @typedef {import("./json.js").Table} Table
 */

/** @type {Record<string, string>} When a run takes an edge. */
export const WHEN = {
  next: "When it finishes",
  outcomes: "On an outcome",
  on_failure: "On failure",
  signals: "On a signal",
  on_timeout: "On timeout",
  branches: "As a branch",
  join: "As its join",
  start: "As its first step",
};

/** @type {(flow: Table, edge: Edge) => string | undefined} The step to which that edge leads now, if making it would replace one. */
export function replaced(flow, edge) {
  if (isNamed(edge.member) || isList(flow, edge)) return undefined;
  return edgesFrom(flow, edge.from).find(({ member, to }) => member === edge.member && to !== END)?.to ?? undefined;
}

/** @type {(flow: Table, from: string | null, to: string) => Edge[]} */
function candidates(flow, from, to) {
  if (from === null) return to === END ? [] : [newEdge(flow, from, "start")];
  const kind = kindOf(flow, from);
  if (kind === "fork") return to === END ? [] : [newEdge(flow, from, kindOf(flow, to) === "join" ? "join" : "branches")];
  const fresh = about(kind).ways.filter((member) => to !== END || member !== "start").map((member) => newEdge(flow, from, member));
  // One outcome of a component can feed several others.
  const outcomes = new Set(kind === "component" ? edgesFrom(flow, from).flatMap(({ name }) => name ?? []) : []);
  return [...fresh, ...[...outcomes].map((name) => ({ from, member: "outcomes", name, to: null }))];
}

/** @type {(editor: Editor, edge: Edge, to: string) => void} Makes the edge, and goes to the field that it still needs. */
function make(editor, edge, to) {
  const isNew = !edgesFrom(editor.flow, edge.from).some(({ name }) => name === edge.name);
  const made = editor.edit((flow) => lead(flow, edge, to));
  editor.select(edge.member === "join" ? { step: edge.from ?? undefined } : { edge: made });
  if (edge.name !== undefined && isNew) focusForm("[data-names] input");
  else if (edge.member === "on_timeout" && !stepOf(editor.flow, edge.from ?? "").timeout) focusForm('[data-member="timeout"] input');
  else focusCanvas();
}

/** @type {(editor: Editor, from: string | null, to: string) => void} */
export function connect(editor, from, to) {
  const { flow } = editor;
  const edges = candidates(flow, from, to);
  editor.select(editor.selected);
  if (!edges.length) return;
  const isPlain = edges[0].member === "next" && !edgesFrom(flow, from).length && from !== to && to !== END;
  if (edges.length === 1 || isPlain) return make(editor, edges[0], to);

  const choice = (/** @type {Edge} */ edge) => {
    const onclick = () => {
      closeDialog();
      make(editor, edge, to);
    };
    const isKnown = edge.name !== undefined && edgesFrom(flow, from).some(({ name }) => name === edge.name);
    const other = replaced(flow, edge);
    return h("button.button", { type: "button", onclick }, isKnown ? `On the outcome ${edge.name}` : WHEN[edge.member], other && h("small.clip", `in place of ${other}`));
  };
  ask("When is this edge taken?", { text: ["From ", named(from), " to ", named(to), ".", h("span.choices", edges.map(choice))] });
}

/** @type {(editor: Editor, from: string | null) => void} For keys and fingers: the next box that is chosen becomes the target. */
export function beginConnecting(editor, from) {
  editor.connecting = { from };
  focusCanvas(from === null ? ".canvas .start" : `.canvas [data-step="${CSS.escape(from)}"]`);
}
