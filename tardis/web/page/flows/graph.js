// Draws a flow. The view says what each box and arrow shows now; their places depend on the document alone.

import { h } from "../dom.js";
import { icon } from "../icons.js";
import { keep } from "../resources.js";
import { layOut } from "./layout.js";
import { duration, shapeOf } from "./shape.js";

/** A wide graph shrinks to this, and then scrolls. */
const SMALLEST = 0.78;
const LINE = 15;
const LABEL_LINES = 4;
export const SYMBOLS = { task: "bolt", component: "bolt", map: "layers", wait: "clock", fork: "fork", join: "join", transaction: "brackets" };
/** What the page's styles give to each kind of text. */
const FONTS = { title: "600 13px", note: "11px", mark: "600 11px" };

const ruler = document.createElement("canvas").getContext("2d");

export function widthOf(text, font) {
  ruler.font = `${FONTS[font]} ${getComputedStyle(document.body).fontFamily}`;
  return Math.ceil(ruler.measureText(text).width);
}

export const shorten = (text, most = 26) => (text.length > most ? `${text.slice(0, most / 2)}…${text.slice(1 - most / 2)}` : text);

function noteOf({ kind, run, over, need, signals, timeout, on_timeout, branches }) {
  if (kind === "map") return `${run} over ${over}`;
  if (kind === "wait") return !signals ? "waits" : timeout && !on_timeout ? `fails after ${duration(timeout)}` : "waits for a signal";
  if (kind === "fork") return `${branches.length} in parallel`;
  if (kind === "join") return `joins ${need ? `the first ${need}` : "all"}`;
  return run ?? kind;
}

function sized(node) {
  if (node.kind === "end") return { ...node, width: 18, height: 18 };
  const title = shorten(node.title);
  if (!node.step) return { ...node, text: title, width: widthOf(title, "note") + 28, height: 26 };
  const note = shorten(noteOf(node.step), 30);
  return { ...node, text: title, note, width: Math.max(128, Math.max(widthOf(title, "title"), widthOf(note, "note")) + 56), height: 46 };
}

/** `gauge` is the widest text that the view will add to a label. */
function labelled(edge, gauge) {
  const over = edge.labels.length - LABEL_LINES;
  const lines = (over > 0 ? [...edge.labels.slice(0, LABEL_LINES - 1), `${over + 1} more`] : edge.labels).map((label) => shorten(label));
  const all = gauge ? [...lines, gauge] : lines;
  return { ...edge, lines, ...(all.length && { width: Math.max(...all.map((line) => widthOf(line, "note"))) + 16, height: all.length * LINE + 6 }) };
}

/**
 * `ofNode(node, edgesToIt)` gives `{tone, symbol, mark, word, says, href, onclick, here, chosen, dim}` and `ofEdge(edge)` gives `{tone, gauge, dim}`, all optional.
 * `mark` is a number on the box's corner, `word` takes the place of its note, and `says` is for those who cannot see either.
 */
export function graph(revision, document, { ofNode, ofEdge = () => ({}), gauge }) {
  const kept = keep(`graph ${revision}`, {});
  if (!kept.layout) {
    const { nodes, edges } = shapeOf(document);
    kept.layout = layOut(nodes.map(sized), edges.map((edge) => labelled(edge, gauge)));
    requestAnimationFrame(centre);
  }
  const { width, height, nodes, edges } = kept.layout;
  const arrows = edges.map((edge) => [edge, ofEdge(edge)]);
  const onward = Map.groupBy(edges, ({ from }) => from);
  const arriving = Map.groupBy(edges, ({ to }) => to);
  const titles = new Map(nodes.map(({ id, title }) => [id, title]));
  const leads = ({ id }) => (onward.get(id) ?? []).map(({ to, labels }) => `${labels.join(" or ") || "then"}: ${titles.get(to)}`);
  return h(
    "div.graph",
    { key: revision, tabindex: 0, role: "group", "aria-label": `The steps of ${document.name}` },
    h("svg", { width: Math.round(width * SMALLEST), height: 0, "aria-hidden": "true" }),
    h(
      "svg.drawing",
      { width, height, viewBox: `0 0 ${width} ${height}` },
      // Arrows share stretches, so those with a colour go on top.
      h("g", arrows.toSorted(([, a], [, b]) => !!a.tone - !!b.tone).map(arrow)),
      h("g", arrows.map(label)),
      nodes.map((node) => box(node, ofNode(node, arriving.get(node.id) ?? []), leads(node))),
    ),
  );
}

/** A graph that scrolls opens on where the run is, or else on its start. */
function centre() {
  const frame = document.querySelector(".graph");
  const shown = (frame?.querySelector(".here, [aria-current]") ?? frame?.querySelector(".start"))?.getBoundingClientRect();
  if (!shown) return;
  const around = frame.getBoundingClientRect();
  frame.scrollBy(shown.x + shown.width / 2 - around.x - around.width / 2, Math.max(0, shown.bottom + 120 - around.bottom));
}

const classes = (...names) => names.filter(Boolean).join(" ");

function arrow([{ key, kind, path, tip }, { tone, dim }]) {
  return h("g.arrow", { key, "data-edge": key, class: classes(kind, tone, tone && "lit", dim && "dim") }, h("path", { d: path }), h("path.tip", { d: tip }));
}

function label([{ key, kind, labels, lines, x, y, width, height }, { tone, gauge, dim }]) {
  const line = (text, index) => h("text", { y: (index + 0.5) * LINE + 3 - height / 2 }, text);
  return (
    width &&
    h(
      "g.tag",
      { key, "data-edge": key, class: classes(kind, tone, tone && "lit", dim && "dim"), transform: `translate(${x} ${y})` },
      labels.length > 0 && h("title", labels.join("\n")),
      h("rect", { x: -width / 2, y: -height / 2, width, height, rx: 10 }),
      (gauge ? [...lines, gauge] : lines).map(line),
    )
  );
}

function box({ id, kind, title, text, note, step, x, y, width, height }, { tone, symbol, mark, word, says = word, href, onclick, here, chosen, dim }, leads) {
  const props = { key: id, class: classes(kind, tone, tone && "lit", here && "here", dim && "dim"), transform: `translate(${x - width / 2} ${y - height / 2})` };
  const outline = h("rect.outline", { width, height, rx: step && kind !== "wait" ? 9 : height / 2 });
  if (kind === "end") return h("g.stop", props, h("title", "End"), outline, h("circle", { cx: 9, cy: 9, r: 4.5 }));
  if (!step) return h("g.stop", props, h("title", title), outline, h("text", { x: width / 2, y: height / 2 }, text));
  const told = [says ? `${title}: ${says}` : title, noteOf(step), ...leads];
  const markWidth = mark && Math.max(20, widthOf(mark, "mark") + 13);
  return h(
    "a.stop",
    { ...props, href, onclick, "data-step": id, "aria-label": told.join("; "), "aria-current": chosen && "true" },
    h("title", told.join("\n")),
    outline,
    icon(symbol ?? SYMBOLS[kind], { x: 13, y: 15, width: 16, height: 16 }),
    h("text.title", { x: 38, y: 16 }, text),
    h("text.note", { x: 38, y: 32, class: word && "word" }, word ?? note),
    mark && h("g.mark", h("rect", { x: width + 6 - markWidth, y: -10, width: markWidth, height: 19, rx: 9.5 }), h("text", { x: width + 6 - markWidth / 2, y: 0 }, mark)),
  );
}
