// @ts-check
// The card beside the canvas, with the form of whatever is selected.

import { h } from "../../dom.js";
import { sentence } from "../../format.js";
import { icon } from "../../icons.js";
import { button, buttons, card, name, notice } from "../../parts.js";
import { beginConnecting } from "./connect.js";
import { edgeForm } from "./edge-form.js";
import { lead } from "./edges.js";
import { flowForm } from "./flow-form.js";
import { focusCanvas } from "./focus.js";
import { isStream } from "./kinds.js";
import { copyAs } from "./naming.js";
import { edgeForNext, pickStep } from "./palette.js";
import { entryIn } from "./router.js";
import { stepForm } from "./step-form.js";
import { removeStep } from "./steps.js";
import { iconButton, symbol } from "./symbols.js";

/** @typedef {import("./editor.js").Editor} Editor */

/** @type {(editor: Editor, selection: import("./editor.js").Selection) => void} */
export function remove(editor, { step, edge }) {
  if (step !== undefined) editor.edit((flow) => removeStep(flow, step));
  else if (edge) editor.edit((flow) => lead(flow, edge, null));
  else return;
  editor.select({});
  focusCanvas();
}

/** @type {(editor: Editor) => unknown} */
export function inspector(editor) {
  const { step, edge } = editor;
  const body = (/** @type {unknown[]} */ ...content) => h("div.fields", { key: `${editor.forms} ${step !== undefined} ${Boolean(edge)}` }, content);
  if (step === undefined && !edge) {
    const label = entryIn(editor.offered, editor.name) ? "Copy under a new name" : "Rename";
    const aside = button(label, () => copyAs(editor, label), "small");
    return card(isStream(editor.flow) ? "Topology" : "Flow", { kind: "inspector", aside }, body(flowForm(editor)));
  }
  const aside = iconButton("Close the form", symbol("close"), () => editor.select({}));
  const actions = buttons(
    button([symbol("plus"), edge ? "Add a step" : "Add next"], () => pickStep(editor, edgeForNext(editor)), "small"),
    step !== undefined && button([symbol("connect"), "Connect"], () => beginConnecting(editor, step), "small"),
    button([icon("bin"), "Delete"], () => remove(editor, { step, edge }), "small danger"),
  );
  // Mistakes stand below the fields, so that a field does not move while it is typed in.
  const problems = editor.problems.filter((problem) => problem.step === step).map(({ message }) => notice("bad", sentence(message)));
  const content = edge ? edgeForm(editor, edge) : stepForm(editor, step ?? "");
  const kind = editor.connecting ? "inspector" : "inspector selected";
  return card(edge ? "Edge" : ["Step ", name(step)], { kind, aside }, body(content), h("footer", problems, actions));
}
