// @ts-check
// A draft as placed boxes and arrows. Unlike a deployed flow it may be wrong in any way, and each edge has an arrow of its own.

import { shorten, widthOf } from "../graph.js";
import { layOut } from "../layout.js";
import { edgesFrom, keyOf, listOf, openEdges } from "./edges.js";
import { asText } from "./json.js";
import { END, kindOf, stepOf, stepsOf } from "./kinds.js";
import { DURATION } from "./values.js";

/**
 * @typedef {import("./json.js").Table} Table
 * @typedef {import("./edges.js").Edge} Edge
 * @typedef {{id: string, role: "start" | "step" | "closing" | "missing" | "end", step?: string, title: string, note?: string, kind?: string, leads?: string[]}} Box
 * @typedef {{from: string, to: string, edge?: Edge, label?: string}} Arrow One without an edge only holds a box in place.
 * @typedef {{x: number, y: number, width: number, height: number}} Place
 * @typedef {Arrow & Place & {edge: Edge, label: string, path: string, tip: string}} PlacedArrow
 * @typedef {{top: number, width: number, height: number, boxes: (Box & Place)[], arrows: PlacedArrow[]}} Diagram
 */

/** The width and height of the button that adds a step on an edge. */
export const PLUS = 22;
const MARGIN = 24;

/** @type {(flow: Table, name: string) => string} */
function noteOf(flow, name) {
  const [step, kind] = [stepOf(flow, name), kindOf(flow, name)];
  const run = asText(step.run) || "no function";
  if (kind === "map") return `${run} over ${asText(step.over) || "?"}`;
  if (kind === "wait") return !step.signals ? "waits" : step.timeout && !step.on_timeout ? `fails after ${DURATION.show(step.timeout)}` : "waits for a signal";
  if (kind === "fork") return `${listOf(step.branches).length} in parallel`;
  if (kind === "join") return `joins ${step.need ? `the first ${asText(step.need)}` : "all"}`;
  if (kind === "component") return step.key ? `${run} by ${asText(step.key)}` : run;
  return kind !== "task" ? kind : step.undo ? `${run} · undo ${asText(step.undo)}` : run;
}

/** @type {(flow: Table, edge: Edge) => string} */
export function labelOf(flow, { from, member, name, to }) {
  if (member === "on_timeout") return `after ${DURATION.show(stepOf(flow, from ?? "").timeout) || "a timeout"}`;
  return name ?? (member === "on_failure" ? "on failure" : member === "branches" && to === null ? "new branch" : "");
}

/** @type {(flow: Table) => {boxes: Box[], arrows: Arrow[]}} */
function connect(flow) {
  const steps = stepsOf(flow);
  /** @type {Map<string, Box>} */
  const boxes = new Map();
  /** @type {Arrow[]} */
  const arrows = [];
  /** @type {(role: Box["role"], of: string | null, rest: Omit<Box, "id" | "role">) => string} */
  const add = (role, of, rest) => {
    const id = JSON.stringify([role, of]);
    boxes.set(id, { id, role, ...rest });
    return id;
  };

  /** @type {(from: string, edge: Edge, closing?: string) => void} `closing` ends the transaction in which the edge lies. */
  const follow = (from, edge, closing) => {
    const arrow = { from, to: "", edge, label: labelOf(flow, edge) };
    arrows.push(arrow);
    const to = edge.to ?? (edge.member === "branches" ? listOf(stepOf(flow, edge.from ?? "").join)[0] : null) ?? END;
    if (to === END) arrow.to = closing ?? add("end", edge.from, { title: "End" });
    else arrow.to = to in steps ? visit(to, closing) : add("missing", to, { title: `no step ${to}` });
  };

  /** @type {(step: string, closing?: string) => string} */
  const visit = (step, closing) => {
    if (boxes.has(JSON.stringify(["step", step]))) return JSON.stringify(["step", step]);
    const [kind, edges] = [kindOf(flow, step), edgesFrom(flow, step)];
    const leads = edges.map((edge) => `${labelOf(flow, edge) || "then"}: ${edge.to}`);
    const id = add("step", step, { step, title: step, note: noteOf(flow, step), kind, leads });
    const own = kind === "transaction" ? add("closing", step, { step, title: `end of ${step}` }) : undefined;
    for (const edge of [...edges, ...openEdges(flow, step)]) {
      if (edge.member === "start") follow(id, edge, own);
      else if (edge.member !== "join") follow(own ?? id, edge, closing);
    }
    if (own && !arrows.some(({ to }) => to === own)) arrows.push({ from: id, to: own });
    return id;
  };

  const start = add("start", null, { title: asText(flow.on) || "start" });
  for (const edge of [...edgesFrom(flow, null), ...openEdges(flow, null)]) follow(start, edge);

  // Steps that the start does not reach stand beside it, below a root that is not drawn.
  const targets = new Set(Object.keys(steps).flatMap((step) => edgesFrom(flow, step).map(({ to }) => to)));
  const roots = [start];
  for (const step of Object.keys(steps).sort((a, b) => Number(targets.has(a)) - Number(targets.has(b)))) {
    if (!boxes.has(JSON.stringify(["step", step]))) roots.push(visit(step));
  }
  return { boxes: [...boxes.values()], arrows: [...roots.map((to) => ({ from: "root", to })), ...arrows] };
}

/** @type {(box: Box) => Box & {width: number, height: number}} */
function sized(box) {
  if (box.role === "end") return { ...box, width: 18, height: 18 };
  const title = shorten(box.title);
  if (box.role !== "step") return { ...box, title, width: widthOf(title, "note") + 36, height: 28 };
  const note = shorten(box.note ?? "", 36);
  return { ...box, title, note, width: Math.max(136, widthOf(title, "title") + 58, widthOf(note, "note") + 58), height: 46 };
}

/** @type {(arrow: Arrow) => object} */
const tagged = (arrow) => (arrow.edge ? { ...arrow, width: PLUS + (arrow.label ? widthOf(shorten(arrow.label), "note") + 14 : 0), height: PLUS } : arrow);

/** @type {(shape: ReturnType<typeof connect>) => Diagram} */
function place({ boxes, arrows }) {
  const { width, height, nodes, edges } = layOut([{ id: "root", width: 0, height: 0 }, ...boxes.map(sized)], arrows.map(tagged));
  const top = nodes[1].y - 23 - MARGIN;
  return { top, width, height: height - top, boxes: nodes.slice(1), arrows: edges.filter((/** @type {Arrow} */ { edge }) => edge) };
}

/** @type {{flow: Table, text: string, diagram: Diagram} | undefined} */
let last;

/** @type {(flow: Table) => Diagram} It is the same object for as long as edits change nothing that is drawn. */
export function diagramOf(flow) {
  if (last?.flow === flow) return last.diagram;
  const shape = connect(flow);
  const text = JSON.stringify(shape);
  last = { flow, text, diagram: last?.text === text ? last.diagram : place(shape) };
  return last.diagram;
}

/** @type {(flow: Table, key?: string) => Edge | undefined} The edge of the arrow that has this key. */
export const edgeAt = (flow, key) => diagramOf(flow).arrows.find(({ edge }) => keyOf(edge) === key)?.edge;
