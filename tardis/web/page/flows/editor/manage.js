// @ts-check
// What a flow's page offers and says beside its runs: start, edit, stop, resume and hand over, and what its workers report.

import { post } from "../../api.js";
import { ask } from "../../dialog.js";
import { h } from "../../dom.js";
import { sentence, some } from "../../format.js";
import { icon } from "../../icons.js";
import { badge, button, buttons, name as named, notice } from "../../parts.js";
import { isAdmin, may } from "../../rights.js";
import { clientLink } from "../../routes.js";
import { flowPath } from "../data.js";
import { editorLink, hasChanges } from "./drafts.js";
import { download } from "./files.js";
import { byWhom } from "./review.js";
import { readDocument, watchFlow } from "./router.js";
import { startRun } from "./start.js";
import { symbol } from "./symbols.js";

/** @typedef {import("./router.js").Entry & import("./router.js").Details} Flow */

/** @type {(name: string, isStream: boolean) => Record<string, {title: string, text: unknown, verb: string, done: string, danger?: boolean}>} */
const changes = (name, isStream) => ({
  stop: {
    title: "Stop this flow?",
    text: [named(name), isStream ? " will take no new events. Those that it has taken are finished." : " will start no new runs. Runs in progress go on, and still get their signals."],
    verb: "Stop",
    danger: true,
    done: `Stopped ${name}.`,
  },
  resume: { title: "Resume this flow?", text: [named(name), " will take new work again."], verb: "Resume", done: `Resumed ${name}.` },
  "hand-over": {
    title: "Hand this flow over to code?",
    text: [named(name), " stays as it is until a worker starts whose code has a flow of that name. From then on it belongs to the code. A deploy before then withdraws the hand-over."],
    verb: "Hand over",
    done: `Code may now take ${name}.`,
  },
});

/** @type {(app: string, name: string, flow: Flow, action: string) => void} */
function change(app, name, { version, mode }, action) {
  const { title, done, ...step } = changes(name, mode === "stream")[action];
  const run = () =>
    post(flowPath(app, name, action), { version }).then(
      () => done,
      (error) => (error.code === "stale_version" ? { warning: sentence(error.message), text: "Nothing was done. Look at the flow as it is now, and then try again." } : Promise.reject(error)),
    );
  ask(title, { ...step, run });
}

/** @type {(app: string, name: string, flow: Flow, shown: string) => unknown} */
function actions(app, name, flow, shown) {
  const mayChange = flow.drawn && isAdmin();
  const mayStart = flow.mode !== "stream" && !flow.stopped && may("publish", `flows.${app}.run.start`);
  const start = () => readDocument(app, flow.revision).then((text) => startRun(app, name, JSON.parse(text).key), () => startRun(app, name));
  return buttons(
    mayStart && button([icon("play"), "Start a run"], start, "primary"),
    h("a.button", { href: editorLink(app, name) }, symbol("edit"), hasChanges(app, name) ? "Edit your draft" : mayChange ? "Edit" : "Open in the editor"),
    button([symbol("download"), "Download"], () => download(app, name, readDocument(app, shown))),
    mayChange && !flow.handing_over && button("Hand over to code", () => change(app, name, flow, "hand-over")),
    mayChange && !flow.stopped && button([icon("pause"), "Stop"], () => change(app, name, flow, "stop"), "danger"),
  );
}

/** @type {(app: string, name: string, shown?: string) => unknown} `shown` is the revision that the page is about, if it names one. */
export function flowControls(app, name, shown) {
  const flow = watchFlow(app, name).data;
  if (!flow) return h("div.manage");
  const origin = flow.drawn ? [badge("info", "Drawn"), `Last changed ${byWhom(flow)}`] : [badge("quiet", "From code")];
  const resume = isAdmin() && button([icon("play"), "Resume"], () => change(app, name, flow, "resume"), "small");
  return [
    h("div.manage", actions(app, name, flow, shown ?? flow.revision), h("small.chips", origin)),
    flow.stopped && notice("warn", [h("strong", "Stopped. "), "It takes no new work, and finishes what it has."], resume),
    flow.handing_over && notice("info", [h("strong", "Being handed over. "), "It belongs to the code as soon as a worker that has a flow of this name starts."]),
    flow.problems.map(({ worker, revision, message }) => notice("bad", ["The worker ", named(worker), " could not take revision ", h("code", revision), ". ", named(sentence(message))])),
    // A topology's page has its own notices for what is being drained.
    flow.mode !== "stream" && flow.draining.map(({ client, step, type, unfinished }) =>
      notice("info", [h("strong", "Draining. "), h("a", { href: clientLink(client) }, named(step ?? type)), ` has ${some(unfinished, "event")} of an earlier revision, pending or dead.`]),
    ),
  ];
}
