// A flow of mode "stream": the rate and backlog on each edge, and the counts of each component.

import { h } from "../dom.js";
import { short, some } from "../format.js";
import { badge, card, figure, heading, name, notice, table } from "../parts.js";
import { keep, load } from "../resources.js";
import { clientLink } from "../routes.js";
import { pauseOf } from "../views/clients.js";
import { componentOf } from "./data.js";
import { flowControls, revisionsCard, watchFlow } from "./editor/index.js";
import { crumbs, noWorker, shardNote, withRevision } from "./flow-parts.js";
import { graph } from "./graph.js";
import { START } from "./shape.js";

/** A rate is the mean over this many answers. */
const SAMPLES = 6;

export function topology(status, app, flow, { revision, retired }) {
  const clients = new Map(status.clients.map((client) => [client.id, client]));
  const idOf = (step) => componentOf(app, flow, step);
  const below = h("span.chips", h("span", "Topology · revision ", h("code", revision)), retired && badge("quiet", "Retired"));
  const rateOf = rates(app, flow);
  const draw = (document) => {
    const inputs = (step) => Object.values(document.steps).filter(({ next, outcomes }) => [next, Object.values(outcomes ?? {})].flat(2).includes(step)).length + (step === document.start);
    const ofNode = ({ id }) => {
      const { dead = 0, backing_off: failing = 0, pending = 0 } = clients.get(idOf(id)) ?? {};
      const pause = pauseOf(clients.get(idOf(id)))?.toLowerCase();
      const trouble = dead ? { tone: "bad", word: `${short(dead)} dead` } : failing && { tone: "warn", word: `${short(failing)} failing` };
      const says = `${pause ? `${pause}, ` : ""}${some(pending, "pending event")}, ${some(dead, "dead letter")}`;
      return { href: clientLink(idOf(id)), says, ...(pause && { tone: "info", symbol: "pause", word: pause }), ...trouble };
    };
    const ofEdge = ({ from, to }) => {
      const rate = rateOf(from, to);
      const pending = clients.get(idOf(to))?.pending ?? 0;
      const backlog = `${short(pending)} ${pending && inputs(to) > 1 ? "shared" : "pending"}`;
      return { gauge: `${rate === null ? "–" : short(rate)}/s · ${backlog}`, tone: rate ? "info" : pending && "warn" };
    };
    const note = "Events a second, and those that the component has yet to finish. Where edges meet, that backlog is shared.";
    const rows = Object.keys(document.steps).map((step) => ({ step, ...clients.get(idOf(step)), id: idOf(step) }));
    const gone = status.clients
      .filter(({ id, pending, dead }) => id.startsWith(idOf("")) && pending + dead > 0 && !rows.some((row) => row.id === id))
      .map((client) => ({ ...client, step: client.id.slice(idOf("").length), isGone: true }));
    const drawing = h(
      "div.flow",
      card("Rate and backlog", {}, graph(revision, document, { ofNode, ofEdge, gauge: "999.9K/s · 999K pending" }), h("footer.pager", note)),
      h("div.stack", components([...rows, ...gone].map((row) => ({ ...row, moved: row.publishes?.[`flows.${app}.keyed.${flow}.${row.step}`] ?? 0 }))), revisionsCard(app, flow)),
    );
    return [gone.map(leftBehind), oldInputs(app, flow, rows), drawing];
  };
  return [heading(name(flow), { above: crumbs(app), below }), flowControls(app, flow), shardNote(status, app), noWorker(status, app), withRevision(app, revision, draw)];
}

function leftBehind({ id, step, pending, dead, nodes }) {
  const held = [pending > 0 && some(pending, "pending event"), dead > 0 && some(dead, "dead letter")].filter(Boolean).join(" and ");
  const fate = pending > 0 && (nodes ? " A worker is still running it." : " No worker is running it.");
  return notice("warn", [name(step), " is not in this revision, and still has ", h("a", { href: clientLink(id, pending ? "pending" : "dead") }, held), ".", fate]);
}

/** Edges that are gone, into components that are not. */
function oldInputs(app, flow, rows) {
  const draining = watchFlow(app, flow).data?.draining ?? [];
  const line = ({ client, type, unfinished }) =>
    notice("info", [name(rows.find(({ id }) => id === client).step), " still has ", h("a", { href: clientLink(client, "pending", { type }) }, some(unfinished, "unfinished event")), " from an input that this revision does not have."]);
  return draining.filter(({ client }) => rows.some(({ id }) => id === client)).map(line);
}

/** Gives a function from an edge to its events a second, which is null until there are two answers to compare. */
function rates(app, flow) {
  const { data } = load("v1/status/traffic", {}, { every: () => 1000 });
  const state = keep("rates", { samples: [] });
  if (data && data !== state.data) {
    const [own, edges] = [componentOf(app, flow, ""), `flows.${app}.edge.${flow}.`];
    const counts = new Map();
    for (const { client, type, count } of data.received) {
      if (!client.startsWith(own) || type.startsWith(`flows.${app}.keyed.`)) continue;
      const edge = `${type.startsWith(edges) ? type.slice(edges.length).split(".")[0] : START} ${client.slice(own.length)}`;
      counts.set(edge, (counts.get(edge) ?? 0) + count);
    }
    Object.assign(state, { data, samples: [...state.samples, { time: performance.now(), counts }].slice(-SAMPLES) });
  }
  const [first, last] = [state.samples[0], state.samples.at(-1)];
  const grown = (edge) => Math.max(0, (last.counts.get(edge) ?? 0) - (first.counts.get(edge) ?? 0));
  return (from, to) => (first === last ? null : (1000 * grown(`${from} ${to}`)) / (last.time - first.time));
}

function components(rows) {
  const columns = [
    { label: "Component", kind: "lead", cell: (row) => h("div.chips", h("a.name.strong", { href: clientLink(row.id) }, row.step), row.isGone && badge("warn", "Removed"), pauseOf(row) && badge("info", pauseOf(row))) },
    // A keyed component acks an input once to give it its key, and again when it has handled it.
    { label: "Handled", kind: "number", cell: ({ acked = 0, moved }) => figure(Math.max(0, acked - moved)) },
    { label: "Pending", kind: "number", cell: ({ id, pending }) => figure(pending, { href: clientLink(id, "pending") }) },
    { label: "Dead", kind: "number", cell: ({ id, dead }) => figure(dead, { href: clientLink(id, "dead"), tone: "bad" }) },
  ];
  return card("Components", {}, table("", columns, rows, ({ step }) => step));
}
