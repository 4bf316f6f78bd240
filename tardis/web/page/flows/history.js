// A run's history: as a timeline, and as a path over its graph.

import { h } from "../dom.js";
import { between, count, some } from "../format.js";
import { redraw } from "../frames.js";
import { button, card, name } from "../parts.js";
import { keep } from "../resources.js";
import { step as entryOf } from "../views/trace.js";
import { choosing } from "./flow-parts.js";
import { cause, START } from "./shape.js";

const SHOWN = 40;

/** For each `what`: a tone, a symbol, what is said of the step, and what is said if the entry names no step. */
const ENTRIES = {
  started: ["quiet", "play", null, "Started"],
  entered: ["info", "next", "entered"],
  finished: ["good", "check", "finished"],
  retrying: ["warn", "again", "failed, and is tried again"],
  error: ["bad", "cross", "failed"],
  signal: ["good", "send", "got the signal"],
  kept: ["quiet", "send", null, "Kept the early signal"],
  refused: ["warn", "send", null, "Refused the signal"],
  timeout: ["warn", "clock", "timed out"],
  stopped: ["quiet", "power", "was called off"],
  undoing: ["violet", "again", "is being undone by"],
  undone: ["violet", "again", "was undone by"],
  skipped: ["warn", "warning", "was not undone: skipped"],
  parked: ["warn", "pause", "parked the run", "Parked"],
  cancelling: ["quiet", "cross", null, "Asked to cancel"],
  resumed: ["info", "play", null, "Resumed"],
  done: ["good", "check", null, "Done"],
  failed: ["bad", "cross", null, "Failed"],
  cancelled: ["quiet", "cross", null, "Cancelled"],
};
const ERRORS = ["retrying", "error", "parked", "failed"];
const BEGINNINGS = ["entered", "undoing"];
const ENDINGS = ["finished", "error", "signal", "timeout", "stopped", "undone", "skipped"];
/** What a box says of a step that the run has left. */
const LEFT = { error: "failed", timeout: "timed out", stopped: "called off", undone: "undone", skipped: "not undone" };

/** What `graph` needs to show where the run has been and is. */
export function path(run) {
  const causes = new Set(run.history.map(({ what, step, detail }) => cause(what, step, detail)));
  const last = new Map(run.history.map(({ step, what }) => [step, what]));
  const visits = Map.groupBy(run.history.filter(({ what }) => what === "entered"), ({ step }) => step);
  const isWhole = run.history.at(-1)?.number === run.history.length - 1;
  const isTaken = (edge) => edge.causes.some((one) => causes.has(one));

  const ofStep = ({ id, kind }) => {
    const what = last.get(id);
    if (run.steps.includes(id)) {
      let [tone, word] = kind === "wait" ? ["violet", "waiting"] : ["info", "running"];
      if (run.undoing || what === "undoing") [tone, word] = ["violet", "undoing"];
      if (what === "retrying") [tone, word] = ["warn", "retrying"];
      if (what === "parked") [tone, word] = ["warn", "parked"];
      return { tone, word, here: true };
    }
    if (!what) return { dim: true, says: isWhole ? "not reached" : "not in the history that is kept" };
    if (LEFT[what]) return { tone: ENTRIES[what][0], symbol: ENTRIES[what][1], word: LEFT[what] };
    if (what === "entered" && ["transaction", "fork"].includes(kind)) return { tone: "good", says: "entered" };
    const times = visits.get(id)?.length ?? 1;
    return { tone: "good", symbol: "check", says: "passed", mark: times > 1 && `×${count(times)}${isWhole ? "" : "+"}` };
  };
  const ofNode = (node, arriving) => {
    if (node.step) return { ...choosing(node.id), ...ofStep(node) };
    if (node.kind === "closing" && last.get(node.of) === "error") return { tone: "bad" };
    return node.id === START || arriving.some(isTaken) ? { tone: "good" } : { dim: true };
  };
  const ofEdge = (edge) => (isTaken(edge) ? { tone: { failure: "bad", timeout: "warn" }[edge.kind] ?? "good" } : { dim: true });
  return { ofNode, ofEdge };
}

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
    else if (ENDINGS.includes(entry.what) && open.has(entry.step)) {
      line.since = open.get(entry.step).time;
      lines.delete(open.get(entry.step));
      open.delete(entry.step);
    }
    lines.add(line);
  }
  return [...lines];
}

export function timeline(run) {
  const state = keep("history", { shown: SHOWN });
  if (state.run !== run) Object.assign(state, { run, lines: condensed(run.history) });
  const earlier = state.lines.length - state.shown;
  const showMore = () => {
    state.shown *= 4;
    redraw();
  };
  const aside = earlier > 0 && button(`Show earlier (${count(earlier)})`, showMore, "small");
  return card("History", { aside, key: "history" }, h("ol.timeline", state.lines.slice(-state.shown).map(line)));
}

function line({ number, time, what, step, detail, since, missing }) {
  if (missing) return entryOf(number, ["quiet", "info"], h("span.soft", `${some(missing, "line")} of history ${missing === 1 ? "is" : "are"} no longer kept`));
  const [tone, symbol, ofStep, alone] = ENTRIES[what] ?? ["quiet", "info", what, what];
  const isError = ERRORS.includes(what);
  const named = detail && !isError && [what === "finished" ? " with " : what.startsWith("cancel") ? ": " : " ", name(detail)];
  const took = since && h("span.faint", ` · ${between(since, time)}`);
  const title = step ? [name(step), h("span.soft", ` ${ofStep}`, named), took] : [alone, h("span.soft", named)];
  return entryOf(number, [tone, symbol], title, time, isError && detail && h("p.error-line", detail));
}
