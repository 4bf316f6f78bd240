// @ts-check
// The controls of the editor's forms. Each change goes into the draft at once.

import { h } from "../../dom.js";
import { PLAIN } from "../../forms.js";
import { redraw } from "../../frames.js";
import { icon } from "../../icons.js";
import { asText, put } from "./json.js";
import { iconButton } from "./symbols.js";
import { LINE } from "./values.js";

/**
 * @typedef {import("./editor.js").Editor} Editor
 * @typedef {import("./json.js").Table} Table
 * @typedef {object} Field
 * @property {string} label
 * @property {string} [id] Tells it from the form's other fields, if the label does not.
 * @property {string} [member]
 * @property {string | null} [hint]
 * @property {string} [placeholder]
 * @property {import("./values.js").Format} [format]
 * @property {boolean} [isBare] Its label is only for those who cannot see where it stands.
 * @property {string} [kind] A class.
 */

/** @type {(field: Field, control: unknown, error?: string) => unknown} */
function labelled({ label, id = label, member, hint, isBare, kind }, control, error) {
  const below = error ? h("small.toned.bad", { role: "alert" }, `${error} The draft keeps what it had.`) : hint && h("small", hint);
  return h("div.field", { key: id, class: kind, "data-member": member }, h("label", !isBare && h("span", label), control), below);
}

/** @type {(editor: Editor, field: Field, value: unknown, write: (flow: Table, value: any) => import("./editor.js").Selection | void) => unknown} */
export function textField(editor, field, value, write) {
  const { label, id = label, placeholder, format = LINE } = field;
  const refused = editor.refused.get(id);
  const shown = editor.typing?.id === id ? editor.typing.typed : (refused?.typed ?? format.show(value));
  const oninput = (/** @type {{target: HTMLInputElement}} */ { target }) => editor.type(id, target.value, (flow, typed) => write(flow, format.read(typed)));
  const onblur = () => {
    if (editor.typing?.id === id) editor.typing = null;
    redraw();
  };
  const rows = format.rows && Math.min(12, Math.max(format.rows, shown.split("\n").length));
  const props = { ...PLAIN, "aria-label": label, "aria-invalid": refused && "true", placeholder, rows, value: shown, oninput, onblur };
  return labelled(field, h(rows ? "textarea" : "input", props), refused?.message);
}

/** @type {(field: Field, value: string, options: string[][], onChoose: (value: string) => void) => unknown} A value that is no option is shown too. */
export function choiceField(field, value, options, onChoose) {
  const all = options.some(([each]) => each === value) ? options : [...options, [value, value]];
  const onchange = (/** @type {{target: HTMLSelectElement}} */ { target }) => {
    const chosen = target.value;
    target.value = value; // The next drawing sets it only if the draft has changed.
    onChoose(chosen);
  };
  const choices = all.map(([each, text = each], index) => h("option", { key: index, value: each, selected: each === value }, text));
  return labelled(field, h("select", { "aria-label": field.label, value, onchange }, choices));
}

/** @type {(label: string, isOn: boolean, onChange: (isOn: boolean) => void) => unknown} */
export function switchField(label, isOn, onChange) {
  return h("button.switch", { key: label, type: "button", role: "checkbox", "aria-checked": String(isOn), onclick: () => onChange(!isOn) }, h("span.name", label));
}

/**
 * The members that no field shows, as an uploaded file may have, each with a button that removes it.
 * @type {(editor: Editor, holder: (flow: Table) => Table, isShown: (member: string) => boolean) => unknown}
 */
export function strayMembers(editor, holder, isShown) {
  const strays = Object.entries(holder(editor.flow)).filter(([member]) => !isShown(member));
  const row = (/** @type {[string, unknown]} */ [member, value]) =>
    h("div.row.stray", { key: member }, h("code.clip", `${member} = ${asText(value)}`), iconButton(`Remove ${member}`, icon("bin"), () => editor.edit((flow) => put(holder(flow), member, undefined))));
  return strays.length > 0 && h("fieldset", h("legend", "Other members"), strays.map(row));
}
