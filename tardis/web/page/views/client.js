// One client id: its counts, nodes and subscriptions, and what can be done to it.

import { pause, remove, replay, resumeButton, unsubscribe } from "../actions.js";
import { clientPath } from "../api.js";
import { h } from "../dom.js";
import { age, ago, count, short, some } from "../format.js";
import { icon } from "../icons.js";
import { badge, button, buttons, card, empty, figure, heading, loaded, name, none, notice, table, tile } from "../parts.js";
import { load } from "../resources.js";
import { isAdmin, mayHandle } from "../rights.js";
import { clientLink, link } from "../routes.js";
import { condition, UNDECLARED } from "./clients.js";
import { errorLine, eventCell } from "./event-parts.js";
import { held } from "./held.js";
import { limitLines } from "./limits.js";
import { scheduleCard } from "./schedules.js";

/** The router counts the events behind a blocked key up to here. */
const LINE_COUNTED = 10_000;

export function client(status, id, tab) {
  const found = status.clients.find((client) => client.id === id);
  const above = [h("a", { href: link([]) }, "Overview"), " / Client id"];
  if (!found) {
    return [heading(name(id), { above }), card(null, {}, empty("No such client id", "It was removed, or has not published or subscribed yet."))];
  }
  const list = ["pending", "dead"].includes(tab) ? tab : null;
  const tabLink = (to, label, number) => h("a", { href: clientLink(id, to), "aria-current": to === list && "page" }, label, number > 0 && [" ", badge(to === "dead" ? "bad" : "quiet", short(number))]);
  const subscribes = found.subscriptions.length > 0;
  const aside = isAdmin() && buttons(
    subscribes && !found.paused.includes("*") && button([icon("pause"), "Pause"], () => pause(id)),
    subscribes && button([icon("again"), "Replay"], () => replay(id)),
    button([icon("bin"), "Remove"], () => remove(id, found.delayed), "danger"),
  );
  return [
    heading(name(id), { above, aside, below: h("span.chips", `${some(found.nodes, "node")} · ${some(found.subscriptions.length, "subscription")}`, condition(found)) }),
    found.paused.map((pattern) =>
      found.unmatched_pauses.includes(pattern)
        ? notice("warn", ["The pause of ", name(`“${pattern}”`), " matches no type that this client id has received. Other types are still delivered."], resumeButton(id, pattern))
        : notice("info", ["Delivery is paused for ", pattern === "*" ? "all types" : name(pattern), ". Events go on collecting."], resumeButton(id, pattern)),
    ),
    counts(found),
    h("nav.tabs", { "aria-label": "Parts of this client id" }, tabLink(null, "Summary"), tabLink("pending", "Pending", found.pending), tabLink("dead", "Dead letters", found.dead)),
    list ? held(found, list) : loaded(load(clientPath(id), {}, { every: () => 1000 }), summary),
  ];
}

function counts(client) {
  return h(
    "div.tiles",
    tile("Published", count(client.published), some(Object.keys(client.publishes).length, "type")),
    tile("Delivered", count(client.delivered), `${count(client.failed)} failed${client.expired ? ` · ${short(client.expired)} expired` : ""}`),
    tile("Acked", count(client.acked), `${count(client.in_flight)} in flight`),
    tile("Pending", count(client.pending), `${short(client.failing)} failing · ${short(client.delayed)} delayed`),
    tile("Oldest pending", client.oldest_pending_at ? age(client.oldest_pending_at) : "–", client.oldest_pending_at ? "since it was due" : "nothing is waiting"),
    tile("Dead letters", count(client.dead), client.dead ? "to resend or discard" : "none set aside", { tone: client.dead && "bad" }),
  );
}

function summary(client) {
  return [
    client.blocked_keys.length > 0 && blockedKeys(client),
    client.schedules > 0 && scheduleCard(client.id),
    h(
      "div.halves",
      subscriptions(client),
      nodes(client),
      types("Types received", client.received, "It has received nothing yet"),
      types("Types published", client.publishes, "It has published nothing yet", client.id),
    ),
  ];
}

function blockedKeys({ id, blocked_keys }) {
  const behind = ({ key, waiting }) => h("a", { href: clientLink(id, "pending", { key }) }, count(waiting), waiting >= LINE_COUNTED && "+");
  const why = ({ event, node, since }) => h("div", event?.last_failure && errorLine(event), node && h("div", `Running for ${age(since)} on `, name(node)));
  const columns = [
    { label: "Key", kind: "lead", cell: ({ key }) => h("span.name.strong", key) },
    { label: "Blocked by", kind: "wide", cell: ({ event, seq }) => (event ? eventCell(event) : `seq ${seq}, which is no longer pending`) },
    { label: "Why", kind: "wide error", cell: why },
    { label: "Attempts", kind: "number", cell: ({ event }) => (event ? figure(event.attempts) : none()) },
    { label: "Behind it", kind: "number", cell: behind },
  ];
  const aside = h("small", "Later events of a key wait until the first is acked, made dead or discarded, and no node is running it.");
  return card("Blocked keys", { aside }, table("blocked", columns, blocked_keys, ({ seq }) => seq));
}

function subscriptions({ id, subscriptions, undeclared, paused, max_attempts, limits }) {
  const about = (pattern) => [
    h("div.chips", h("span.name.strong", pattern), (paused.includes(pattern) || paused.includes("*")) && badge("info", "Paused")),
    h("small", max_attempts[pattern] ? `Dead after ${some(max_attempts[pattern], "attempt")}` : limits.subscriptions[pattern].options.schedule ? "Retries until the next tick" : "Retries until acked"),
    limitLines(id, pattern, limits.subscriptions[pattern]),
    undeclared.includes(pattern) && h("small.toned.warn", `${UNDECLARED}.`),
  ];
  const actions = (pattern) =>
    buttons(
      paused.includes(pattern) ? resumeButton(id, pattern) : isAdmin() && button("Pause", () => pause(id, pattern), "small"),
      mayHandle(id, pattern) && button("Unsubscribe", () => unsubscribe(id, pattern), "small danger"),
    );
  const columns = [
    { label: "Type", kind: "lead", cell: about },
    { label: "Actions", kind: "actions", cell: actions },
  ];
  const overAll = Object.keys(limits.client.options).length > 0 && h("div.over-all", h("strong", "All types together"), limitLines(id, null, limits.client));
  return card("Subscriptions", {}, overAll, subscriptions.length ? table("", columns, subscriptions, String) : empty("It subscribes to nothing"));
}

function nodes({ nodes, node_list }) {
  const columns = [
    { label: "Node", kind: "lead", cell: (node) => h("div.node", h("span", { title: node.name }, node.name)) },
    { label: "Over", cell: ({ transport }) => (transport === "ws" ? "WebSocket" : "HTTP") },
    { label: "Last heard", kind: "number", cell: ({ last_heard }) => h("span", { title: last_heard }, ago(last_heard)) },
    { label: "In flight", kind: "number", cell: ({ in_flight }) => figure(in_flight) },
  ];
  const aside = nodes > node_list.length && h("small", `The first ${node_list.length} of ${count(nodes)}`);
  return card("Nodes", { aside }, nodes ? table("", columns, node_list, (node) => node.name) : empty("No node is running"));
}

function types(title, counts, nothing, publisher) {
  const most = Math.max(...Object.values(counts));
  const row = ([type, number]) =>
    h("li", { key: type }, h("a.name", { href: link(["events"], { type, publisher }) }, type), h("progress", { value: number / most, "aria-hidden": "true" }), figure(number));
  return card(title, {}, most > 0 ? h("ul.shares", Object.entries(counts).sort().map(row)) : empty(nothing));
}
