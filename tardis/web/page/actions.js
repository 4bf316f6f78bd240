// What an operator can do to events and client ids. Whatever destroys, or touches many events, is counted and confirmed first.

import { clientPath, job, post } from "./api.js";
import { ask } from "./dialog.js";
import { clock, now, sentence, some } from "./format.js";
import { button, name } from "./parts.js";
import { refresh } from "./resources.js";
import { link } from "./routes.js";
import { toast } from "./toast.js";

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

/** The buttons for one event, in the state that it has for this client id. */
export function eventButtons(id, { seq, state, damaged }) {
  const paths =
    state === "dead"
      ? [!damaged && "dead/resend", "dead/discard"]
      : [["backing_off", "delayed"].includes(state) && "pending/retry", "pending/dead", "pending/discard"];
  return paths.map((path) => path && eventsButton(id, path, { seqs: [seq] }, ""));
}

export const cancelButton = ({ seq }) => eventsButton(null, "delayed/cancel", { seqs: [seq] }, "");

/** The buttons for every event that a list's filter matches. The router's own list has no client id. */
export function listButtons(id, list, filter) {
  const which = Object.keys(filter).length ? " matching" : " all";
  const paths = Object.keys(ON_EVENTS).filter((path) => path.startsWith(list));
  return paths.map((path) => eventsButton(id, path, filter, which));
}

function eventsButton(id, path, filter, which) {
  const { verb, done, noun, effect, confirm, danger, yes = verb, dismiss } = ON_EVENTS[path];
  const url = id ? clientPath(id, path) : `v1/${path}`;
  const label = verb.replace(/^\w+/, `$&${which}`);
  const act = async (body, onProgress) => `${done} ${some((await job(url, body, { onProgress })).count, noun)}.`;
  const countFirst = async (_, watching) => {
    const { count, last_seq } = await job(url, { ...filter, dry_run: true }, watching);
    if (!count) return { text: path === "pending/retry" ? "No matching event is waiting for a retry." : "No event matches any more." };
    const run = (_, { onProgress }) => act({ ...filter, last_seq }, onProgress);
    return { text: [some(count, noun), id && [" of ", name(id)], ` ${effect}.`], verb: yes, dismiss, danger, run };
  };
  const onclick = () => (confirm || which ? ask(`${label}?`, { text: COUNTING, dismiss, run: countFirst }) : atOnce(() => act(filter)));
  return button(label, onclick, danger ? "small danger" : "small");
}

export async function atOnce(run) {
  try {
    toast(await run());
  } catch (error) {
    toast(sentence(error.message), "bad");
  }
  refresh();
}

const named = (pattern) => (pattern === "*" ? "all types" : pattern);

async function setPaused(id, path, done, pattern) {
  await post(clientPath(id, path), { types: [pattern] });
  return `${done} ${named(pattern)}.`;
}

export const resume = (id, pattern) => atOnce(() => setPaused(id, "resume", "Resumed", pattern));

export function pause(id, pattern = "*") {
  ask("Pause delivery", {
    text: ["Events go on collecting for ", name(id), " until you resume. Those in flight finish."],
    fields: [{ name: "type", label: "Type", value: pattern, required: true, hint: "A type or a pattern; * is all of them." }],
    verb: "Pause",
    run: ({ type }) => setPaused(id, "pause", "Paused", type),
  });
}

export function replay(id) {
  const path = clientPath(id, "replay");
  const countFirst = async ({ type = "*", ...times }, watching) => {
    const body = { ...times, types: [type] };
    const { count, expired, history_from } = await job(path, { ...body, dry_run: true }, watching);
    const reach = [history_from && ` History only reaches back to ${clock(history_from)}.`, expired > 0 && ` It passes over ${some(expired, "expired event")}.`];
    if (!count) return { text: ["No retained event matches, other than those that it still holds.", reach] };
    return {
      text: [`${some(count, "event")} will be delivered to `, name(id), ", even those that it has acked before.", reach],
      verb: "Replay",
      run: async (_, { onProgress }) => `Replayed ${some((await job(path, body, { onProgress })).count, "event")}.`,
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
    run: countFirst,
  });
}

export function unsubscribe(id, pattern) {
  const send = async (discard) => {
    const { discarded } = await post(clientPath(id, "unsubscribe"), { types: [pattern], discard });
    return `Unsubscribed from ${pattern}${discarded ? ` and discarded ${some(discarded, "event")}` : ""}.`;
  };
  const offerToDiscard = (error) => {
    if (error.code !== "would_strand") throw error;
    return { text: sentence(error.message), verb: "Discard them and unsubscribe", danger: true, run: () => send(true) };
  };
  ask("Unsubscribe?", {
    text: [name(id), " will no longer be given events of ", name(pattern), "."],
    verb: "Unsubscribe",
    danger: true,
    run: () => send(false).catch(offerToDiscard),
  });
}

export function remove(id, delayed) {
  const path = clientPath(id, "remove");
  const countFirst = async (_, watching) => {
    const { count, pending, dead } = await job(path, { dry_run: true }, watching);
    const run = async (_, { onProgress, signal }) => {
      await job(path, { discard: count > 0 }, { onProgress });
      if (!signal.aborted) location.hash = link([]);
      return `Removed ${id}.`;
    };
    const lost = `${some(pending, "pending event")} and ${some(dead, "dead letter")}`;
    const kept = delayed > 0 && " Its delayed events stay with the router, and reach it if it subscribes again before they are due.";
    const text = ["Removing ", name(id), ` discards ${lost}, with its subscriptions and counts. This cannot be undone.`, kept];
    return { text, verb: "Remove", danger: true, run };
  };
  ask("Remove this client id?", { text: COUNTING, run: countFirst });
}
