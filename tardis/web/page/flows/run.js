// One run, on the graph of the revision that it began with.

import { h } from "../dom.js";
import { ago, between, indentJson } from "../format.js";
import { icon } from "../icons.js";
import { button, buttons, card, copyButton, empty, heading, loaded, moment, name, notice } from "../parts.js";
import { keep } from "../resources.js";
import { may } from "../rights.js";
import { link } from "../routes.js";
import { activities, missingFunctions } from "./activities.js";
import { flowLink, hasCatalog, revision, wholeRun, workers } from "./data.js";
import { leftovers } from "./endings.js";
import { crumbs, facts, noWorker, shardNote, statusBadge, withRevision } from "./flow-parts.js";
import { graph } from "./graph.js";
import { timeline } from "./history.js";
import { path } from "./path.js";
import { requestCard, requestNotices } from "./request-list.js";
import { cancel, retry, signal, signalsOf, skip } from "./requests.js";
import { stepCard } from "./step-card.js";

export function run(status, app, flow, key) {
  const found = wholeRun(app, flow, key);
  const { run, requests = [] } = found.data ?? {};
  const isDrawn = hasCatalog(status, app);
  const document = isDrawn && run?.revision && revision(app, run.revision).data?.document;
  const above = crumbs(app, h("a", { href: flowLink(app, flow) }, flow));
  const isLive = run && !run.ended_at;
  return [
    heading(name(key), { above, below: run && standing(run), aside: isLive && isDrawn && actions(app, run, document) }),
    run && !isDrawn && shardNote(status, app),
    (isLive || requests.some(({ state }) => state === "queued")) && noWorker(status, app),
    isLive && workers(status, app) > 0 && missingFunctions(run),
    requestNotices(app, requests),
    loaded(found, ({ shard }) => (run ? details(app, run, requests, document, isDrawn) : [card(null, {}, absent(status, shard)), requestCard(requests)])),
  ];
}

function absent(status, shard) {
  if (shard === null) return empty("No such run", "It has not started, or is no longer kept. If it starts, it appears here.");
  const ways = ["This is shard ", status.shard, ", which cannot tell whether there is such a run. Open this view in that shard's console, or use ", h("code", "tardis flow"), "."];
  return empty(`This key belongs to shard ${shard}`, ways);
}

function standing(run) {
  const said = run.ended_at ? `after ${between(run.started_at, run.ended_at)}` : `${run.steps.length ? `at ${run.steps.join(", ")} · ` : ""}started ${ago(run.started_at)}`;
  return h("span.chips", statusBadge(run), leftovers(run), said);
}

function actions(app, run, document) {
  const can = (kind) => may("publish", `flows.${app}.run.${kind}`);
  const isParked = run.status === "parked" && can("retry");
  return buttons(
    isParked && button([icon("again"), "Retry"], () => retry(app, run), "primary"),
    isParked && button("Skip", () => skip(app, run)),
    can("signal") && document && !run.undoing && signalsOf(document, run).length > 0 && button([icon("send"), "Signal"], () => signal(app, run, document), run.status === "waiting" && "primary"),
    can("cancel") && !run.undoing && button([icon("cross"), "Cancel run"], () => cancel(app, run), "danger"),
  );
}

function trouble({ status, error, activities }) {
  const undo = activities.find(({ state, is_undo }) => state === "parked" && is_undo);
  const parked = undo ? ["bad", `The undo of ${undo.step} failed, so that step is not undone. `] : ["warn", "Parked until someone retries it. "];
  const [tone, lead] = { parked, failed: ["bad", "Failed. "], cancelled: ["info", "Cancelled. "] }[status] ?? ["warn", "Being undone. "];
  return notice(tone, [h("strong", lead), name(error.replace(/\s+/g, " "))]);
}

function details(app, run, requests, document, isDrawn) {
  // Both can be long, so they are worked out once for each change of the run.
  const state = keep("run", {});
  if (state.run !== run) Object.assign(state, { run, path: null, props: indentJson(run.props) });
  const draw = (document) => graph(run.revision, document, (state.path ??= path(run, document)));
  let drawing = empty("Its state was lost to damage");
  if (run.revision) drawing = isDrawn ? withRevision(app, run.revision, draw) : empty("Its graph is on another shard");
  const rows = [
    ["Started", moment(run.started_at)],
    [run.ended_at ? "Ended" : "Last change", moment(run.ended_at ?? run.updated_at)],
    run.revision && ["Revision", h("a", { href: flowLink(app, run.flow, { revision: run.revision }) }, h("code", run.revision))],
    ["Events", h("a", { href: link(["events"], { key: `${run.flow}:${run.key}` }) }, "Those with its key")],
  ];
  return [
    run.error && trouble(run),
    run.not_undone.length > 0 && notice("bad", [h("strong", "Not undone: "), name(run.not_undone.join(", ")), ". The undo was skipped, so the effect is still in place."]),
    run.in_doubt.length > 0 && notice("warn", [h("strong", "In doubt: "), name(run.in_doubt.join(", ")), ". The effect may have happened, and the run has not undone it."]),
    h(
      "div.flow",
      card("Path", {}, drawing),
      h(
        "div.stack",
        document && stepCard(app, run.revision, run),
        activities(run),
        requestCard(requests),
        timeline(run),
        card("Properties", { aside: copyButton("the properties", run.props) }, h("pre.text", { tabindex: 0 }, state.props)),
        card("Run", {}, facts(rows)),
      ),
    ),
  ];
}
