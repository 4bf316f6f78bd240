// @ts-check
// The form of the flow's own members.

import { h } from "../../dom.js";
import { edgeFields } from "./edge-fields.js";
import { choiceField, strayMembers, switchField, textField } from "./fields.js";
import { asText, isTable, put } from "./json.js";
import { isStream } from "./kinds.js";
import { MODES } from "./naming.js";
import { changeMode } from "./steps.js";
import { DURATION, OBJECT, PROSE } from "./values.js";

/** @typedef {import("./fields.js").Field & {member: string}} Field */

/** @type {Field[]} */
const OF_BOTH = [
  { member: "description", label: "Description", format: PROSE, kind: "prose" },
  { member: "props", label: "Properties", format: OBJECT, placeholder: "{}", hint: "A JSON object, which every step gets." },
];
/** @type {Field[]} */
const OF_RUNS = [
  { member: "on", label: "Starts on", placeholder: "Only on request", hint: "An event type or pattern. The payload becomes the run's properties." },
  { member: "key", label: "Key property", placeholder: "None", hint: "The property that names a run, such as order_id." },
  ...OF_BOTH,
  { member: "keep", label: "Keep finished runs for", format: DURATION, placeholder: "7d" },
];
/** @type {Field[]} */
const OF_STREAMS = [{ member: "on", label: "Starts on", hint: "The event type or pattern that feeds the first component." }, ...OF_BOTH];

/** @type {(editor: import("./editor.js").Editor) => unknown} */
export function flowForm(editor) {
  const { flow } = editor;
  const fields = isStream(flow) ? OF_STREAMS : OF_RUNS;
  const shown = ["name", "mode", "start", ...fields.map(({ member }) => member), !isStream(flow) && "strict", isTable(flow.steps) && "steps"];
  const setStrict = (/** @type {boolean} */ isOn) => editor.edit((flow) => put(flow, "strict", isOn || undefined));
  return [
    strayMembers(editor, (flow) => flow, (member) => shown.includes(member)),
    fields.map((field) => textField(editor, field, flow[field.member], (flow, value) => put(flow, field.member, value))),
    !isStream(flow) && h("div", { "data-member": "strict" }, switchField("Refuse signals that come early", Boolean(flow.strict), setStrict)),
    edgeFields(editor, null, "start"),
    choiceField({ label: "Mode", member: "mode", hint: "It cannot change once the flow is deployed." }, asText(flow.mode ?? "run"), MODES, (mode) => editor.edit((flow) => changeMode(flow, mode))),
  ];
}
