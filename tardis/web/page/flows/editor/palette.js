// @ts-check
// What can be put into a flow: the workers' functions and resources, the kinds of step, and the built-in steps.

import { ask, closeDialog } from "../../dialog.js";
import { h } from "../../dom.js";
import { redraw } from "../../frames.js";
import { icon } from "../../icons.js";
import { card } from "../../parts.js";
import { keep } from "../../resources.js";
import { toast } from "../../toast.js";
import { SYMBOLS } from "../graph.js";
import { edgeAt } from "./diagram.js";
import { beginDrag } from "./drag.js";
import { focusCanvas, focusForm } from "./focus.js";
import { tableAt } from "./json.js";
import { isStream, KINDS, kindOf, kindsIn, membersOf, stepOf } from "./kinds.js";
import { addStep, edgeAfter, useResource } from "./steps.js";
import { symbol } from "./symbols.js";

/**
 * @typedef {import("./editor.js").Editor} Editor
 * @typedef {import("./edges.js").Edge} Edge
 * @typedef {{label: string, doc: string | null, undo?: string | null, kind?: string, run?: string, resource?: string}} Item
 */

/** @type {(editor: Editor) => [string, Item[]][]} */
function groups({ flow, offered }) {
  /** @type {(builtin: boolean) => Item[]} */
  const functions = (builtin) => offered.functions.filter((each) => each.builtin === builtin).map(({ name, doc, undo }) => ({ label: name, doc, undo, run: name }));
  const kinds = isStream(flow) ? [] : kindsIn(flow).slice(1);
  return [
    ["Control", kinds.map((kind) => ({ label: KINDS[kind].label, doc: KINDS[kind].doc, kind }))],
    ["Functions", functions(false)],
    ["Built-in steps", functions(true)],
    ["Resources", offered.resources.map(({ name, doc }) => ({ label: name, doc, resource: name }))],
  ];
}

/** @type {(editor: Editor, item: Item, edge?: Edge) => void} */
function add(editor, { kind, run }, edge) {
  editor.select({ step: editor.edit((flow) => addStep(flow, { kind, run }, edge)) });
  if (kind === "wait") focusForm("[data-names] input");
  else focusCanvas();
}

/** @type {(editor: Editor, resource: string, step?: string) => void} */
function use(editor, resource, step) {
  if (step === undefined || !membersOf(kindOf(editor.flow, step)).includes("uses")) return toast("A resource goes to a step that calls a function. Select one first.", "bad");
  editor.edit((flow) => useResource(flow, step, resource, true));
  editor.select({ step });
}

/** @type {(editor: Editor) => Edge | undefined} Where a step goes that is chosen and not dragged. */
export const edgeForNext = ({ edge, step, flow }) => edge ?? (step === undefined ? undefined : edgeAfter(flow, step));

/** @type {(editor: Editor, item: Item) => import("./drag.js").Drag} */
function dragOf(editor, item) {
  const { label, run, resource } = item;
  if (resource) return { carries: "resource", label, targets: ".canvas [data-step]", drop: ({ step }) => use(editor, resource, step) };
  /** @type {(target: DOMStringMap) => void} */
  const drop = ({ edge, step, before, member }) => {
    const lacksFunction = step !== undefined && membersOf(kindOf(editor.flow, step)).includes("run") && !stepOf(editor.flow, step).run;
    if (run && (member || lacksFunction)) editor.edit((flow) => (tableAt(flow.steps, step ?? editor.step ?? "")[member ?? "run"] = run));
    else add(editor, item, step === undefined ? edgeAt(editor.flow, edge ?? before) : edgeAfter(editor.flow, step));
  };
  const targets = `.canvas, .canvas :is([data-edge], [data-step], [data-before])${run ? ", .takes-function" : ""}`;
  return { carries: run ? "function" : "step", label, targets, drop };
}

/** @type {(all: [string, Item[]][], state: {filter: string, isDialog?: boolean}, propsOf: (item: Item) => object) => unknown} */
function list(all, state, propsOf) {
  const wanted = state.filter.trim().toLowerCase();
  const fits = (/** @type {Item} */ { label, doc }) => `${label} ${doc ?? ""}`.toLowerCase().includes(wanted);
  const rank = (/** @type {Item} */ { label }) => Number(!label.toLowerCase().startsWith(wanted));
  const shown = all.map(([title, items]) => ({ title, items: items.filter(fits) })).filter(({ items }) => items.length);
  const row = (/** @type {Item} */ item) =>
    h(
      "button.item",
      { key: item.label, type: "button", "data-item": item.label, title: item.doc, ...propsOf(item) },
      item.resource ? symbol("resource") : icon(SYMBOLS[/** @type {"task"} */ (item.kind ?? "task")]),
      h("strong.name", item.label),
      item.doc && h("small.doc", item.doc.split(/\n\s*\n/)[0]),
      item.undo && h("small.faint", `Undone by ${item.undo}`),
    );
  const oninput = (/** @type {{target: HTMLInputElement}} */ { target }) => {
    state.filter = target.value;
    redraw();
  };
  // Enter takes the best match for what is typed now, which may not be drawn yet.
  const onkeydown = (/** @type {KeyboardEvent} */ event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    if (state.filter.trim().toLowerCase() !== wanted) return void requestAnimationFrame(() => event.target?.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter" })));
    const [best] = shown.flatMap(({ items }) => items).sort((a, b) => rank(a) - rank(b));
    if (best && wanted) /** @type {{onclick: () => void}} */ (propsOf(best)).onclick();
  };
  const label = "Find a step";
  return [
    h("div.quick", icon("search"), h("input", { type: "search", placeholder: label, "aria-label": label, autocomplete: "off", value: state.filter, oninput, onkeydown })),
    h(
      "div.items",
      // A dialog would begin in the search field, and a phone's keyboard would then cover the list.
      { tabindex: -1, autofocus: state.isDialog && matchMedia("(pointer: coarse)").matches },
      shown.map(({ title, items }) => h("div", { key: title, role: "group", "aria-label": title }, h("h3", title), items.map(row))),
      !shown.length && h("small", "Nothing has that in its name or its description."),
    ),
  ];
}

/** @type {(editor: Editor) => unknown} */
export function palette(editor) {
  const propsOf = (/** @type {Item} */ item) => ({
    onclick: () => (item.resource ? use(editor, item.resource, editor.step) : add(editor, item, edgeForNext(editor))),
    onpointerdown: (/** @type {PointerEvent} */ event) => beginDrag(event, dragOf(editor, item)),
  });
  const where = editor.edge ? "on the edge" : editor.step !== undefined && `after ${editor.step}`;
  const hint = h("small.clip", where ? `Drag, or click to add ${where}.` : "Drag a step onto the canvas.");
  return card("Palette", { kind: "palette", aside: hint }, list(groups(editor), keep("palette", { filter: "" }), propsOf));
}

/** @type {(editor: Editor, edge?: Edge) => void} The palette as a dialog, for a step on this edge. */
export function pickStep(editor, edge) {
  const state = { filter: "", isDialog: true };
  const propsOf = (/** @type {Item} */ item) => ({
    onclick() {
      closeDialog();
      add(editor, item, edge);
    },
  });
  ask("Add a step", {
    get text() {
      return h("span.picker", { "aria-live": "off" }, list(groups(editor).filter(([title]) => title !== "Resources"), state, propsOf));
    },
  });
}
