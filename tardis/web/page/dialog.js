// The one dialog, which takes an action through its steps: fill in, count, confirm, do.

import { h } from "./dom.js";
import { count, sentence } from "./format.js";
import { field, form } from "./forms.js";
import { redraw } from "./frames.js";
import { button, buttons, failure, notice } from "./parts.js";
import { refresh } from "./resources.js";
import { toast } from "./toast.js";

let open = null;

/**
 * A step is `{text, warning, fields, verb, dismiss, danger, run}`. `run(values, {onProgress, signal})` returns the next step, or a
 * sentence that says what was done. A step without a verb runs at once; one without `run` can only be closed.
 * Its `now()`, if any, gives the members that change while it is open. `isBlocked` among them holds its button back.
 */
export function ask(title, step) {
  open = { title, closing: new AbortController() };
  enter(open, step);
}

function enter(asked, step) {
  asked.step = step;
  asked.steps = (asked.steps ?? 0) + 1;
  if (step.run && !step.verb) run(asked, {});
  redraw();
}

async function run(asked, values) {
  if (asked.progress) return;
  const onProgress = (progress) => {
    asked.progress = progress;
    redraw();
  };
  asked.error = null;
  onProgress({});
  try {
    const outcome = await asked.step.run(values, { onProgress, signal: asked.closing.signal });
    asked.progress = null;
    if (typeof outcome !== "string") return enter(asked, outcome);
    toast(outcome);
    close(asked);
  } catch (error) {
    Object.assign(asked, { error, progress: null });
    // Work that goes on behind a closed dialog must not fail unseen.
    if (open !== asked && (isWork(asked.step) || asked.step.now)) toast(sentence(error.message), "bad");
  }
  refresh();
  redraw();
}

const isWork = ({ verb, fields = [] }) => verb && fields.every(({ type }) => type === "checkbox");

function close(asked) {
  asked?.closing.abort();
  if (open === asked) open = null;
  redraw();
}

export const closeDialog = () => open && close(open);

export function dialog() {
  const asked = open;
  return h("dialog", { "aria-labelledby": "asked", oncancel: () => close(asked) }, asked && content(asked));
}

/** After a drawing. The browser then keeps focus inside the dialog, and gives it back on closing. */
export function showDialog(element) {
  if (open && !element.open) element.showModal();
  else if (!open && element.open) element.close();
  else if (open && !element.contains(document.activeElement)) element.querySelector("input:not([type=checkbox]), button").focus();
}

function content(asked) {
  const { title, progress } = asked;
  const step = { ...asked.step, ...asked.step.now?.() };
  const error = step.run && asked.error;
  const underWay = progress && isWork(step);
  const hasNoCount = error && !step.verb;
  // The second half of a double click must not confirm a step that the first half brought up.
  const onclick = (event) => event.detail > 1 && event.preventDefault();
  const go = { class: step.danger ? "destroy" : "primary", key: asked.steps, "aria-disabled": (progress || step.isBlocked) && "true", onclick };
  return form(
    "asking",
    (values) => step.isBlocked || run(asked, values),
    h("h2", { id: "asked" }, title),
    step.warning && notice("warn", step.warning),
    h("p", { "aria-live": "polite" }, hasNoCount ? "Nothing was done." : step.text),
    step.fields?.map(field),
    progress &&
      h("div.progress", h("progress", { value: progress.progress, "aria-label": "Progress" }), progress.count > 0 && `${count(progress.count)} so far`),
    error && failure(error),
    buttons(button(underWay ? "Hide" : step.run ? (step.dismiss ?? "Cancel") : "Close", () => close(asked)), (step.verb || hasNoCount) && h("button.button", go, step.verb ?? "Try again")),
  );
}
