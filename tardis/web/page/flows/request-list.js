// @ts-check
// The requests that were made of a run: those that wait for a worker, and what came of the others.

import { clientPath, get } from "../api.js";
import { ask } from "../dialog.js";
import { h } from "../dom.js";
import { ago, sentence } from "../format.js";
import { badge, card, few, name, notice } from "../parts.js";
import { actionButton, countAndAsk } from "../plans.js";
import { isAdmin } from "../rights.js";
import { step as entryOf } from "../views/trace.js";
import { runsOf } from "./data.js";

/** @typedef {import("./run-types.js").RunRequest} RunRequest */

const SHOWN = 4;
const KINDS = { start: "Start", signal: "Signal", cancel: "Cancel", retry: "Retry", skip: "Skip" };
const SYMBOLS = { start: "play", signal: "send", cancel: "cross", retry: "again", skip: "next" };
const TOO_LATE = ["moved_on", "ended"];
/** @type {Record<string, string>} */
const ANSWERS = {
  delivered: "The run took the signal.",
  kept: "No wait took it then, so it was kept for a later one.",
  kept_for_start: "There was no run then, so it was kept for the run's start.",
};

/** @param {RunRequest} request */
export const titleOf = ({ kind, name: signal }) => [KINDS[kind], signal && [" ", name(signal)]];

/** @param {RunRequest} request */
function standing({ state, code }) {
  if (state === "refused") return ["bad", TOO_LATE.includes(code ?? "") ? "Too late" : "Refused"];
  return state === "queued" ? ["warn", "Queued"] : ["good", "Carried out"];
}

/** @param {RunRequest} request */
export function outcomeOf({ state, code, message }) {
  if (state === "queued") return "It is stored, and waits for a worker, which will carry it out or refuse it.";
  // A refusal begins with the run's name, which keeps its case.
  return message ? message.replace(/\.?$/, ".") : (ANSWERS[code ?? ""] ?? "");
}

/**
 * What must not be missed: each request that waits, and the newest outcome if it is a refusal.
 * @param {string} app
 * @param {RunRequest[]} requests
 */
export function requestNotices(app, requests) {
  const newest = requests.findLast(({ state }) => state !== "queued");
  const queued = (/** @type {RunRequest} */ request) =>
    h("div", { key: request.seq }, notice("info", [h("strong", titleOf(request), ` is queued. `), outcomeOf(request)], isAdmin() && actionButton("Withdraw", () => withdraw(app, request), "small")));
  return [
    newest?.state === "refused" &&
      notice("warn", [h("strong", titleOf(newest), TOO_LATE.includes(newest.code ?? "") ? " came too late" : " was refused", `, ${ago(newest.at)}. `), outcomeOf(newest)]),
    few("queued requests", requests.filter(({ state }) => state === "queued"), SHOWN, queued),
  ];
}

/** @param {RunRequest[]} requests */
export function requestCard(requests) {
  /** @type {(request: RunRequest, index: number) => unknown} */
  const line = (request, index) => {
    const [tone, word] = standing(request);
    return entryOf(index, [tone, SYMBOLS[request.kind]], [titleOf(request), " ", badge(tone, word)], request.at, h("small", outcomeOf(request)));
  };
  const isOnlyItsStart = requests.every(({ kind, state }) => kind === "start" && state === "done");
  return !isOnlyItsStart && card("Requests", /** @type {object} */ ({ key: "requests", kind: "requests" }), h("ol.timeline", requests.map(line)));
}

/**
 * Discards the request's event, but only if it is still in the state in which it was found, and so with no worker.
 * @param {string} app
 * @param {RunRequest} request
 */
function withdraw(app, request) {
  const late = "A worker has taken it, so it can no longer be withdrawn. Its outcome shows on the run.";
  const done = (/** @type {Record<string, any>} */ { count }) => {
    if (!count) throw new Error("it was not withdrawn: a worker has taken it meanwhile, or someone else has discarded it");
    return sentence(`the ${request.kind} is withdrawn`);
  };
  const question = (/** @type {Record<string, any>} */ { count }) =>
    count ? { text: [titleOf(request), " will be discarded, and the run will never get it."], verb: "Withdraw it", dismiss: "Leave it queued", danger: true, done } : { text: late };
  /** @type {(values: object, watching: import("../plans.js").Watching) => Promise<object>} */
  const run = async (_, watching) => {
    const [event] = (await get(clientPath(runsOf(app), "pending"), { seq: request.seq, preview: 0 }, watching.signal)).events;
    if (!event || event.state === "in_flight") return { text: late };
    return countAndAsk(clientPath(runsOf(app), "pending/discard"), { seqs: [request.seq], state: event.state }, question, watching);
  };
  ask("Withdraw this request?", { text: "Looking for it…", dismiss: "Close", run });
}
