// @ts-check
// Every action is a dry run, and then the confirmation of its plan. The router does just what it counted, and once.

import { job } from "./api.js";
import { sentence } from "./format.js";
import { button } from "./parts.js";
import { refresh } from "./resources.js";
import { toast } from "./toast.js";

/**
 * @typedef {Record<string, any>} Answer
 * @typedef {{onProgress?: (step: Answer) => void, signal?: AbortSignal}} Watching
 * @typedef {import("./api.js").Failure & {code?: string}} Failure
 * @typedef {object} Step A step of the dialog.
 * @property {unknown} [text]
 * @property {string} [verb]
 * @property {string} [warning]
 * @property {(values: Answer, watching: Watching) => Promise<Step | string>} [run]
 * @typedef {Step & {done?: (result: Answer, watching: Watching) => string}} Question
 */

/** A press within this many milliseconds of the last one's answer is the same press. */
const SAME_PRESS = 1000;

/** @type {(path: string, body: Answer, watching?: Watching) => Promise<Answer>} */
export const dryRun = (path, body, watching) => job(path, { ...body, dry_run: true }, watching);

/** @type {(counted: Answer, body?: Answer, watching?: Watching) => Promise<Answer>} */
export const carryOut = (counted, body = {}, watching = {}) => job(`v1/plans/${counted.plan}`, body, watching);

/**
 * Counts, and gives the dialog's step that asks. If the router then refuses the plan, it counts and asks again.
 * @param {string} path
 * @param {Answer} body
 * @param {(counted: Answer, isRecount: boolean) => Question} question Without `done`, there is nothing to confirm.
 * @param {Watching} watching
 * @param {string} [warning] Why it asks again.
 * @returns {Promise<Step>}
 */
export async function countAndAsk(path, body, question, watching, warning) {
  const counted = await dryRun(path, body, watching);
  const { done, ...step } = question(counted, Boolean(warning));
  if (!done) return { ...step, warning };
  /** @type {Step["run"]} */
  const run = async ({ discard_new }, watching) => {
    try {
      // It gets no signal, because the work goes on if the dialog is hidden.
      return done(await carryOut(counted, { discard_new: Boolean(discard_new) }, { onProgress: watching.onProgress }), watching);
    } catch (caught) {
      const error = /** @type {Failure} */ (caught);
      if (error.code === "no_answer") throw new Error("the router's answer was lost. Press again: it will not be done twice");
      if (error.code === undefined || watching.signal?.aborted) throw error;
      return countAndAsk(path, body, question, watching, sentence(error.message.replace(/; count again$/, "")));
    }
  };
  return { ...step, warning, run };
}

/**
 * The dry runs of presses that are under way, have just been answered, or have lost their answers.
 * @type {Map<string, Promise<Answer>>}
 */
const presses = new Map();

/**
 * Does what needs no question, and tells the result. A repeated press confirms the same plan.
 * @param {string} path
 * @param {Answer} body
 * @param {(result: Answer) => string} done
 */
export async function atOnce(path, body, done) {
  const key = path + JSON.stringify(body);
  const counting = presses.get(key) ?? dryRun(path, body);
  const forget = () => presses.get(key) === counting && presses.delete(key);
  let counted;
  presses.set(key, counting);
  try {
    counted = await counting;
    toast(done(await carryOut(counted)));
    setTimeout(forget, SAME_PRESS);
  } catch (caught) {
    const error = /** @type {Failure} */ (caught);
    const isLost = counted && [undefined, "no_answer"].includes(error.code);
    if (!isLost) forget();
    toast(isLost ? "The router's answer was lost. Press again: it will not be done twice." : sentence(error.message), "bad");
  }
  refresh();
}

/**
 * A button that ignores the second half of a double click, by when another row may have moved under the pointer.
 * @param {unknown} label
 * @param {() => unknown} act
 * @param {string} [kind]
 */
export const actionButton = (label, act, kind) => button(label, (/** @type {MouseEvent} */ event) => event.detail < 2 && act(), kind);
