// The frame around every view: navigation, the connection to the router, and which view the URL names.

import { setToken, token } from "./api.js";
import { closeDialog, dialog, showDialog } from "./dialog.js";
import { h, patch } from "./dom.js";
import { keepFocus } from "./focus.js";
import { clock, now, sentence } from "./format.js";
import { drawWith, redraw } from "./frames.js";
import { icon } from "./icons.js";
import { button, card, empty, heading, loaded, notice } from "./parts.js";
import { follow, forgetAll, load, refresh, sweep } from "./resources.js";
import { may, rights } from "./rights.js";
import { link, route } from "./routes.js";
import { toasts } from "./toast.js";
import { client } from "./views/client.js";
import { delayed } from "./views/held.js";
import { login } from "./views/login.js";
import { map } from "./views/map.js";
import { overview } from "./views/overview.js";
import { publish } from "./views/publish.js";
import { schedules } from "./views/schedules.js";
import { search } from "./views/search.js";
import { searchBox } from "./views/search-box.js";
import { tail } from "./views/tail.js";
import { trace } from "./views/trace.js";
import { arrive, forgetVisits, restore } from "./visits.js";

const SECTIONS = [
  { path: "", label: "Overview", symbol: "overview", view: overview },
  { path: "map", label: "Map", symbol: "map", view: map },
  { path: "flows", label: "Flows", symbol: "flow", shown: (status) => flowApps(status).length > 0 },
  { path: "schedules", label: "Schedules", symbol: "clock", view: schedules, shown: (status) => Boolean(status?.clients.some((client) => client.schedules)) },
  { path: "events", label: "Events", symbol: "search", view: search },
  { path: "tail", label: "Live tail", symbol: "pulse", view: tail },
  { path: "publish", label: "Publish", symbol: "send", view: publish, shown: () => may("publish") },
];

const root = document.getElementById("console");
let drawnPath = null;
let wasBarred = false;

function draw() {
  const { path, parts } = route();
  const visit = arrive();
  const status = follow("v1/status/stream", {}, {}, onStatus);
  const barred = [401, 403].includes(status.error?.status);
  const moved = drawnPath !== null && drawnPath !== path;
  if (moved || barred) closeDialog();
  if (barred) forgetVisits();
  status.lostAt = status.error ? (status.lostAt ?? now()) : null;

  patch(root, [barred ? login(status.error) : frame(status, path, parts), dialog(), toasts()]);
  sweep();
  showDialog(root.querySelector("dialog"));
  document.title = [root.querySelector("h1")?.textContent, "Tardis"].filter(Boolean).join(" · ");
  if (moved) {
    scrollTo(0, 0);
    focusView();
  }
  if (visit) restore(visit);
  keepFocus();
  if (barred && !wasBarred) root.querySelector("input").focus();
  wasBarred = barred;
  drawnPath = path;
}

function onStatus(state, status) {
  if (state.error) refresh();
  state.data = status;
}

function frame(status, path, parts) {
  const here = ["clients", "delayed"].includes(parts[0]) ? "" : (parts[0] ?? "");
  const tab = ({ path, label, symbol }) => h("a", { href: link([path]), "aria-current": path === here && "page" }, icon(symbol), label);
  const [tone, word] = status.error ? ["bad", "Offline"] : status.data ? ["good", "Live"] : ["quiet", "Connecting"];
  return [
    button("Skip to content", focusView, "skip"),
    h(
      "header.top",
      h(
        "div.bar",
        h("a.brand", { href: link([]) }, h("img", { src: "page/icon.svg", alt: "" }), "Tardis"),
        h("nav", { "aria-label": "Views" }, SECTIONS.map((section) => (section.shown?.(status.data) ?? true) && tab(section))),
        searchBox(),
        h("span.connection", { class: tone }, word),
        token() && button("Sign out", signOut, "small"),
      ),
      status.error && notice("bad", lost(status)),
    ),
    h("main", { key: path, tabindex: -1, class: status.error && "stale" }, loaded({ data: rights().data && status.data }, (data) => view(parts, data))),
  ];
}

function lost({ error, data, lostAt }) {
  const shown = data && ` What you see is from before ${clock(lostAt)}.`;
  return [h("strong", "Lost the router. "), error.status > 0 && `${sentence(error.message)} `, "Trying again.", shown];
}

function view([section = "", ...rest], status) {
  if (section === "clients" && rest.length) return client(status, ...rest);
  if (section === "events" && rest.length) return trace(rest.join("/"), status);
  if (section === "delayed" && !rest.length) return delayed(status);
  if (section === "flows") return flows(status, rest);
  const found = !rest.length && SECTIONS.find(({ path }) => path === section);
  if (found) return found.view(status);
  return [heading("No such view"), card(null, {}, empty("This address names no view", h("a", { href: link([]) }, "Go to the overview")))];
}

/** An app's catalog is the state of the client id `flows.APP`. Of several shards, only one has it. */
const flowApps = (status) => status?.clients.filter(({ id, app, states }) => /^flows\.[^.]+$/.test(id) && (states || (app && status.shards > 1))).map(({ id }) => id.split(".")[1]) ?? [];

/** Their code is fetched only when they are looked at. */
function flows(status, parts) {
  const apps = flowApps(status);
  if (!apps.length) return [heading("Flows"), card(null, {}, empty("No flows yet", "A flow appears here once a worker that has it has started."))];
  return loaded(load("./flows/index.js", {}, { read: (path) => import(path) }), (code) => code.flows(status, apps, ...parts));
}

const focusView = () => root.querySelector("main").focus({ preventScroll: true });

function signOut() {
  setToken(null);
  forgetVisits();
  forgetAll();
}

addEventListener("keydown", (event) => {
  const filter = root.querySelector("main input");
  if (event.key !== "/" || event.ctrlKey || event.metaKey || !filter || event.target.closest("input, textarea, select, dialog")) return;
  event.preventDefault();
  filter.focus();
});

setInterval(redraw, 1000); // Ages move on even when the router has no news.
drawWith(draw);
