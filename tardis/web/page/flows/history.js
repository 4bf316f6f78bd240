// A run's history: as a timeline.

import { h } from "../dom.js";
import { between, count, some } from "../format.js";
import { redraw } from "../frames.js";
import { button, card, name } from "../parts.js";
import { keep } from "../resources.js";
import { step as entryOf } from "../views/trace.js";
import { withUndos } from "./replay.js";

const SHOWN = 40;

/** For each `what`: a tone, a symbol, what is said of the step, and what is said if the entry names no step. */
const ENTRIES = {
  started: ["quiet", "play", null, "Started"],
  entered: ["info", "next", "entered"],
  finished: ["good", "check", "finished"],
  retrying: ["warn", "again", "failed, and is tried again"],
  error: ["bad", "cross", "failed"],
  unusable: ["bad", "warning", "ran, and its effect happened, but its result could not be kept"],
  in_doubt: ["warn", "warning", "is in doubt: it was given up, and its effect may have happened"],
  passed: ["warn", "next", "was skipped, though its effect may have happened"],
  signal: ["good", "send", "got the signal"],
  kept: ["quiet", "send", null, "Kept the early signal"],
  refused: ["warn", "send", null, "Refused the signal"],
  timeout: ["warn", "clock", "timed out"],
  stopped: ["quiet", "power", "was called off"],
  undoing: ["violet", "again", "is being undone by"],
  undone: ["violet", "again", "was undone by"],
  skipped: ["bad", "warning", "was not undone: someone skipped"],
  parked: ["warn", "pause", "parked the run", "Parked"],
  cancelling: ["quiet", "cross", null, "Asked to cancel"],
  resumed: ["info", "play", null, "Resumed"],
  done: ["good", "check", null, "Done"],
  failed: ["bad", "cross", null, "Failed"],
  cancelled: ["quiet", "cross", null, "Cancelled"],
};
const ERRORS = ["retrying", "error", "unusable", "in_doubt", "parked", "failed"];
const ITEM = /^item \d+$/;
const BEGINNINGS = ["entered", "undoing"];
const ENDINGS = ["finished", "passed", "error", "unusable", "in_doubt", "signal", "timeout", "stopped", "undone", "skipped"];
/** What is said in place of the above, if the entry is about the step's undo. */
const OF_UNDO = {
  retrying: ["warn", "again", "is not undone yet: its undo failed, and is tried again"],
  error: ["bad", "cross", "is not undone yet: its undo failed"],
  parked: ["bad", "pause", "is not undone: its undo failed, and parked the run"],
  stopped: ["quiet", "power", "is not undone yet: its undo was put off"],
  in_doubt: ["warn", "warning", "may or may not be undone"],
};

/** A beginning that has its ending is left out, and the ending says how long it took. */
function condensed(history) {
  const lines = new Set();
  const open = new Map();
  for (const [index, entry] of history.entries()) {
    const missing = entry.number - (history[index - 1]?.number ?? -1) - 1;
    if (missing) {
      lines.add({ number: entry.number - 1, missing });
      open.clear();
    }
    const line = { ...entry };
    if (BEGINNINGS.includes(entry.what)) open.set(entry.step, line);
    else if (ENDINGS.includes(entry.what) && open.has(entry.step) && !ITEM.test(entry.detail)) {
      line.since = open.get(entry.step).at;
      lines.delete(open.get(entry.step));
      open.delete(entry.step);
    }
    lines.add(line);
  }
  return [...lines];
}

export function timeline(run) {
  const state = keep("history", { shown: SHOWN });
  if (state.run !== run) Object.assign(state, { run, lines: condensed(withUndos(run.history)) });
  const earlier = state.lines.length - state.shown;
  const showMore = () => {
    state.shown *= 4;
    redraw();
  };
  const aside = earlier > 0 && button(`Show earlier (${count(earlier)})`, showMore, "small");
  return card("History", { aside, key: "history", kind: "history" }, h("ol.timeline", state.lines.slice(-state.shown).map(line)));
}

function line({ number, at: time, what, step, detail, since, missing, isUndo }) {
  if (missing) return entryOf(number, ["quiet", "info"], h("span.soft", `${some(missing, "line")} of history ${missing === 1 ? "is" : "are"} no longer kept`));
  const [tone, symbol, ofStep, alone] = (isUndo && OF_UNDO[what]) || ENTRIES[what] || ["quiet", "info", what, what];
  const isError = ERRORS.includes(what);
  const item = isError || what === "passed" ? detail?.match(/^item \d+\b/)?.[0] : null;
  const named = detail && !isError && !item && [what === "finished" ? " with " : what.startsWith("cancel") ? ": " : " ", name(detail)];
  const took = since && h("span.faint", ` · ${between(since, time)}`);
  const title = step ? [name(step), item && `, ${item},`, h("span.soft", ` ${ofStep}`, named), took] : [alone, h("span.soft", named)];
  return entryOf(number, [tone, symbol], title, time, isError && detail && detail !== item && h("p.error-line", detail));
}
