// @ts-check
// The form of an edge.

import { h } from "../../dom.js";
import { button, name } from "../../parts.js";
import { replaced, WHEN } from "./connect.js";
import { nameField, targetField } from "./edge-fields.js";
import { lead, newEdge } from "./edges.js";
import { choiceField } from "./fields.js";
import { about, kindOf } from "./kinds.js";
import { memberField } from "./step-form.js";

/** @type {Record<string, import("./fields.js").Field>} */
const NAMES = {
  signals: { label: "Signal", hint: "An event of this type is the signal too." },
  outcomes: { label: "Outcome", hint: "The name in the Outcome that the function returns." },
};

/** @type {(editor: import("./editor.js").Editor, edge: import("./edges.js").Edge) => unknown} */
export function edgeForm(editor, edge) {
  const { flow } = editor;
  const { from, member } = edge;
  const ways = from === null ? [] : about(kindOf(flow, from)).ways.filter((way) => way !== "join");
  const option = (/** @type {string} */ way) => {
    const other = way !== member && replaced(flow, newEdge(flow, from, way));
    return [way, other ? `${WHEN[way]}, in place of ${other}` : WHEN[way]];
  };
  const change = (/** @type {string} */ way) => {
    const changed = editor.edit((flow) => {
      lead(flow, edge, null);
      return lead(flow, newEdge(flow, from, way), edge.to);
    });
    editor.selected = { edge: changed };
  };
  return [
    h("p.soft.from", "From ", from === null ? "the start" : button(name(from), () => editor.select({ step: from }), "small")),
    ways.length > 1 && choiceField({ label: "Taken" }, member, ways.map(option), change),
    edge.name !== undefined && nameField(editor, NAMES[member], edge),
    member === "on_timeout" && memberField(editor, from ?? "", "timeout"),
    targetField(editor, { label: "Leads to" }, edge),
  ];
}
