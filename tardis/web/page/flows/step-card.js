// @ts-check
// The card of the chosen step: what the document says of it, and where a run stands with it.

import { h } from "../dom.js";
import { indentJson } from "../format.js";
import { card, name } from "../parts.js";
import { linkHere, route } from "../routes.js";
import { deadline } from "./activities.js";
import { appInfo, parseExactly, revision } from "./data.js";
import { facts } from "./flow-parts.js";
import { duration } from "./shape.js";

const MEMBERS = { over: "Over", window: "Window", reduce: "Reduce", into: "Into", need: "Needs", uses: "Resources", max_attempts: "Attempts" };

/**
 * @param {string} app
 * @param {string | null} id The revision.
 * @param {import("./run-types.js").Run} [run]
 */
export function stepCard(app, id, run) {
  const chosen = route().query.step;
  const { document, text } = (id && chosen && revision(app, id).data) || {};
  if (!document || !Object.hasOwn(document.steps, chosen)) return null;
  const step = document.steps[chosen];
  const exact = (step.props || document.props) && parseExactly(text);
  const shown = (/** @type {object} */ props) => h("code.props", indentJson(JSON.stringify(props)));
  const due = run?.activities.find((each) => each.step === chosen && ["waiting", "sleeping"].includes(each.state))?.due;
  const rows = [
    ["Kind", step.kind],
    step.run && ["Function", step.run],
    step.run && ["Undo", undoOf(app, step, run?.history.findLast((entry) => entry.step === chosen && entry.what === "undoing")?.detail)],
    ...Object.entries(MEMBERS).map(([member, label]) => member in step && [label, [step[member]].flat().join(", ")]),
    "backoff" in step && ["Backoff", duration(step.backoff)],
    "timeout" in step ? ["Timeout", duration(step.timeout)] : step.run && ["Timeout", "10 min for a try, by default"],
    due && ["Deadline", deadline(due)],
    step.signals && ["Signals", Object.keys(step.signals).join("\n")],
    step.props && ["Properties", shown(exact.steps[chosen].props)],
    step.run && document.props && ["The flow's properties", shown(exact.props)],
  ];
  const aside = h("a.button.small.plain", { href: linkHere({ step: null, cursor: null }) }, "Close");
  return card(["Step ", name(chosen)], /** @type {object} */ ({ aside, key: "step", kind: "step-card" }), facts(rows));
}

/**
 * @param {string} app
 * @param {Record<string, any>} step
 * @param {string | null} [used] The undo that this run has called.
 */
function undoOf(app, step, used) {
  if (step.undo) return step.undo;
  const { data, error } = appInfo(app);
  const known = data?.functions.find((/** @type {{name: string}} */ each) => each.name === step.run);
  const own = used ?? known?.undo;
  if (own) return `${own} (the function's own)`;
  return known ? "None" : data ? "Not known: no running worker has the function" : error ? "Not known" : "…";
}
