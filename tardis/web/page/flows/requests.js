// What an operator can ask of a run. Each request is an event, which a worker answers in the run's state.

import { askOfRun } from "./request-dialog.js";

/** Pairs of a signal's name and its label, those that the run waits for first. A strict flow takes no others. */
export function signalsOf({ steps, strict }, run) {
  const takenBy = (ids) => ids.flatMap((id) => Object.keys(steps[id]?.signals ?? {}));
  const awaited = run.activities.flatMap(({ signals }) => signals);
  const all = new Set([...awaited, ...(strict ? [] : takenBy(Object.keys(steps)))]);
  return [...all].map((signal) => [signal, awaited.includes(signal) ? signal : `${signal} (not awaited now)`]);
}

/** Checks the text, and gives it back as it was typed. */
function readProps(typed = "") {
  const text = typed.trim() || "{}";
  let props;
  try {
    props = JSON.parse(text);
  } catch (error) {
    throw new Error(`the properties are not JSON: ${error.message}`);
  }
  if (Object.getPrototypeOf(props ?? 0) !== Object.prototype) throw new Error('the properties must be a JSON object, such as {"by": "ada"}');
  return text;
}

export function signal(app, run, document) {
  askOfRun(app, run, {
    title: "Signal this run",
    kind: "signal",
    signals: signalsOf(document, run),
    fields: [{ name: "props", label: "Properties", rows: 4, placeholder: "Optional", hint: "A JSON object, to merge into the run's properties." }],
    verb: "Send signal",
    members: ({ signal, props }) => ({ name: JSON.stringify(signal), props: readProps(props) }),
  });
}

export function cancel(app, run) {
  askOfRun(app, run, {
    title: "Cancel this run?",
    kind: "cancel",
    fields: [{ name: "reason", label: "Reason", placeholder: "Optional" }],
    verb: "Cancel the run",
    danger: true,
    members: ({ reason }) => (reason ? { reason: JSON.stringify(reason) } : {}),
  });
}

export function retry(app, run) {
  askOfRun(app, run, { title: "Retry this run?", kind: "retry", verb: "Retry", members: () => ({}) });
}

export function skip(app, run) {
  askOfRun(app, run, { title: "Skip what it is parked at?", kind: "skip", verb: "Skip", danger: true, members: () => ({ skip: "true" }) });
}
