// @ts-check
// The dialog of a request on a run. It shows the router's preview for as long as it is open, and sends the request once.

import { post } from "../api.js";
import { ask } from "../dialog.js";
import { h } from "../dom.js";
import { sentence, some } from "../format.js";
import { redraw } from "../frames.js";
import { load } from "../resources.js";
import { flowPath, wholeRun } from "./data.js";
import { outcomeOf } from "./request-list.js";

/**
 * @typedef {import("./run-types.js").RunRequest} RunRequest
 * @typedef {{ok: boolean, code: string, message: string, at: string | null, after?: string}} Preview `after` is when a request was last carried out.
 * @typedef {Record<string, string>} Values
 * @typedef {object} Asking
 * @property {string} title
 * @property {"signal" | "cancel" | "retry" | "skip"} kind
 * @property {string} verb
 * @property {boolean} [danger]
 * @property {[string, string][]} [signals] The names to choose from, each with its label.
 * @property {object[]} [fields]
 * @property {(values: Values) => Values} members The payload's own members, each as JSON text.
 */

const EVERY = 500;
const MOVED = "The run has moved on, or taken another request, since you opened this. Read what the request would do now.";
const LOST = "The router's answer was lost, so the request may be stored already. Sending it again is safe: it counts once.";

/**
 * @param {string} app
 * @param {{flow: string, key: string}} run
 * @param {Asking} asking
 */
export function askOfRun(app, { flow, key }, { title, kind, verb, danger, signals, fields = [], members }) {
  const id = crypto.getRandomValues(new Uint32Array(3)).join("-");
  let name = signals?.[0][0];
  /** @type {Preview | undefined} The one on the screen. */
  let shown;
  /** @type {Map<string | undefined, Preview>} For each signal, the preview that the user is known to have read. */
  const read = new Map();
  /** @type {{event: object, message: string} | null} What was sent, unless the router is known not to have stored it. */
  let sent = null;
  let isLost = false;

  const choose = (/** @type {{target: HTMLSelectElement}} */ { target }) => {
    [name, shown] = [target.value, undefined];
    redraw();
  };
  const form = [...(signals ? [{ name: "signal", label: "Signal", options: signals, onchange: choose }] : []), ...fields];
  const hasMoved = () => /** @type {const} */ (["at", "code", "after"]).some((member) => shown?.[member] !== read.get(name)?.[member]);
  const accept = () => {
    if (shown) read.set(name, shown);
    redraw();
  };

  const now = () => {
    /** @type {RunRequest[]} */
    const requests = wholeRun(app, flow, key).data?.requests ?? [];
    if (sent && isLost) {
      const own = requests.find((request) => request.id === id);
      if (own) return { text: [`The ${kind} did reach the router. `, outcomeOf(own) || "It was carried out."], verb: null, run: null };
      return { warning: LOST, text: sent.message, verb: "Send again" };
    }
    if (sent) return { text: sent.message, fields: form };
    const how = { every: () => EVERY, read: (/** @type {string} */ path, /** @type {object} */ body) => post(path, body) };
    const { data, error } = load(flowPath(app, flow, "preview"), { kind, key, name }, /** @type {object} */ (how));
    shown = error || !data ? undefined : { ...data, after: requests.findLast(({ state }) => state === "done")?.at };
    if (!shown) return { text: error ? `What it would do is not known. ${sentence(error.message)}` : "Working out what it would do…", fields: form, isBlocked: true };
    if (!read.has(name)) read.set(name, shown);
    if (!shown.ok) return { warning: "The run would refuse this now.", text: shown.message, fields: form, isBlocked: true };
    const queued = requests.filter(({ state }) => state === "queued").length;
    const ahead = queued > 0 && `The run has ${some(queued, "queued request")} ahead of this one, which may change what this does or get it refused.`;
    const moved = hasMoved() && [MOVED, " ", h("button.button.small", { type: "button", onclick: accept }, "I have read it")];
    return { warning: moved || ahead, text: shown.message, fields: form, isBlocked: Boolean(moved) };
  };

  const run = async (/** @type {Values} */ values) => {
    if (!sent) {
      if (!shown?.ok || hasMoved()) throw new Error("nothing was sent: read what it would do first");
      const { at, message } = shown;
      // The members stay text, since parsing would turn 10.0 into 10.
      /** @type {Values} */
      const all = { ...members(values), ask: JSON.stringify(id), ...(at !== null && { at: JSON.stringify(at) }) };
      // Properties that a run cannot take would make a dead letter, which shows on no run.
      const checked = all.props && (await post(flowPath(app, flow, "preview"), { kind, key, name, props: all.props }));
      if (checked && !checked.ok) throw new Error(checked.message);
      const payload = `{${Object.entries(all).map(([member, text]) => `"${member}":${text}`).join(",")}}`;
      sent = { event: { type: `flows.${app}.run.${kind === "skip" ? "retry" : kind}`, key: `${flow}:${key}`, id: `console-${id}`, payload }, message };
    }
    try {
      await post("v1/events", sent.event);
    } catch (error) {
      const { isFinal } = /** @type {import("../api.js").Failure} */ (error);
      if (isFinal && !isLost) sent = null;
      else isLost = true;
      throw error;
    }
    return `The ${kind} is stored. Its outcome shows on the run.`;
  };
  // Closing takes nothing back, so the button must not say "Cancel".
  ask(title, { verb, danger, dismiss: "Close", now, run });
}
