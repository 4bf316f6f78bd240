// @ts-check
// The form of a step.

import { h } from "../../dom.js";
import { edgeFields } from "./edge-fields.js";
import { isNamed, listOf } from "./edges.js";
import { choiceField, strayMembers, switchField, textField } from "./fields.js";
import { asText, isTable, put, table, tableAt } from "./json.js";
import { about, kindOf, kindsIn, membersOf, stepOf } from "./kinds.js";
import { changeKind, renameStep, useResource } from "./steps.js";
import { AMOUNT, DURATION, OBJECT, SETTING } from "./values.js";

/**
 * @typedef {import("./editor.js").Editor} Editor
 * @typedef {import("./fields.js").Field} Field
 */

/** @type {Record<string, Field>} By member, or by kind and member where a kind means something else by it. */
const FIELDS = {
  run: { label: "Function" },
  undo: { label: "Undo", hint: "Called if the run fails or is cancelled after this step." },
  reduce: { label: "Reduce", hint: "Gets the results of all items, and returns properties." },
  over: { label: "Over", hint: "The property that holds the list, or a count." },
  window: { label: "Items at once", format: AMOUNT, placeholder: "16" },
  into: { label: "Put the result in", placeholder: "The run's properties" },
  "map into": { label: "Put the result in", placeholder: "A property" },
  props: { label: "Properties", format: OBJECT, placeholder: "{}", hint: "A JSON object, which only this step gets." },
  max_attempts: { label: "Attempts", format: AMOUNT, placeholder: "5" },
  "component max_attempts": { label: "Attempts", format: AMOUNT, placeholder: "No limit" },
  backoff: { label: "Back-off", format: DURATION, placeholder: "1s" },
  timeout: { label: "Timeout of one try", format: DURATION, placeholder: "10m" },
  "component timeout": { label: "Timeout of one try", format: DURATION },
  "wait timeout": { label: "Timeout", format: DURATION, placeholder: "None", hint: "Such as 30s, 10m, 2h or 14d." },
  need: { label: "Branches needed", format: AMOUNT, placeholder: "All", hint: "With fewer than all, the others are called off." },
  key: { label: "Key", placeholder: "The input's own key", hint: "The property by which its inputs are ordered and its state is kept." },
};

/** @type {(editor: Editor, name: unknown) => import("./router.js").StepFunction | undefined} */
const functionNamed = (editor, name) => editor.offered.functions.find((each) => each.name === name);

/** @type {(editor: Editor, name: string, member: string) => unknown} */
export function memberField(editor, name, member) {
  const step = stepOf(editor.flow, name);
  if (member === "uses") return resources(editor, name);
  const field = { ...(FIELDS[`${kindOf(editor.flow, name)} ${member}`] ?? FIELDS[member]), member };
  /** @type {(flow: import("./json.js").Table, value: unknown) => void} */
  const write = (flow, value) => put(tableAt(flow.steps, name), member, value);
  if (!["run", "undo", "reduce"].includes(member)) return textField(editor, field, step[member], write);

  const own = member === "undo" && functionNamed(editor, step.run)?.undo;
  const options = [["", own ? `The function's own: ${own}` : "None"], ...editor.offered.functions.map(({ name }) => [name])];
  const hint = functionNamed(editor, step[member])?.doc ?? field.hint;
  return choiceField({ ...field, hint, kind: "takes-function" }, asText(step[member]), options, (value) => editor.edit((flow) => write(flow, value || undefined)));
}

/** @type {(editor: Editor, name: string) => unknown} */
function resources(editor, name) {
  const step = stepOf(editor.flow, name);
  const used = listOf(step.uses);
  const all = listOf([...editor.offered.resources.map(({ name }) => name), ...used]);
  const own = functionNamed(editor, step.run)?.uses ?? [];
  return h(
    "fieldset",
    { key: "uses", "data-member": "uses" },
    h("legend", "Resources"),
    all.map((resource) => switchField(resource, used.includes(resource), (isUsed) => editor.edit((flow) => useResource(flow, name, resource, isUsed)))),
    own.length ? h("small", `The function has ${own.join(", ")} already.`) : !all.length && h("small", "The workers have none."),
  );
}

/** @type {(editor: Editor, name: string, known: string[]) => unknown} A built-in step's `props`, with a field for each. */
function settings(editor, name, known) {
  const props = stepOf(editor.flow, name).props ?? table();
  const field = (/** @type {string} */ setting) =>
    textField(editor, { label: setting, id: `setting ${setting}`, format: SETTING }, props[setting], (flow, value) => {
      const step = tableAt(flow.steps, name);
      put(tableAt(step, "props"), setting, value);
      if (!Object.keys(step.props).length) delete step.props;
    });
  const hint = h("small", "Each is text or JSON. ", h("code", '{"$": "email"}'), " stands for the property of that name.");
  return h("fieldset", { "data-member": "props" }, h("legend", "Settings"), listOf([...known, ...Object.keys(props)]).map(field), hint);
}

/** @type {(editor: Editor, name: string) => unknown} */
export function stepForm(editor, name) {
  const { flow } = editor;
  const [step, kind] = [stepOf(flow, name), kindOf(flow, name)];
  const { main, more, ways } = about(kind);
  const known = (more.includes("props") && isTable(step.props ?? {}) && functionNamed(editor, step.run)?.settings) || [];
  const folded = more.filter((member) => member !== "props" || !known.length);
  const inUse = folded.filter((member) => member in step).length;
  const fields = (/** @type {string[]} */ members) => members.map((member) => memberField(editor, name, member));
  const rename = textField(editor, { label: "Name" }, name, (flow, to = "") => {
    renameStep(flow, name, to);
    return { step: to };
  });
  const kinds = kindsIn(flow).map((each) => [each, about(each).label]);
  const isShown = (/** @type {string} */ member) => membersOf(kind).includes(member) && (!isNamed(member) || isTable(step[member]));
  return [
    h("div.pair", rename, choiceField({ label: "Kind", member: "kind" }, kind, kinds, (to) => editor.edit((flow) => changeKind(flow, name, to)))),
    !main.includes("run") && h("small", about(kind).doc),
    strayMembers(editor, (flow) => stepOf(flow, name), isShown),
    fields(main.slice(0, 1)),
    known.length > 0 && settings(editor, name, known),
    fields(main.slice(1)),
    ways.map((member) => edgeFields(editor, name, member)),
    folded.length > 0 && h("details", h("summary", "More settings", inUse > 0 && h("span.soft", ` · ${inUse} set`)), h("div.fields", fields(folded))),
  ];
}
