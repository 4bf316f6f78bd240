// What an operator can do to events and client ids. Whatever destroys, or touches many events, is counted and confirmed first.

import { clientPath } from "./api.js";
import { ask } from "./dialog.js";
import { clock, count, now, some } from "./format.js";
import { name } from "./parts.js";
import { actionButton, atOnce, carryOut, countAndAsk, dryRun } from "./plans.js";
import { isAdmin, may, mayHandle } from "./rights.js";
import { link } from "./routes.js";

const ON_EVENTS = {
  "pending/retry": { verb: "Retry", done: "Retried", noun: "pending event", effect: "will be tried now, without waiting" },
  "pending/dead": { verb: "Make dead", done: "Made dead:", noun: "pending event", effect: "will be set aside, to resend or discard later", confirm: true },
  "pending/discard": { verb: "Discard", done: "Discarded", noun: "pending event", effect: "will be discarded, for this client id alone. This cannot be undone", confirm: true, danger: true },
  "dead/resend": { verb: "Resend", done: "Resent", noun: "dead letter", effect: "will be delivered again, to this client id alone" },
  "dead/discard": { verb: "Discard", done: "Discarded", noun: "dead letter", effect: "will be discarded. This cannot be undone", confirm: true, danger: true },
  "delayed/cancel": {
    verb: "Cancel",
    done: "Cancelled",
    noun: "delayed event",
    effect: "will be cancelled for every client id, including any that subscribes later. This cannot be undone",
    confirm: true,
    danger: true,
    yes: "Cancel for everyone",
    dismiss: "Keep",
  },
};

const COUNTING = "Counting…";
const DISCARD_NEW = { name: "discard_new", type: "checkbox", label: "Also discard the events that arrive before I confirm" };

const confirmed = (title, path, body, question, dismiss) => ask(title, { text: COUNTING, dismiss, run: (_, watching) => countAndAsk(path, body, question, watching) });
const spared = (counted, done) => (counted > done ? ` The other ${count(counted - done)} had finished or changed meanwhile.` : "");

function isAllowed(id, path, type) {
  if (path === "delayed/cancel") return may("publish", type);
  return ["pending/retry", "dead/resend"].includes(path) ? mayHandle(id, type) : isAdmin();
}

/** The buttons for one event, in the state that it has for this client id. */
export function eventButtons(id, event) {
  const { seq, state, damaged, type } = event;
  const paths =
    state === "dead"
      ? [!damaged && "dead/resend", "dead/discard"]
      : [["backing_off", "delayed"].includes(state) && "pending/retry", "pending/dead", "pending/discard"];
  return paths.map((path) => path && isAllowed(id, path, type) && eventsButton(id, path, { seqs: [seq] }, "", event));
}

export const cancelButton = (event) => isAllowed(null, "delayed/cancel", event.type) && eventsButton(null, "delayed/cancel", { seqs: [event.seq] }, "", event);

/** The buttons for every event that a list's filter matches. The router's own list has no client id. */
export function listButtons(id, list, filter) {
  const which = Object.keys(filter).length ? " matching" : " all";
  const type = id || filter.ids || filter.seqs ? undefined : (filter.type ?? "*");
  const paths = Object.keys(ON_EVENTS).filter((path) => path.startsWith(list) && isAllowed(id, path, type));
  return paths.map((path) => eventsButton(id, path, filter, which));
}

function eventsButton(id, path, filter, which, event) {
  const { verb, done, noun, effect, confirm, danger, yes = verb, dismiss } = ON_EVENTS[path];
  const url = id ? clientPath(id, path) : `v1/${path}`;
  const label = verb.replace(/^\w+/, `$&${which}`);
  const told = (result) => `${done} ${some(result.count, noun)}.`;
  const question = ({ count: counted, in_flight }) => {
    if (!counted) return { text: path === "pending/retry" ? "No matching event is waiting for a retry." : "No event matches any more." };
    const what = event ? [`The ${noun} `, event.id && [name(event.id), " "], "(", event.type && `${event.type}, `, `seq ${event.seq})`] : some(counted, noun);
    const running = in_flight > 0 && ` A node is running ${event ? "it" : `${count(in_flight)} of them`} and is not interrupted, so later events of the same key wait until it is done.`;
    return { text: [what, id && [" of ", name(id)], ` ${effect}.`, running], verb: yes, dismiss, danger, done: (result) => told(result) + spared(counted, result.count) };
  };
  const direct = () => atOnce(url, filter, (result) => (result.count ? told(result) : "That event had finished or changed, so nothing was done."));
  return actionButton(label, confirm || which ? () => confirmed(`${label}?`, url, filter, question, dismiss) : direct, danger ? "small danger" : "small");
}

const named = (pattern) => (pattern === "*" ? "all types" : pattern);

export function resume(id, pattern) {
  const done = ({ paused }) => (paused.length ? `Ended the pause of ${named(pattern)}. Still paused: ${paused.map(named).join(", ")}.` : `Resumed ${named(pattern)}.`);
  return atOnce(clientPath(id, "resume"), { types: [pattern], exact: true }, done);
}

export const resumeButton = (id, pattern) => isAdmin() && actionButton("Resume", () => resume(id, pattern), "small");

export function pause(id, pattern = "*") {
  const run = async ({ type }) => {
    const counted = await dryRun(clientPath(id, "pause"), { types: [type] });
    const send = () => carryOut(counted).then(() => `Paused ${named(type)}.`);
    if (!counted.unmatched.length) return send();
    const text = [name(type), " matches no subscription of ", name(id), " and no type that it has received, so this may hold nothing back. A name without * matches only that one type."];
    return { text, verb: "Pause anyway", run: send };
  };
  ask("Pause delivery", {
    text: ["Events go on collecting for ", name(id), " until you resume. Those in flight finish."],
    fields: [{ name: "type", label: "Type", value: pattern, required: true, hint: "A type or a pattern; * is all of them." }],
    verb: "Pause",
    run,
  });
}

export function replay(id) {
  const question = ({ count: counted, discarded, expired, history_from }) => {
    const reach = [history_from && ` History only reaches back to ${clock(history_from)}.`, expired > 0 && ` It passes over ${some(expired, "expired event")}.`];
    if (!counted) return { text: ["No retained event matches, other than those that it still holds.", reach] };
    const returning = discarded > 0 && [" That includes ", name(some(discarded, "event")), " that had been discarded."];
    return {
      text: [`${some(counted, "event")} will be delivered to `, name(id), ", even those that it has acked before.", returning, reach],
      verb: "Replay",
      done: (result) => `Replayed ${some(result.count, "event")}.${spared(counted, result.count)}`,
    };
  };
  ask("Replay history", {
    text: ["Deliver past events to ", name(id), " again. No other client id gets them. A delayed event counts from when it came due."],
    fields: [
      { name: "since", label: "From", type: "datetime-local", value: now() - 3600 * 1000 },
      { name: "until", label: "Until", type: "datetime-local", hint: "Empty means now." },
      { name: "type", label: "Type", placeholder: "All that it subscribes to" },
    ],
    verb: "Count events",
    run: ({ type = "*", ...times }, watching) => countAndAsk(clientPath(id, "replay"), { ...times, types: [type] }, question, watching),
  });
}

export function unsubscribe(id, pattern) {
  const discard = isAdmin();
  const question = ({ discarded }, isRecount) => {
    const text = [name(id), " will no longer be given events of ", name(pattern), "."];
    const stranded = ` It has ${some(discarded, "unfinished event")} that no other subscription matches`;
    if (discarded && !discard) return { text: `${stranded}, and only an admin's token may discard them.` };
    return {
      text: [text, discarded ? `${stranded}. Discarding them cannot be undone.` : " No event will be discarded."],
      fields: isRecount && discard ? [DISCARD_NEW] : undefined,
      verb: discarded ? "Discard them and unsubscribe" : "Unsubscribe",
      danger: true,
      done: (result) => `Unsubscribed from ${pattern}${result.discarded ? ` and discarded ${some(result.discarded, "event")}` : ""}.`,
    };
  };
  confirmed("Unsubscribe?", clientPath(id, "unsubscribe"), { types: [pattern], discard }, question);
}

export function remove(id, delayed) {
  const lost = ({ pending, dead }) => `${some(pending, "pending event")} and ${some(dead, "dead letter")}`;
  const done = (result, { signal }) => {
    if (!signal.aborted) location.hash = link([]);
    return `Removed ${id}${result.count ? `, and discarded ${lost(result)}` : ""}.`;
  };
  const question = (counted, isRecount) => {
    const runs = /^flows\.[^.]+\.runs$/.test(id) ? " That is where its flows keep their runs, so those that are waiting are lost too." : "";
    const state = counted.states > 0 && ` It also deletes the state of ${some(counted.states, "key")}.${runs}`;
    const kept = delayed > 0 && " Its delayed events stay with the router, and reach it if it subscribes again before they are due.";
    const text = ["Removing ", name(id), ` discards ${lost(counted)}, with its subscriptions, schedules and counts.`, state, " This cannot be undone.", kept];
    return { text, fields: isRecount ? [DISCARD_NEW] : undefined, verb: "Remove", danger: true, done };
  };
  confirmed("Remove this client id?", clientPath(id, "remove"), {}, question);
}

export function removeSchedule(schedule, path) {
  const question = ({ discarded }) => ({
    text: [name(schedule), ` will tick no more, and ${some(discarded, "unfinished tick")} will be discarded.`],
    verb: "Remove",
    danger: true,
    done: (result) => `Removed ${schedule}, and discarded ${some(result.discarded, "tick")}.`,
  });
  confirmed("Remove this schedule?", path, {}, question);
}
