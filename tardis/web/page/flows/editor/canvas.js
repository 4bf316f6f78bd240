// @ts-check
// Draws the draft, with a control for each step and each edge.

import { h } from "../../dom.js";
import { some } from "../../format.js";
import { icon } from "../../icons.js";
import { empty } from "../../parts.js";
import { keep } from "../../resources.js";
import { shorten, SYMBOLS } from "../graph.js";
import { beginConnecting, connect } from "./connect.js";
import { diagramOf, PLUS } from "./diagram.js";
import { beginDrag } from "./drag.js";
import { keyOf, lead } from "./edges.js";
import { focusForm, revealSelected } from "./focus.js";
import { END, KINDS, stepsOf } from "./kinds.js";
import { pickStep } from "./palette.js";
import { symbol } from "./symbols.js";

/**
 * @typedef {import("./editor.js").Editor} Editor
 * @typedef {import("./edges.js").Edge} Edge
 * @typedef {import("./diagram.js").PlacedArrow} Arrow
 * @typedef {import("./diagram.js").Box & import("./diagram.js").Place} Box
 */

/** A wide drawing shrinks to this, and then scrolls. */
const SMALLEST = 0.8;
/** An uploaded file may have any number, and the layout would hang the tab. */
const MOST_STEPS = 1000;
const TARGETS = ".canvas :is([data-step], .end)";

/** @type {(...names: unknown[]) => string} */
const classes = (...names) => names.filter(Boolean).join(" ");

/** @type {(label: string, onclick: (event: MouseEvent) => void) => object} */
const control = (label, onclick) => ({ role: "button", tabindex: 0, "aria-label": label, onclick });

/** @type {(editor: Editor, selection: import("./editor.js").Selection, click: MouseEvent) => void} A key goes on to the form. */
function choose(editor, selection, click) {
  editor.select(selection);
  if (click.detail) revealSelected();
  else focusForm();
}

/** @type {(editor: Editor) => unknown} */
export function canvas(editor) {
  const count = Object.keys(stepsOf(editor.flow)).length;
  if (count > MOST_STEPS) return empty("Too many steps to draw", `It has ${some(count, "step")}.`);
  const diagram = diagramOf(editor.flow);
  const selected = editor.edge && keyOf(editor.edge);
  // The page skips what it has drawn before, so a long flow costs little while it stays as it is.
  const marks = JSON.stringify([selected, editor.step, editor.connecting, editor.problems]);
  const kept = keep("canvas", {});
  if (kept.editor !== editor || kept.diagram !== diagram || kept.marks !== marks) Object.assign(kept, { editor, diagram, marks, drawn: drawing(editor, diagram, selected) });
  return kept.drawn;
}

/** @type {(editor: Editor, diagram: import("./diagram.js").Diagram, selected?: string) => unknown} */
function drawing(editor, { top, width, height, boxes, arrows }, selected) {
  // Tab follows the order in the page, so that is from top to bottom.
  const controls = [...boxes.map((each) => ({ ...each, drawn: box(editor, each, arrows) })), ...arrows.map((each) => ({ ...each, drawn: tag(editor, each, selected) }))];
  const onclick = (/** @type {{target: Element}} */ { target }) => target.matches(".canvas, svg.drawing") && editor.select({});
  return h(
    "div.graph.canvas",
    { role: "group", "aria-label": "Canvas", class: editor.connecting && "connecting", onclick },
    h("svg", { width: Math.round(width * SMALLEST), height: 0, "aria-hidden": "true" }),
    h(
      "svg.drawing",
      { width, height, viewBox: `0 ${top} ${width} ${height}` },
      h("g", arrows.map((each) => arrow(editor, each, selected))),
      controls.sort((a, b) => a.y - b.y || a.x - b.x).map(({ drawn }) => drawn),
    ),
    !boxes.some(({ role }) => role === "step") && empty("Add the first step", "Choose the plus, or drag a step here from the palette. Then drag from one step to another to connect them."),
  );
}

/** @type {(edge: Edge, selected?: string) => {key: string, "data-edge": string, class: string}} */
function edgeProps(edge, selected) {
  const key = keyOf(edge);
  const isOffer = edge.to === null && ["branches", "start"].includes(edge.member);
  return { key, "data-edge": key, class: classes(edge.member === "on_timeout" && "timeout", edge.member === "on_failure" && "failure", isOffer && "offer", key === selected && "info lit") };
}

/** @type {(editor: Editor, edge: Edge, click: MouseEvent) => void} An edge that is yet to be made has no form, so its step's is shown. */
const chooseEdge = (editor, edge, click) => choose(editor, edge.to === null ? { step: edge.from ?? undefined } : { edge }, click);

/** @type {(editor: Editor, arrow: Arrow, selected?: string) => unknown} */
function arrow(editor, { edge, path, tip }, selected) {
  const onclick = (/** @type {MouseEvent} */ click) => chooseEdge(editor, edge, click);
  return h("g.arrow", { ...edgeProps(edge, selected), onclick }, h("path.reach", { d: path }), h("path", { d: path }), h("path.tip", { d: tip }));
}

/** @type {(editor: Editor, arrow: Arrow, selected?: string) => unknown} */
function tag(editor, { edge, label, x, y, width, height }, selected) {
  const props = edgeProps(edge, selected);
  const which = `from ${edge.from ?? "the start"}${label && `, ${label},`} to ${edge.to ?? "the end"}`;
  const current = props.key === selected && "true";
  /** @type {(target: DOMStringMap) => void} */
  const drop = ({ step = END }) => editor.select({ edge: editor.edit((flow) => lead(flow, edge, step)) });
  const onpointerdown = (/** @type {PointerEvent} */ event) => beginDrag(event, { carries: "edge", targets: TARGETS, drop });
  const adds = edge.member === "branches" && edge.to === null ? `Add a branch to ${edge.from}` : `Add a step ${which}`;
  return h(
    "g.tag",
    { ...props, transform: `translate(${x - width / 2} ${y - height / 2})`, onpointerdown },
    h("rect", { width, height, rx: height / 2 }),
    label &&
      h(
        "g.label",
        { ...control(`Edge ${which}`, (click) => (edge.member === "branches" ? pickStep(editor, edge) : chooseEdge(editor, edge, click))), "aria-current": current },
        h("title", label),
        h("rect.reach", { y: -6, width: width - PLUS, height: height + 12, rx: 8 }),
        h("text", { x: (width - PLUS) / 2 + 3, y: height / 2 }, shorten(label)),
      ),
    h(
      "g.plus",
      { ...control(adds, () => pickStep(editor, edge)), "aria-current": !label && current, transform: `translate(${width - PLUS} 0)` },
      h("title", "Add a step here"),
      h("rect.reach", { x: label ? 0 : -8, y: -6, width: PLUS + (label ? 8 : 16), height: height + 12, rx: 8 }),
      h("circle", { cx: PLUS / 2, cy: PLUS / 2, r: PLUS / 2 - 2 }),
      symbol("plus", { x: 5, y: 5, width: 12, height: 12 }),
    ),
  );
}

/** @type {(editor: Editor, box: Box, arrows: Arrow[]) => unknown} */
function box(editor, { id, role, step, title, note, kind = "", leads = [], x, y, width, height }, arrows) {
  const { connecting } = editor;
  const place = { key: id, transform: `translate(${x - width / 2} ${y - height / 2})` };
  const outline = h("rect.outline", { width, height, rx: role === "step" && kind !== "wait" ? 9 : height / 2 });
  const text = h("text", { x: width / 2, y: height / 2 }, title);
  const before = () => arrows.filter(({ to }) => to === id).map(({ edge }) => edge)[0];
  if (role === "missing") return h("g.stop.missing.bad.lit", { ...place, ...control(title, (click) => chooseEdge(editor, before(), click)) }, outline, text);
  if (role === "end") {
    const asTarget = connecting && control("End", () => connect(editor, connecting.from, END));
    const reach = h("rect.reach", { x: -14, y: -6, width: 46, height: 38, rx: 8 });
    return h("g.stop.end", { ...place, ...asTarget, "data-before": keyOf(before()) }, h("title", "End"), reach, outline, h("circle", { cx: 9, cy: 9, r: 4.5 }));
  }

  const from = step ?? null;
  const onclick = (/** @type {MouseEvent} */ click) => {
    if (connecting && role === "step") connect(editor, connecting.from, step ?? END);
    else if (/** @type {Element} */ (click.target).closest(".port")) beginConnecting(editor, from);
    else choose(editor, { step }, click);
  };
  const onpointerdown = (/** @type {PointerEvent} */ event) => beginDrag(event, { carries: "edge", targets: TARGETS, drop: ({ step = END }) => connect(editor, from, step) });
  if (role !== "step") return h("g.stop", { ...place, class: role, ...control(role === "start" ? `Start: ${title}` : title, onclick), onpointerdown }, outline, text);

  const problems = editor.problems.filter((problem) => problem.step === step).map(({ message }) => message);
  const told = [problems.length ? `${step}: ${some(problems.length, "mistake")}` : step, note, ...leads];
  return h(
    "g.stop",
    { ...place, ...control(told.join("; "), onclick), class: problems.length > 0 && "bad lit", "data-step": step, "aria-current": step === editor.step && "true", onpointerdown },
    h("title", [step, ...problems].join("\n")),
    outline,
    icon(Object.hasOwn(KINDS, kind) ? SYMBOLS[/** @type {"task"} */ (kind)] : "warning", { x: 13, y: 15, width: 16, height: 16 }),
    h("text.title", { x: 38, y: 16 }, title),
    h("text.note", { x: 38, y: 32 }, note),
    h("g.port", h("title", "Drag to another step to connect them"), h("circle", { cx: width, cy: height / 2, r: 8 }), symbol("connect", { x: width - 5, y: height / 2 - 5, width: 10, height: 10 })),
    problems.length > 0 && h("g.mark", h("rect", { x: width - 14, y: -10, width: 20, height: 19, rx: 9.5 }), h("text", { x: width - 4, y: 0 }, "!")),
  );
}
