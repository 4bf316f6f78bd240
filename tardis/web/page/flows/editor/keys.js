// @ts-check
// The editor's keyboard shortcuts.

import { beginConnecting } from "./connect.js";
import { edgeAt } from "./diagram.js";
import { focusCanvas } from "./focus.js";
import { remove } from "./inspector.js";
import { edgeForNext, pickStep } from "./palette.js";
import { edgeAfter } from "./steps.js";

/** @typedef {import("./editor.js").Editor} Editor */

/** @type {Record<string, [number, number]>} */
const ARROWS = { ArrowUp: [0, -1], ArrowDown: [0, 1], ArrowLeft: [-1, 0], ArrowRight: [1, 0] };

/** @type {(element: Element) => [number, number]} */
function middle(element) {
  const { x, y, width, height } = element.getBoundingClientRect();
  return [x + width / 2, y + height / 2];
}

/** @type {(from: Element, direction: [number, number]) => void} Moves the focus to the nearest box that lies that way. */
function move(from, [right, down]) {
  const [x, y] = middle(from);
  const boxes = Array.from(document.querySelectorAll(".canvas .stop[tabindex]"), (box) => {
    const [dx, dy] = [middle(box)[0] - x, middle(box)[1] - y];
    return { box: /** @type {SVGElement} */ (box), ahead: dx * right + dy * down, aside: Math.abs(dx * down + dy * right) };
  });
  const weight = right ? 3 : 0.3;
  boxes.filter(({ ahead }) => ahead > 20).sort((a, b) => a.ahead + weight * a.aside - b.ahead - weight * b.aside)[0]?.box.focus();
}

/** @type {(editor: Editor, event: KeyboardEvent) => (() => void) | false | undefined} What a key does, if anything. */
function actionOf(editor, { key, target, ctrlKey, metaKey, altKey, shiftKey }) {
  const element = /** @type {HTMLElement} */ (target);
  if (key === "Escape") return () => (element.closest(".inspector") ? focusCanvas() : editor.select(editor.connecting ? editor.selected : {}));
  if (element.closest("input, textarea") || altKey) return;
  const letter = key.toLowerCase();
  if (ctrlKey || metaKey) return letter === "z" && !shiftKey ? () => editor.undo() : ["y", "z"].includes(letter) && (() => editor.redo());
  if (!element.closest(".canvas")) return;

  // A key acts on the step or edge that has the focus, or else on the selected one.
  const { step: focused, edge: edgeKey } = /** @type {HTMLElement | null} */ (element.closest("[data-step], [data-edge]"))?.dataset ?? {};
  const isStart = element.matches(".start");
  const { step, edge } = focused !== undefined || edgeKey || isStart ? { step: focused, edge: edgeAt(editor.flow, edgeKey) } : editor;
  if (key === "Enter" || key === " ") return () => element.dispatchEvent(new MouseEvent("click", { bubbles: true }));
  if (key === "Delete" || key === "Backspace") return () => remove(editor, { step, edge });
  if (letter === "c" && (step !== undefined || isStart)) return () => beginConnecting(editor, step ?? null);
  if (letter === "a") return () => pickStep(editor, edge ?? (step !== undefined || isStart ? edgeAfter(editor.flow, step ?? null) : edgeForNext(editor)));
  return Object.hasOwn(ARROWS, key) && (() => move(element, ARROWS[key]));
}

/** @type {Editor | undefined} */
let shown;

/** @type {(editor: Editor) => void} */
export const listenFor = (editor) => void (shown = editor);

addEventListener("keydown", (event) => {
  const action = shown?.draft && document.querySelector(".editor") && !document.querySelector("dialog[open]") && actionOf(shown, event);
  if (!action) return;
  event.preventDefault();
  action();
});
