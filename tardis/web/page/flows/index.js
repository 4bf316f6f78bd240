// The views of flows: which one the URL names, and the list of all flows.

import { h } from "../dom.js";
import { some } from "../format.js";
import { badge, card, empty, failure, figure, heading, loaded, none, notice, table } from "../parts.js";
import { link } from "../routes.js";
import { catalog, componentOf, flowLink, hasCatalog, revision, runCounts, STATUSES, workers } from "./data.js";
import { appControls, EDIT, editor } from "./editor/index.js";
import { crumbs, shardNote } from "./flow-parts.js";
import { flow, flowWithoutCatalog } from "./flow.js";
import { run } from "./run.js";
import { topology } from "./topology.js";

// A graph that is drawn before its styles have come is all black.
await new Promise((done) => {
  const sheet = { rel: "stylesheet", href: "page/styles/flows.css", onload: done, onerror: done };
  document.head.append(Object.assign(document.createElement("link"), sheet));
});

export function flows(status, apps, app, name, ...key) {
  if (!name) return [heading("Flows", { below: "Processes that last, and where their runs are now." }), apps.map((each) => appCard(status, each))];
  const missing = [heading("No such flow"), card(null, {}, empty("No worker has brought this flow", h("a", { href: link(["flows"]) }, "See all flows")))];
  if (!apps.includes(app)) return missing;
  if (name === EDIT && key.length) return hasCatalog(status, app) ? editor(app, key.join("/")) : editorElsewhere(status, app);
  if (key.length) return run(status, app, name, key.join("/"));
  if (!hasCatalog(status, app)) return flowWithoutCatalog(status, app, name);
  return loaded(catalog(app), (known) => {
    if (!known.has(name)) return missing;
    return (known.get(name).mode === "stream" ? topology : flow)(status, app, name, known.get(name));
  });
}

const editorElsewhere = (status, app) => [heading("The editor is on another shard", { above: crumbs(app) }), shardNote(status, app)];

function appCard(status, app) {
  const counts = runCounts(status, app);
  const title = ([name, { mode, retired, stopped, revision: current }]) => [
    h("div.chips", h("a.name.strong", { href: flowLink(app, name) }, name), mode === "stream" && badge("violet", "Topology"), stopped && badge("warn", "Stopped"), retired && badge("quiet", "Retired")),
    mode === "stream" && h("small", backlog(status, app, name, current)),
  ];
  const column = ([state, [tone, label]]) => ({
    label,
    kind: "number",
    cell: ([name, { mode }]) =>
      mode === "stream" || !counts.data
        ? none()
        : figure(counts.data[`status=${name}/${state}`], { href: flowLink(app, name, { status: state }), tone: ["parked", "failed"].includes(state) && tone }),
  });
  const columns = [{ label: "Flow", kind: "lead", cell: title }, ...Object.entries(STATUSES).map(column)];
  const live = workers(status, app);
  return card(
    app,
    { key: app, aside: live ? h("div.node", h("small", some(live, "worker"))) : badge("warn", "No worker") },
    counts.error?.isFinal && failure(counts.error),
    shardNote(status, app),
    status.attention.some((item) => item.kind === "no_function" && item.app === app) && notice("warn", "Some work waits for a function that no running worker has. Its flow's page says which."),
    hasCatalog(status, app)
      ? loaded(catalog(app), (known) => (known.size ? table("flows", columns, [...known], ([name]) => name) : empty("It has no flows")))
      : loaded(counts, (labels) => {
          const names = Object.keys(labels).filter((label) => label.startsWith("flow=")).map((label) => [label.slice("flow=".length), {}]);
          return names.length ? table("flows", columns, names.sort(), ([name]) => name) : empty("This shard has none of its runs");
        }),
    hasCatalog(status, app) && appControls(app),
  );
}

function backlog(status, app, name, current) {
  const components = status.clients.filter(({ id }) => id.startsWith(componentOf(app, name, "")));
  const steps = revision(app, current).data?.document?.steps;
  return `${steps ? `${some(Object.keys(steps).length, "component")} · ` : ""}${some(components.reduce((sum, { pending }) => sum + pending, 0), "pending event")}`;
}
