// The router at a glance.

import { h } from "../dom.js";
import { age, bytes, clock, count, short, some } from "../format.js";
import { buttons, heading, tile } from "../parts.js";
import { load } from "../resources.js";
import { clientLink, link } from "../routes.js";
import { attention, repairs } from "./attention.js";
import { chart } from "./chart.js";
import { clients } from "./clients.js";
import { engineTimers } from "./engine.js";
import { otherRouters } from "./routers.js";
import { welcome } from "./welcome.js";

const RATES = [
  { name: "published", label: "Published", tone: "info" },
  { name: "acked", label: "Acked", tone: "good" },
  { name: "failed", label: "Failed", tone: "bad" },
];
const BACKLOG = [{ name: "pending", label: "Pending", tone: "violet" }];

export function overview(status) {
  const { totals, disk } = status;
  const isNew = status.last_seq === 0;
  const facts = [status.shards && `Shard ${status.shard} of ${status.shards}`, `Up for ${age(status.started_at)}`, some(totals.nodes, "node"), disk.history_from && `history from ${clock(disk.history_from)}`, `version ${status.version}`];
  return [
    heading("Overview", { below: facts.filter(Boolean).join(" · "), aside: delayedLinks(status) }),
    repairs(status.repairs),
    isNew && status.accepting_publishes ? [welcome()] : activity(status),
    status.clients.length > 0 && clients(status),
    otherRouters(status),
  ];
}

/** Beside the heading, where their coming and going moves nothing on a wide screen. */
function delayedLinks(status) {
  const { no_subscriber, timers } = status.delayed;
  const all = status.delayed.count - engineTimers(status);
  const to = (label, query) => h("a.button.small", { href: link(["delayed"], query) }, label);
  return all > 0 && buttons(to(some(all, "delayed event")), timers > 0 && to(some(timers, "timer"), { timer: "*" }), no_subscriber > 0 && to(`${count(no_subscriber)} with no subscriber yet`, { no_subscriber: true }));
}

function activity(status) {
  const { totals, disk, oldest_pending_at: oldest } = status;
  const samples = load("v1/status/history", {}, { every: () => 2000 }).data?.samples ?? [];
  const rate = (name) => (samples.length ? [short(samples.at(-1)[name]), h("span.unit", "/s")] : "–");
  const slowest = oldest && status.clients.find((client) => client.oldest_pending_at === oldest);
  const withDead = status.clients.filter((client) => client.dead);
  const deadNote = withDead.length === 1 ? `for ${withDead[0].id}` : withDead.length ? `for ${some(withDead.length, "client id")}` : "none set aside";
  return [
    h(
      "div.tiles",
      tile("Published", rate("published"), `${count(totals.published)} in all`),
      tile("Acked", rate("acked"), `${count(totals.acked)} in all`),
      tile("Pending", count(totals.pending), `${short(totals.in_flight)} in flight · ${short(totals.delayed)} not due`),
      tile("Oldest pending", oldest ? age(oldest) : "–", oldest ? `for ${slowest.id}` : "nothing is waiting", { href: slowest && clientLink(slowest.id, "pending") }),
      tile("Dead letters", count(totals.dead), deadNote, { tone: totals.dead && "bad", href: withDead.length === 1 && clientLink(withDead[0].id, "dead") }),
      tile("Journal on disk", bytes(disk.journal_bytes), `${short(disk.event_files)} ${disk.event_files === 1 ? "file" : "files"} · ${bytes(disk.free_bytes)} free`, { tone: !status.accepting_publishes && "bad" }),
    ),
    h("div.pulse", chart("Events a second", samples, RATES), chart("Backlog", samples, BACKLOG), attention(status)),
  ];
}
