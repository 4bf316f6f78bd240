// One flow: how many runs are at each step and have each status, and a list of them.

import { h } from "../dom.js";
import { ago, count, short, some } from "../format.js";
import { form } from "../forms.js";
import { icon } from "../icons.js";
import { badge, card, empty, heading, loaded, name, pager, tile } from "../parts.js";
import { linkHere, route } from "../routes.js";
import { flowLink, revision, runCounts, runLink, runPage, stampOf, STATUSES } from "./data.js";
import { flowControls, revisionsCard } from "./editor/index.js";
import { leftovers, summary } from "./endings.js";
import { choosing, crumbs, noWorker, shardNote, statusBadge, withRevision } from "./flow-parts.js";
import { graph } from "./graph.js";
import { missingAt, missingNotice } from "./missing.js";
import { stepCard } from "./step-card.js";

export function flow(status, app, flowName, { revision: current, retired }) {
  const shown = route().query.revision ?? current;
  const document = revision(app, shown).data?.document;
  const below = h("span.chips", document?.description, h("span", "Revision ", h("code", shown)), shown !== current && badge("warn", "Not current"), retired && badge("quiet", "Retired"));
  return [
    heading(name(flowName), { above: crumbs(app), below, aside: finder(app, flowName) }),
    flowControls(app, flowName, route().query.revision),
    shardNote(status, app),
    noWorker(status, app),
    loaded(runCounts(status, app), (counts) => {
      const missing = missingAt(status, app, flowName, counts);
      return [
        missingNotice(app, flowName, missing),
        tiles(flowName, counts),
        scope(flowName, counts, shown),
        h(
          "div.flow",
          card("Runs at each step", { aside: revisions(app, flowName, counts, current, shown) }, withRevision(app, shown, (document) => steps(document, shown, counts, missing))),
          h("div.stack", stepCard(app, shown), runs(app, flowName, shown, counts, missing), revisionsCard(app, flowName)),
        ),
      ];
    }),
  ];
}

/** On a shard without the catalog, which has runs but no graph. */
export function flowWithoutCatalog(status, app, flowName) {
  return [
    heading(name(flowName), { above: crumbs(app), aside: finder(app, flowName) }),
    shardNote(status, app),
    noWorker(status, app),
    loaded(runCounts(status, app), (counts) => [tiles(flowName, counts), scope(flowName, counts), runs(app, flowName, route().query.revision, counts, [])]),
  ];
}

/** Whether the URL names a revision that is counted by status. Runs that an earlier release stored are not. */
function isNarrowed(flowName, counts) {
  const { revision } = route().query;
  const sum = Object.keys(STATUSES).reduce((sum, status) => sum + (counts[`revision_status=${flowName}/${revision}/${status}`] ?? 0), 0);
  return Boolean(revision) && sum === (counts[`revision=${flowName}/${revision}`] ?? 0);
}

function statusLabel(flowName, counts, status) {
  return isNarrowed(flowName, counts) ? `revision_status=${flowName}/${route().query.revision}/${status}` : `status=${flowName}/${status}`;
}

/** Says whose runs the tiles count, where that is not plain. */
function scope(flowName, counts, shown) {
  const { revision } = route().query;
  const way = (label, revision) => h("a", { href: linkHere({ revision, step: null, cursor: null }) }, label);
  if (isNarrowed(flowName, counts)) return h("small.scope", "These counts are of revision ", h("code", revision), " only. ", way("Count all revisions", null));
  if (revision) return h("small.scope", "These counts are of all revisions, because some runs of this one were stored by an earlier release.");
  const isMixed = (counts[`flow=${flowName}`] ?? 0) > (counts[`revision=${flowName}/${shown}`] ?? 0);
  return shown && isMixed && h("small.scope", "These counts are of all revisions, while the graph has those of the current one. ", way("Count only the current one", shown));
}

function finder(app, flowName) {
  const label = "Open a run by its key";
  const props = { name: "key", type: "search", required: true, placeholder: label, "aria-label": label, autocomplete: "off", autocapitalize: "off" };
  return form("quick", ({ key }) => (location.hash = runLink(app, flowName, key)), icon("search"), h("input", props));
}

function tiles(flowName, counts) {
  const one = ([status, [tone, label, note]]) => {
    const number = counts[statusLabel(flowName, counts, status)] ?? 0;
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

function steps(document, id, counts, missing) {
  const ofNode = (node) => {
    const number = counts[`step=${document.name}/${id}/${node.id}`] ?? 0;
    const stuck = missing.some(({ revision, step }) => revision === id && step === node.id) && { tone: "warn", word: "no worker", says: `${some(number, "run")}, no worker` };
    return { ...choosing(node.id), says: some(number, "run"), ...(number && { mark: number < 100_000 ? count(number) : short(number), tone: node.kind === "wait" ? "violet" : "info" }), ...stuck };
  };
  return graph(id, document, { ofNode });
}

function runs(app, flowName, shown, counts, missing) {
  const { status, step, cursor, revision } = route().query;
  let [label, title] = revision ? [`revision=${flowName}/${revision}`, "Runs of this revision"] : [`flow=${flowName}`, "All runs"];
  if (step) [label, title] = [`step=${flowName}/${shown}/${step}`, ["Runs at ", name(step)]];
  else if (status) [label, title] = [statusLabel(flowName, counts, status), `${STATUSES[status]?.[1] ?? status} runs${revision && !isNarrowed(flowName, counts) ? " of all revisions" : ""}`];
  const total = counts[label] ?? 0;
  const aside = (step || status) && h("a.button.small.plain", { href: linkHere({ status: null, step: null, cursor: null }) }, "Show all");
  const list = ({ runs, next }) => [
    h("ul.runs", runs.map((run) => row(app, run, missing))),
    pager(`${count(runs.length)} of ${some(total, "run")}, by key`, ["First page", cursor && linkHere({ cursor: null })], ["Next", next !== null && linkHere({ cursor: next })]),
  ];
  return card(title, { aside, key: "runs" }, total ? loaded(runPage(app, label, cursor, total), list) : empty(step || status ? "None just now" : "No runs yet"));
}

function row(app, run, missing) {
  const said = summary(run);
  const where = h(run.error && run.status !== "cancelled" ? "span.error-line.clip" : "small.clip", { title: said }, said);
  const when = h("small", { title: stampOf(run.updated) }, ago(stampOf(run.updated)));
  const isStuck = run.status === "running" && missing.some(({ revision, step }) => revision === run.revision && run.steps.includes(step));
  const notes = [isStuck && badge("warn", "No worker has a function of its step"), ...leftovers(run)].filter(Boolean);
  return h("li", { key: run.key }, h("a", { href: runLink(app, run.flow, run.key) }, h("span.name.strong", run.key), statusBadge(run), where, when, notes.length > 0 && h("span.chips", notes)));
}
