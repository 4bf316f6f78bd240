// The table of all client ids: filtered, sorted and paged here, since the status already holds them all.

import { h } from "../dom.js";
import { ago, count } from "../format.js";
import { quickFilter } from "../forms.js";
import { icon } from "../icons.js";
import { badge, card, empty, few, figure, none, pager, table } from "../parts.js";
import { clientLink, link, linkHere, route } from "../routes.js";
import { engineNote, isEngine, showsEngine, troubledIds } from "./engine.js";

const PAGE = 25;
const COUNTS = { published: "Published", delivered: "Delivered", acked: "Acked", pending: "Pending", in_flight: "In flight", dead: "Dead" };

export const UNDECLARED = "No live node declares this subscription, so its events collect";

export function clients(status) {
  const all = status.clients;
  const { q = "", sort, page } = route().query;
  const wanted = q.trim().toLowerCase();
  const has = (text) => text.toLowerCase().includes(wanted);
  const fitting = all.filter((client) => has(client.id) || client.subscriptions.some(has) || Object.keys(client.publishes).some(has));
  const troubled = troubledIds(status);
  const quiet = new Set(isEngine(wanted) ? [] : fitting.filter(({ id, app }) => app && !troubled.has(id)));
  const found = showsEngine() ? fitting : fitting.filter((client) => !quiet.has(client));
  const order = Object.hasOwn(COUNTS, sort) ? sort : null;
  if (order) found.sort((a, b) => b[order] - a[order]);
  const pages = Math.ceil(found.length / PAGE);
  const at = Math.max(1, Math.min(pages, parseInt(page) || 1));
  const rows = found.slice((at - 1) * PAGE, at * PAGE);
  const range = `${count((at - 1) * PAGE + 1)}–${count((at - 1) * PAGE + rows.length)} of ${count(found.length)}`;
  return card(
    ["Client ids ", h("span.faint", count(all.length))],
    { aside: quickFilter("Filter by id or type") },
    rows.length ? table("clients", columns(order, showsEngine() || isEngine(wanted)), rows, ({ id }) => id) : !quiet.size && empty("No client id matches", "The filter looks at ids and their types."),
    pages > 1 && pager(range, ["Previous", at > 1 && linkHere({ page: at - 1 })], ["Next", at < pages && linkHere({ page: at + 1 })]),
    engineNote(quiet.size, "client id"),
  );
}

function columns(order, withEngine) {
  // Whoever starts or steers a run publishes the engine's types.
  const published = ({ app, publishes }) => Object.keys(publishes).filter((type) => withEngine || app || !isEngine(type));
  const sorter = (label, sort) => h("a", { href: linkHere({ sort, page: null }) }, label);
  const counted = ([name, label]) => ({
    label,
    kind: "number",
    head: sorter(label, name),
    sorted: order === name && "descending",
    cell: (client) => figure(client[name], { href: ["pending", "dead"].includes(name) && clientLink(client.id, name), tone: name === "dead" && "bad" }),
  });
  return [
    { label: "Client id", kind: "lead", head: sorter("Client id", null), sorted: !order && "ascending", cell: identity },
    { label: "Publishes", kind: "wide", cell: (client) => chips(client, "publishes", published(client), []) },
    { label: "Subscribes to", kind: "wide", cell: (client) => chips(client, "subscribes", client.subscriptions, client.undeclared) },
    { label: "Nodes", head: "Nodes, last heard", kind: "wide", cell: nodes },
    ...Object.entries(COUNTS).map(counted),
  ];
}

export function pauseOf({ paused = [], unmatched_pauses: unmatched = [] } = {}) {
  return paused.length > unmatched.length ? (paused.includes("*") ? "Paused" : "Partly paused") : undefined;
}

const identity = (client) => h("div.chips", h("a.name.strong", { href: clientLink(client.id) }, client.id), condition(client));

/** Nothing, when there is nothing to say. */
export function condition(client) {
  return [
    pauseOf(client) && badge("info", pauseOf(client)),
    client.failing > 0 && badge("warn", "Failing"),
    client.hanging > 0 && badge("warn", "Slow or hung"),
    client.limited > 0 && badge("info", "At a limit"),
    client.catching_up && badge("info", "Catching up"),
  ];
}

function chips(client, what, types, undeclared) {
  const flagged = new Set(undeclared);
  const chip = (type) =>
    h(
      "a.chip",
      { key: type, href: link(["events"], { type }), class: flagged.has(type) && "warn", title: flagged.has(type) && UNDECLARED },
      flagged.has(type) && icon("warning"),
      type,
    );
  return types.length ? h("div.chips", few(`${what} ${client.id}`, [...new Set([...undeclared, ...types])], 3, chip)) : none();
}

function nodes(client) {
  if (!client.nodes) return client.subscriptions.length ? badge("warn", "No nodes") : none();
  const node = ({ name, last_heard }) => h("div.node", { key: name }, h("span", { title: name }, name), h("small", { title: last_heard }, ago(last_heard)));
  const unlisted = client.nodes - client.node_list.length;
  return h("div.nodes", few(`nodes ${client.id}`, client.node_list, 2, node), unlisted > 0 && h("small", ` and ${count(unlisted)} not listed`));
}
