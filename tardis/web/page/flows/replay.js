// @ts-check
// Reads a run's history from the start, to tell which edges it took and how it left each step.
// That a step has finished does not mean that its edge was taken: the run may have been called off meanwhile.

import { cause, shapeOf, START } from "./shape.js";

/**
 * @typedef {import("./run-types.js").Entry} Entry
 * @typedef {import("./run-types.js").FlowDocument} FlowDocument
 * @typedef {{key: string, from: string, to: string, causes: string[]}} Edge
 * @typedef {{isHalted: boolean, arrived: number}} Frame A fork or a transaction that is under way, or the run itself.
 */

/** The entries that lead on by the same edge as another. */
const SAME_EDGE = /** @type {Record<string, string>} */ ({ passed: "finished", unusable: "error", in_doubt: "error" });
const LEAVING = ["finished", "passed", "error", "unusable", "in_doubt", "signal", "timeout", "stopped"];
const UNDO_LEAD = /^(item \d+: )?the undo \S+: /;

/**
 * The history, with `isUndo` on each entry that is about a step's undo and not about the step.
 * @param {Entry[]} history
 */
export function withUndos(history) {
  const undoing = new Set();
  return history.map((entry) => {
    const { what, step, detail } = entry;
    if (what === "undoing") undoing.add(step);
    if (what === "entered") undoing.delete(step);
    const isUndo = undoing.has(step) || ["undone", "skipped"].includes(what) || UNDO_LEAD.test(detail ?? "");
    if (["undone", "skipped"].includes(what)) undoing.delete(step);
    return { ...entry, isUndo };
  });
}

/**
 * For each step, the chains of forks and transactions that it lies in, from the outermost. A step without edges may have several.
 * @param {FlowDocument} document
 */
function nesting({ start, steps }) {
  /** @type {Map<string, string[][]>} */
  const chains = new Map();
  const queue = [{ id: start, chain: [START] }];
  for (const { id, chain } of queue) {
    const known = chains.get(id) ?? [];
    if (known.some((other) => other.at(-1) === chain.at(-1))) continue;
    chains.set(id, [...known, chain]);
    const step = steps[id];
    const onward = [step.next, step.on_failure, step.on_timeout, ...Object.values(step.outcomes ?? {}), ...Object.values(step.signals ?? {})];
    for (const to of onward) if (to && to !== "end" && steps[to].kind !== "join") queue.push({ id: to, chain });
    for (const to of [step.start ?? step.branches ?? []].flat()) queue.push({ id: to, chain: [...chain, id] });
    if (step.join) queue.push({ id: step.join, chain });
  }
  return chains;
}

/**
 * The numbers of the entries after which their step went on. While a failing map waits for its other items, their errors
 * read just like the map's own, which is the last.
 * @param {(Entry & {isUndo: boolean})[]} entries
 * @param {string[]} active
 */
function notTheLast(entries, active) {
  /** @type {Set<string | null>} */
  const goesOn = new Set(active);
  const numbers = new Set();
  for (const { number, what, step, isUndo } of entries.toReversed()) {
    if (isUndo) continue;
    if (goesOn.has(step)) numbers.add(number);
    if (what === "entered") goesOn.delete(step);
    else goesOn.add(step);
  }
  return numbers;
}

/**
 * `taken` has the keys of edges, `last` each step's last entry of its own, `undos` the last about its undo, and `halted` the
 * forks and transactions that were called off with something around them.
 * @param {Entry[]} history
 * @param {FlowDocument} document
 * @param {string[]} active The steps that are under way, not counting undos.
 */
export function replay(history, document, active) {
  const entries = withUndos(history);
  const interim = notTheLast(entries, active);
  const { steps } = document;
  const chains = nesting(document);
  /** @type {Map<string, Edge[]>} */
  const byCause = new Map();
  for (const edge of /** @type {Edge[]} */ (shapeOf(/** @type {any} */ (document)).edges)) {
    for (const each of new Set(edge.causes)) byCause.set(each, [...(byCause.get(each) ?? []), edge]);
  }
  /** @type {Map<string, Frame>} */
  const frames = new Map([[START, { isHalted: false, arrived: 0 }]]);
  /** @type {Map<string, string>[]} */
  const [last, undos] = [new Map(), new Map()];
  /** @type {Set<string>[]} */
  const [taken, halted] = [new Set(), new Set()];
  /** @type {Map<string, number>} */
  const visits = new Map();
  /** @type {{edge: Edge, at: string}[]} Edges that were taken if their step is entered in the same moment. */
  let offered = [];
  let number = -1;

  const isLive = (/** @type {string[]} */ chain) => chain.every((id) => frames.get(id)?.isHalted === false);
  const halt = (/** @type {string} */ id) => {
    Object.assign(frames.get(id) ?? {}, { isHalted: true });
    for (const inner of frames.keys()) if (chains.get(inner)?.some((chain) => chain.includes(id))) halted.add(inner);
  };
  /** @type {(edge: Edge, chain: string[]) => void} */
  const arrive = (edge, chain) => {
    const frame = chain[chain.length - 1];
    if (edge.to.startsWith("(end of ") && edge.to !== `(end of ${frame})` && edge.from !== edge.to.slice("(end of ".length, -1)) return;
    taken.add(edge.key);
    const fork = Object.hasOwn(steps, edge.to) && frames.get(frame);
    if (fork && ++fork.arrived === steps[edge.to].need) halt(frame);
  };

  for (const entry of entries) {
    const { at, what, step, detail, isUndo } = entry;
    // Across a gap in the history, nothing is known of the forks and transactions but that their steps go on.
    if (entry.number > number + 1) for (const id of chains.keys()) if (steps[id].start || steps[id].branches) frames.set(id, { isHalted: false, arrived: -Infinity });
    number = entry.number;
    offered = offered.filter((offer) => offer.at === at);
    if (what === "cancelling") halt(START);
    if (step !== null && isUndo && undos.get(step) !== "skipped") undos.set(step, what);
    if (isUndo || (step === null ? what !== "started" : !Object.hasOwn(steps, step))) continue;

    const live = step === null ? [] : (chains.get(step) ?? []).filter(isLive);
    if (step !== null) {
      last.set(step, what);
      if (what === "entered") {
        visits.set(step, (visits.get(step) ?? 0) + 1);
        if (undos.get(step) !== "skipped") undos.delete(step);
        halted.delete(step);
        for (const { edge } of offered) if (edge.to === step) taken.add(edge.key);
        if (steps[step].start || steps[step].branches) frames.set(step, { isHalted: false, arrived: 0 });
        if (steps[step].kind === "join") for (const id of frames.keys()) if (steps[id]?.join === step) frames.delete(id);
      } else if (LEAVING.includes(what)) frames.delete(step);
    }
    if (step !== null && steps[step].kind === "map" && interim.has(number)) continue;
    const kind = SAME_EDGE[what] ?? what;
    for (const edge of byCause.get(cause(kind, step, what === "passed" ? null : detail)) ?? []) {
      if (Object.hasOwn(steps, edge.to) && steps[edge.to].kind !== "join") offered.push({ edge, at });
      else for (const chain of live) arrive(edge, chain);
    }
    const fails = step !== null && (kind === "error" ? !steps[step].on_failure : what === "timeout" && steps[step].signals && !steps[step].on_timeout);
    for (const chain of fails ? live : []) halt(chain.findLast((id) => !steps[id]?.branches) ?? START);
  }
  // A fork that has ended by itself leaves no entry, so only one with a join is known to have been called off.
  for (const id of halted) if (steps[id].branches && !steps[id].join) halted.delete(id);
  return { taken, last, undos, visits, halted };
}
