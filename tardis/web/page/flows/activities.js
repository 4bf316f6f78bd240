// @ts-check
// What a run is doing now: each map's progress, and each step, item or undo with what it waits for.

import { h } from "../dom.js";
import { count, dueIn, now } from "../format.js";
import { badge, card, few, moment, name, notice } from "../parts.js";

/**
 * @typedef {import("./run-types.js").Activity} Activity
 * @typedef {import("./run-types.js").Run} Run
 */

const SHOWN = 8;
/** Each state's tone, its word, and its word for an undo. Those that most need a person come first. */
const STATES = {
  parked: ["warn", "parked", "undo failed"],
  no_worker: ["warn", "no worker", "undo waits"],
  retrying: ["warn", "retrying", "undo retrying"],
  running: ["info", "running", "undoing"],
  waiting: ["violet", "waiting", "undoing"],
  sleeping: ["violet", "sleeping", "undoing"],
};
const ORDER = Object.keys(STATES);

/** @param {Activity[]} activities */
const inOrder = (activities) => activities.toSorted((a, b) => ORDER.indexOf(a.state) - ORDER.indexOf(b.state) || (a.item ?? 0) - (b.item ?? 0));

/** @param {Activity[]} activities */
export const foremost = (activities) => inOrder(activities).at(0);

/** @param {Activity} activity */
export function wordsFor({ state, is_undo: isUndo }) {
  const [tone, word, ofUndo] = STATES[state];
  return isUndo ? { tone: { info: "violet" }[tone] ?? (state === "parked" ? "bad" : tone), word: ofUndo } : { tone, word };
}

/** @param {string} due */
export const deadline = (due) => [moment(due), Date.parse(due) > now() ? ` (${dueIn(due)})` : " (overdue)"];

/** @param {Run} run */
export function missingFunctions(run) {
  const missing = new Set(run.activities.filter(({ state }) => state === "no_worker").map((activity) => activity.function));
  return missing.size > 0 && notice("warn", ["It waits for ", name([...missing].join(", ")), ", which no running worker has. It goes on once one does."]);
}

/** @param {Run} run */
export function activities(run) {
  // A map's progress stands for those of its items with which nothing is wrong.
  const listed = inOrder(run.activities).filter(({ item, state, is_undo: isUndo }) => item === null || isUndo || !["running", "no_worker"].includes(state));
  const progress = run.maps.map(({ step, done, count: all }, index) =>
    h("li", { key: index }, h("p", name(step), h("span.soft", `${count(done)} of ${count(all)} items done`)), h("progress", { value: done, max: all || 1, "aria-label": `Items of ${step}` })),
  );
  return progress.length + listed.length > 0 && card("Now", /** @type {object} */ ({ key: "now", kind: "now" }), h("ul", progress, few("activities", listed, SHOWN, row)));
}

/** @param {Activity} activity */
function row(activity) {
  const { id, step, state, item, signals, due, attempt, error } = activity;
  const { tone, word } = wordsFor(activity);
  const about = [
    activity.function && name(activity.function),
    signals.length > 0 && ["for ", name(signals.join(" or "))],
    attempt > 1 && `try ${count(attempt)}`,
    due && [{ waiting: "times out ", sleeping: "wakes " }[/** @type {string} */ (state)] ?? "next try ", deadline(due)],
  ].filter(Boolean);
  const title = h("span", name(step), item !== null && `, item ${item}`);
  return h("li", { key: id }, h("p", title, badge(tone, word)), h("small", about.map((part, index) => [index > 0 && " · ", part])), error && h("p.error-line", error));
}
