// @ts-check
// Which runs of a flow cannot go on, because no running worker has a function that they need.

import { h } from "../dom.js";
import { some } from "../format.js";
import { name, notice } from "../parts.js";
import { appInfo, flowLink, revision, runPage, wholeRun, workers } from "./data.js";

/**
 * @typedef {{revision: string, step: string, runs: number, needs: string}} Missing
 * @typedef {{clients: object[], attention: {kind: string, app?: string}[]}} Status
 */

/** A browser has six connections to the router, so only this many steps have a run of theirs read. */
const MOST_SAMPLED = 4;

/**
 * @param {Status} status
 * @param {string} app
 * @param {string} flow
 * @param {Record<string, number>} counts
 * @returns {Missing[]}
 */
export function missingAt(status, app, flow, counts) {
  const info = appInfo(app).data;
  if (!info?.workers || !workers(status, app)) return [];
  const had = new Set(info.functions.map((/** @type {{name: string}} */ each) => each.name));
  let samples = status.attention.some((item) => item.kind === "no_function" && item.app === app) ? MOST_SAMPLED : 0;
  return Object.entries(counts).flatMap(([label, runs]) => {
    if (!runs || !label.startsWith(`step=${flow}/`)) return [];
    const [, id, step] = label.split("/");
    const { run: called } = revision(app, id).data?.document?.steps[step] ?? {};
    if (!called) return [];
    if (!had.has(called)) return [{ revision: id, step, runs, needs: called }];
    // Whether a run is at the step's undo or its reduce, only the run can say.
    const first = samples-- > 0 && runPage(app, label, undefined, runs).data?.runs[0];
    /** @type {import("./run-types.js").Activity[]} */
    const activities = (first && wholeRun(app, flow, first.key).data?.run?.activities) || [];
    const needs = activities.find((each) => each.step === step && each.state === "no_worker")?.function;
    return needs ? [{ revision: id, step, runs, needs }] : [];
  });
}

/**
 * @param {string} app
 * @param {string} flow
 * @param {Missing[]} missing
 */
export function missingNotice(app, flow, missing) {
  const line = (/** @type {Missing} */ { revision: id, step, runs, needs }) =>
    h("p", { key: `${id}/${step}` }, "No running worker has ", name(needs), ", which the step ", name(step), " needs. Revision ", h("code", id.slice(0, 7)), " has ", h("a", { href: flowLink(app, flow, { revision: id, step }) }, `${some(runs, "run")} there`), ".");
  return missing.length > 0 && notice("warn", missing.map(line));
}
