// @ts-check
// Where the keyboard's focus goes after an edit.

import { redraw } from "../../frames.js";

const SELECTED = '.canvas [aria-current="true"]';

/** @type {(selector: string) => HTMLElement | null} */
const find = (selector) => document.querySelector(`.editor ${selector}`);

/** @type {(then: () => void) => void} */
function afterDrawing(then) {
  redraw();
  requestAnimationFrame(then);
}

/** Scrolls to what is selected, which on a phone may lie under its form. */
export const revealSelected = () => afterDrawing(() => find(SELECTED)?.scrollIntoView({ block: "nearest", inline: "nearest" }));

/** @type {(selector?: string) => void} By default to what is selected, or else to the start. */
export function focusCanvas(selector = SELECTED) {
  afterDrawing(() => (find(selector) ?? find(".canvas .start"))?.focus());
  revealSelected();
}

/** @type {(selector?: string) => void} To the last field of the form that fits, or else to its first. */
export function focusForm(selector) {
  revealSelected();
  afterDrawing(() => {
    const fitting = selector ? Array.from(document.querySelectorAll(`.inspector ${selector}`)) : [];
    const field = /** @type {HTMLElement | null} */ (fitting.at(-1) ?? find(".inspector :is(input, select, textarea)"));
    field?.focus();
    if (field instanceof HTMLInputElement) field.select();
  });
}
