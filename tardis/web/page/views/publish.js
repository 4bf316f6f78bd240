// A form to publish one event.

import { post } from "../api.js";
import { h } from "../dom.js";
import { now, sentence } from "../format.js";
import { field, form } from "../forms.js";
import { redraw } from "../frames.js";
import { icon } from "../icons.js";
import { card, empty, failure, heading, notice } from "../parts.js";
import { actionButton } from "../plans.js";
import { keep, readPage } from "../resources.js";
import { may } from "../rights.js";
import { route, traceLink } from "../routes.js";
import { recipients } from "./event-parts.js";
import { readHeaders } from "./headers.js";

const SUGGESTED = 200;
const MOST_IDS = 1000;
const CLOCKS_DIFFER = 60_000;

/** What was sent keeps its event id until a field is changed, so that sending it again stores nothing new. */
async function send(state, values) {
  if (state.sending) return;
  const { payload = "", delay, headers, ...names } = values;
  if (state.sent !== JSON.stringify(values)) Object.assign(state, { sent: JSON.stringify(values), id: null, receipt: null, since: now() - CLOCKS_DIFFER });
  if (state.receipt) {
    state.receipt.duplicate = true;
    return redraw();
  }
  Object.assign(state, { sending: true, error: null, hasOwnId: Boolean(names.id), isDelayed: Number(delay) > 0 });
  redraw();
  try {
    const event = { ...names, payload, delay: delay && Number(delay), headers: headers && readHeaders(headers) };
    state.receipt = names.id ? await post("v1/events", event) : ((await earlier(state)) ?? (await postWithId(state, event)));
  } catch (error) {
    state.error = error;
  }
  state.sending = false;
  redraw();
}

/** The router forgets an id after its dedup window, but history still has the event. */
async function earlier({ id, since }) {
  const found = id && (await readPage("v1/events", { id, since: new Date(since).toISOString(), limit: 1, preview: 0 })).events[0];
  return found ? { ...found, duplicate: true } : null;
}

/** Without a key or a timer, the id decides the shard. So it tries others until one is this router's. */
async function postWithId(state, event) {
  for (let tries = 1; ; tries++) {
    state.id ??= `console-${crypto.getRandomValues(new BigUint64Array(1))[0].toString(36)}`;
    try {
      return await post("v1/events", { ...event, id: state.id });
    } catch (error) {
      if (error.code !== "wrong_shard" || event.key || event.timer || tries === MOST_IDS) throw error;
      state.id = null;
    }
  }
}

function another(state) {
  const again = () => {
    state.sent = null;
    document.querySelector(".compose form").requestSubmit();
  };
  return state.receipt && !state.hasOwnId && actionButton("Publish another", again);
}

export function publish(status) {
  if (!may("publish")) return [heading("Publish"), card(null, {}, empty("This token may not publish", "Sign in with one that has this right."))];
  const state = keep("publish", {});
  state.types ??= [...new Set(status.clients.flatMap((client) => Object.keys(client.publishes)))].sort().slice(0, SUGGESTED);
  return [
    heading("Publish", { below: "A real event: every client id that subscribes to its type gets it." }),
    card(
      null,
      { kind: "compose" },
      form(
        "",
        (values) => send(state, values),
        h(
          "div.stack",
          field({ name: "type", label: "Type", required: true, placeholder: "invoice.paid", list: "types", value: route().query.type }),
          h("datalist", { id: "types" }, state.types.map((value) => h("option", { value }))),
          field({ name: "payload", label: "Payload", rows: 13, placeholder: '{"number": 17}', hint: "Any text. It is delivered exactly as written." }),
        ),
        h(
          "fieldset.stack",
          { "aria-label": "Optional fields" },
          field({ name: "key", label: "Key", placeholder: "Optional", hint: "Events with one key are handled in order." }),
          field({ name: "id", label: "Event id", placeholder: "Optional", hint: "Sending an id again makes no second event." }),
          h("div.pair", field({ name: "delay", label: "Delay in seconds", type: "number", min: 0, step: "any", placeholder: "0" }), field({ name: "publisher", label: "Publisher", placeholder: "http" })),
          h("div.pair", field({ name: "timer", label: "Timer", placeholder: "Optional" }), field({ name: "expires", label: "Expires after", placeholder: "Never, or like 10m" })),
          field({ name: "group", label: "Group", placeholder: "Optional", hint: "Groups, such as tenants, take turns." }),
          field({ name: "headers", label: "Headers", rows: 3, placeholder: "name: value, one a line; or a JSON object" }),
        ),
        h("footer", h("button.button.primary", { "aria-disabled": state.sending && "true" }, icon("send"), "Publish"), h("div", { role: "status" }, outcome(state)), another(state)),
      ),
    ),
  ];
}

function outcome({ receipt, error, isDelayed }) {
  if (error && [0, 500, 502, 503, 504].includes(error.status)) {
    return notice("bad", `${sentence(error.message)} The event may have been stored. Press Publish again: it has the same id, so it is stored only once.`);
  }
  if (!receipt) return error && failure(error);
  const trace = h("a", { href: traceLink(receipt) }, "See its trace");
  if (isDelayed && !receipt.duplicate) return notice("good", `Published as seq ${receipt.seq}. When it comes due, it goes to every client id that subscribes by then.`, trace);
  const what = receipt.duplicate ? `Already published as seq ${receipt.seq}, to` : `Published as seq ${receipt.seq}, to`;
  return notice(receipt.subscribers.length ? "good" : "warn", h("div.chips", what, recipients(receipt.subscribers)), trace);
}
