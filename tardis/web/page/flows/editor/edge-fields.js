// @ts-check
// The part of a step's form that lists its edges, and the fields that an edge's own form shares with it.

import { h } from "../../dom.js";
import { button } from "../../parts.js";
import { edgesFrom, isList, isNamed, lead, newEdge, renameEdge } from "./edges.js";
import { choiceField, textField } from "./fields.js";
import { focusForm } from "./focus.js";
import { END, kindOf, stepsOf } from "./kinds.js";
import { iconButton, symbol } from "./symbols.js";

/**
 * @typedef {import("./editor.js").Editor} Editor
 * @typedef {import("./edges.js").Edge} Edge
 * @typedef {import("./fields.js").Field} Field
 */

/** @type {Record<string, [string, string]>} The label of each member, and what it means to have no such edge or to add one. */
const WORDS = {
  next: ["Next", "Nothing: the path ends"],
  on_failure: ["On failure", "Fail, and undo"],
  on_timeout: ["On timeout", "Fail, or end if it has no signals"],
  start: ["First step", "None"],
  join: ["Join", "None: each branch ends by itself"],
  branches: ["Branches", "Add a branch…"],
  signals: ["Signals", "Add a signal"],
  outcomes: ["Outcomes", "Add an outcome"],
};

/** @type {(editor: Editor, field: Field, edge: Edge, none?: string) => unknown} With `none`, the edge can be absent. */
export function targetField(editor, field, edge, none) {
  const { flow } = editor;
  const steps = Object.keys(stepsOf(flow)).filter((name) => edge.member !== "join" || kindOf(flow, name) === "join");
  const mayEnd = !["start", "join", "branches", "next"].includes(edge.member) || edge.to === END;
  const options = [...(none ? [["", none]] : []), ...steps.map((name) => [name]), ...(mayEnd ? [[END, "End"]] : [])];
  return choiceField(field, edge.to ?? "", options, (to) => {
    const isSelected = Boolean(editor.edge);
    const led = editor.edit((flow) => lead(flow, edge, to || null));
    if (isSelected) editor.selected = { edge: led };
  });
}

/** @type {(editor: Editor, field: Field, edge: Edge) => unknown} */
export function nameField(editor, field, edge) {
  const isSelected = Boolean(editor.edge);
  const input = textField(editor, field, edge.name, (flow, name = "") => {
    const renamed = renameEdge(flow, edge, name);
    return isSelected ? { edge: renamed } : undefined;
  });
  return h("div", { "data-names": true }, input);
}

/** @type {(editor: Editor, from: string | null, member: string) => unknown} */
export function edgeFields(editor, from, member) {
  const [label, none] = WORDS[member];
  const edges = edgesFrom(editor.flow, from).filter((edge) => edge.member === member);
  const fresh = newEdge(editor.flow, from, member);
  if (!isNamed(member) && !isList(editor.flow, fresh)) return targetField(editor, { label, member }, edges[0] ?? fresh, none);

  const one = { signals: "Signal", outcomes: "Outcome", branches: "Branch" }[member] ?? label;
  /** @type {(edge: Edge, index: number) => unknown} */
  const row = (edge, index) =>
    h(
      "div.row",
      { key: index, class: isNamed(member) && "named" },
      isNamed(member) && nameField(editor, { label: `${one} ${index + 1}`, isBare: true }, edge),
      targetField(editor, { label: `${one} ${index + 1} leads to`, isBare: true }, edge),
      iconButton(`Remove ${one.toLowerCase()} ${index + 1}`, symbol("close"), () => editor.edit((flow) => lead(flow, edge, null))),
    );
  const addNamed = () => {
    editor.edit((flow) => lead(flow, fresh, END));
    focusForm(`[data-member="${member}"] [data-names] input`);
  };
  const more = member === "next" ? "Add a next step…" : none;
  const adder = isNamed(member) ? button([symbol("plus"), none], addNamed, "small plain") : targetField(editor, { label: more, isBare: true }, fresh, more);
  return h("fieldset", { key: member, "data-member": member }, h("legend", label), edges.map(row), adder);
}
