// One run, on the graph of the revision that it began with.

import { h } from "../dom.js";
import { ago, between, indentJson } from "../format.js";
import { icon } from "../icons.js";
import { button, buttons, card, copyButton, empty, heading, loaded, moment, name, notice } from "../parts.js";
import { keep } from "../resources.js";
import { may } from "../rights.js";
import { link } from "../routes.js";
import { flowLink, revision, stampOf, wholeRun } from "./data.js";
import { crumbs, facts, noWorker, statusBadge, stepCard, withRevision } from "./flow-parts.js";
import { graph } from "./graph.js";
import { path, timeline } from "./history.js";
import { cancel, retry, signal, signalsOf, skip } from "./requests.js";

export function run(status, app, flow, key) {
  const found = wholeRun(app, flow, key);
  const run = found.data?.run;
  const document = run?.revision && revision(app, run.revision).data?.document;
  const above = crumbs(app, h("a", { href: flowLink(app, flow) }, flow));
  return [
    heading(name(key), { above, below: run && standing(run), aside: run && !run.ended && may("publish", `flows.${app}.run.*`) && actions(app, run, document) }),
    run && !run.ended && noWorker(status, app),
    loaded(found, () => (run ? details(app, run, document) : card(null, {}, empty("No such run", "It has not started, or is no longer kept. If it starts, it appears here.")))),
  ];
}

function standing(run) {
  const started = stampOf(run.started);
  const said = run.ended ? `after ${between(started, stampOf(run.ended))}` : `${run.steps.length ? `at ${run.steps.join(", ")} · ` : ""}started ${ago(started)}`;
  return h("span.chips", statusBadge(run), said);
}

function actions(app, run, document) {
  const isParked = run.status === "parked";
  return buttons(
    isParked && button([icon("again"), "Retry"], () => retry(app, run), "primary"),
    isParked && button("Skip", () => skip(app, run)),
    document && !run.undoing && signalsOf(document, run).length > 0 && button([icon("send"), "Signal"], () => signal(app, run, document), run.status === "waiting" && "primary"),
    !run.undoing && button([icon("cross"), "Cancel run"], () => cancel(app, run), "danger"),
  );
}

function trouble({ status, error }) {
  const [tone, lead] = { parked: ["warn", "Parked until someone retries it. "], failed: ["bad", "Failed. "], cancelled: ["info", "Cancelled. "] }[status] ?? ["warn", "Being undone. "];
  return notice(tone, [h("strong", lead), name(error.replace(/\s+/g, " "))]);
}

function details(app, run, document) {
  // Both can be long, so they are worked out once for each change of the run.
  const state = keep("run", {});
  if (state.run !== run) Object.assign(state, { run, path: path(run), props: indentJson(run.props) });
  const drawing = run.revision ? withRevision(app, run.revision, (document) => graph(run.revision, document, state.path)) : empty("Its state was lost to damage");
  const rows = [
    ["Started", moment(stampOf(run.started))],
    [run.ended ? "Ended" : "Last change", moment(stampOf(run.ended ?? run.updated))],
    run.revision && ["Revision", h("a", { href: flowLink(app, run.flow, { revision: run.revision }) }, h("code", run.revision))],
    ["Events", h("a", { href: link(["events"], { key: `${run.flow}:${run.key}` }) }, "All with its key")],
  ];
  return [
    run.error && trouble(run),
    h(
      "div.flow",
      card("Path", {}, drawing),
      h(
        "div.stack",
        stepCard(document),
        timeline(run),
        card("Properties", { aside: copyButton("the properties", run.props) }, h("pre.text", { tabindex: 0 }, state.props)),
        card("Run", {}, facts(rows)),
      ),
    ),
  ];
}
