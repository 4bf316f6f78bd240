// One flow: how many runs are at each step and have each status, and a list of them.

import { h } from "../dom.js";
import { ago, between, count, short, some } from "../format.js";
import { form } from "../forms.js";
import { icon } from "../icons.js";
import { badge, card, empty, heading, loaded, name, pager, tile } from "../parts.js";
import { linkHere, route } from "../routes.js";
import { flowLink, revision, runCounts, runLink, runPage, stampOf, STATUSES } from "./data.js";
import { flowControls, revisionsCard } from "./editor/index.js";
import { choosing, crumbs, noWorker, statusBadge, stepCard, withRevision } from "./flow-parts.js";
import { graph } from "./graph.js";

export function flow(status, app, flowName, { revision: current, retired }) {
  const shown = route().query.revision ?? current;
  const document = revision(app, shown).data?.document;
  const below = h("span.chips", document?.description, h("span", "Revision ", h("code", shown)), shown !== current && badge("warn", "Not current"), retired && badge("quiet", "Retired"));
  return [
    heading(name(flowName), { above: crumbs(app), below, aside: finder(app, flowName) }),
    flowControls(app, flowName),
    noWorker(status, app),
    loaded(runCounts(status, app), (counts) => [
      tiles(flowName, counts),
      h(
        "div.flow",
        card("Runs at each step", { aside: revisions(app, flowName, counts, current, shown) }, withRevision(app, shown, (document) => steps(document, shown, counts))),
        h("div.stack", stepCard(document), runs(app, flowName, shown, counts), revisionsCard(app, flowName)),
      ),
    ]),
  ];
}

function finder(app, flowName) {
  const label = "Open a run by its key";
  const props = { name: "key", type: "search", required: true, placeholder: label, "aria-label": label, autocomplete: "off", autocapitalize: "off" };
  return form("quick", ({ key }) => (location.hash = runLink(app, flowName, key)), icon("search"), h("input", props));
}

function tiles(flowName, counts) {
  const one = ([status, [tone, label, note]]) => {
    const number = counts[`status=${flowName}/${status}`] ?? 0;
    const chosen = route().query.status === status;
    const href = linkHere({ status: chosen ? null : status, step: null, cursor: null });
    return tile(label, count(number), note, { tone: number && ["parked", "failed"].includes(status) && tone, href, chosen });
  };
  return h("div.tiles", Object.entries(STATUSES).map(one));
}

/** Runs keep the revision that they began with, so each revision with runs at some step has a graph of its own. */
function revisions(app, flowName, counts, current, shown) {
  const inUse = Object.keys(counts).filter((label) => label.startsWith(`step=${flowName}/`)).map((label) => label.split("/")[1]);
  const all = [...new Set([current, shown, ...inUse].toSorted((a, b) => (b === current) - (a === current) || a.localeCompare(b)))];
  const way = (id) => {
    const props = { key: id, href: flowLink(app, flowName, { revision: id === current ? null : id }), "aria-current": id === shown && "true" };
    return h("a.button.small", props, id === current ? "Current" : h("code", id.slice(0, 7)), h("span.soft", some(counts[`revision=${flowName}/${id}`] ?? 0, "run")));
  };
  return all.length > 1 ? h("nav.buttons", { "aria-label": "Revisions" }, all.map(way)) : h("small", "Choose a step to list its runs.");
}

function steps(document, id, counts) {
  const ofNode = (node) => {
    const number = counts[`step=${document.name}/${id}/${node.id}`] ?? 0;
    return { ...choosing(node.id), says: some(number, "run"), ...(number && { mark: number < 100_000 ? count(number) : short(number), tone: node.kind === "wait" ? "violet" : "info" }) };
  };
  return graph(id, document, { ofNode });
}

function runs(app, flowName, shown, counts) {
  const { status, step, cursor } = route().query;
  let [label, title] = [`flow=${flowName}`, "All runs"];
  if (step) [label, title] = [`step=${flowName}/${shown}/${step}`, ["Runs at ", name(step)]];
  else if (status) [label, title] = [`status=${flowName}/${status}`, `${STATUSES[status]?.[1] ?? status} runs`];
  const total = counts[label] ?? 0;
  const aside = (step || status) && h("a.button.small.plain", { href: linkHere({ status: null, step: null, cursor: null }) }, "Show all");
  const list = ({ runs, next }) => [
    h("ul.runs", runs.map((run) => row(app, run))),
    pager(`${count(runs.length)} of ${some(total, "run")}, by key`, ["First page", cursor && linkHere({ cursor: null })], ["Next", next !== null && linkHere({ cursor: next })]),
  ];
  return card(title, { aside, key: "runs" }, total ? loaded(runPage(app, label, cursor, total), list) : empty(step || status ? "None just now" : "No runs yet"));
}

function row(app, run) {
  const said = run.error ?? (run.ended ? `took ${between(stampOf(run.started), stampOf(run.ended))}` : `at ${run.steps.join(", ")}`);
  const where = h(run.error && run.status !== "cancelled" ? "span.error-line.clip" : "small.clip", { title: run.error }, said);
  const when = h("small", { title: stampOf(run.updated) }, ago(stampOf(run.updated)));
  return h("li", { key: run.key }, h("a", { href: runLink(app, run.flow, run.key) }, h("span.name.strong", run.key), statusBadge(run), where, when));
}
