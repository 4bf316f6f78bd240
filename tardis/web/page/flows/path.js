// @ts-check
// What each box and arrow of the graph shows of one run.

import { count, short } from "../format.js";
import { choosing } from "./flow-parts.js";
import { foremost, wordsFor } from "./activities.js";
import { replay } from "./replay.js";
import { START } from "./shape.js";

/**
 * @typedef {{id: string, kind: string, step?: object, of?: string}} Box
 * @typedef {{key: string, kind: string | null}} Arrow
 */

/** @type {Record<string, {tone: string, symbol: string, word: string}>} What a box says of a step that the run has left. */
const LEFT = {
  error: { tone: "bad", symbol: "cross", word: "failed" },
  unusable: { tone: "bad", symbol: "warning", word: "ran, unusable" },
  in_doubt: { tone: "warn", symbol: "warning", word: "in doubt" },
  timeout: { tone: "warn", symbol: "clock", word: "timed out" },
  stopped: { tone: "quiet", symbol: "power", word: "called off" },
  passed: { tone: "warn", symbol: "next", word: "skipped" },
  undone: { tone: "violet", symbol: "again", word: "undone" },
  skipped: { tone: "bad", symbol: "warning", word: "not undone" },
};
const UNFINISHED = { tone: "quiet", symbol: "info", word: "end unknown" };
const NOT_YET_UNDONE = { tone: "warn", symbol: "again", word: "not yet undone" };
const EDGE_TONES = /** @type {Record<string, string>} */ ({ failure: "bad", timeout: "warn" });

/**
 * What `graph` needs to show where the run has been and is.
 * @param {import("./run-types.js").Run} run
 * @param {import("./run-types.js").FlowDocument} document
 */
export function path(run, document) {
  const { taken, last, undos, visits, halted } = replay(run.history, document, run.activities.filter((each) => !each.is_undo).map(({ step }) => step));
  const isWhole = run.history.at(-1)?.number === run.history.length - 1;

  /** @param {Box} box */
  const now = ({ id }) => {
    const activity = foremost(run.activities.filter(({ step }) => step === id));
    if (!activity) return run.steps.includes(id) && { tone: "warn", word: run.status, here: true };
    const { tone, word } = wordsFor(activity);
    const map = !activity.is_undo && run.maps.find(({ step }) => step === id);
    if (!map) return { tone, word, here: true };
    const says = `${count(map.done)} of ${count(map.count)} done${activity.state === "running" ? "" : `, ${word}`}`;
    return { tone, word, says, mark: `${short(map.done)}/${short(map.count)}`, here: true };
  };
  /** @param {Box} box */
  const before = ({ id, kind }) => {
    const [what = "", undo] = [last.get(id), undos.get(id)];
    if (run.not_undone.includes(id) || undo === "skipped") return LEFT.skipped;
    if (run.in_doubt.includes(id)) return what === "passed" ? { ...LEFT.in_doubt, says: "skipped, and in doubt" } : LEFT.in_doubt;
    if (undo === "undone") return what === "error" && kind === "map" ? { ...LEFT.error, says: "failed, and its finished items were undone" } : LEFT.undone;
    if (undo) return run.ended_at ? LEFT.skipped : NOT_YET_UNDONE;
    if (!what) return { dim: true, says: isWhole ? "not reached" : "not in the history that is kept" };
    if (LEFT[what]) return LEFT[what];
    if (["transaction", "fork"].includes(kind) && what === "entered") return halted.has(id) ? LEFT.stopped : { tone: "good", says: "entered" };
    return ["finished", "signal"].includes(what) || kind === "join" ? { tone: "good", symbol: "check", says: "passed" } : UNFINISHED;
  };
  /** @type {(node: Box, arriving: Arrow[]) => object} */
  const ofNode = (node, arriving) => {
    const times = visits.get(node.id) ?? 0;
    if (node.step) return { ...choosing(node.id), mark: times > 1 && `×${count(times)}${isWhole ? "" : "+"}`, ...(now(node) || before(node)) };
    if (node.of && last.get(node.of) === "error") return { tone: "bad" };
    return node.id === START || arriving.some(({ key }) => taken.has(key)) ? { tone: "good" } : { dim: true };
  };
  const ofEdge = (/** @type {Arrow} */ { key, kind }) => (taken.has(key) ? { tone: EDGE_TONES[kind ?? ""] ?? "good" } : { dim: true });
  return { ofNode, ofEdge };
}
