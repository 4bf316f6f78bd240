// The pieces that the views of flows share.

import { h } from "../dom.js";
import { badge, empty, loaded, name, notice } from "../parts.js";
import { link, linkHere, route } from "../routes.js";
import { hasCatalog, revision, STATUSES, workers } from "./data.js";

export const crumbs = (app, ...more) => [h("a", { href: link(["flows"]) }, "Flows"), ` / ${app}`, more.map((crumb) => [" / ", crumb])];
export const facts = (rows) => h("dl", rows.filter(Boolean).map(([label, value]) => h("div", { key: label }, h("dt", label), h("dd", value))));

export function statusBadge({ status, undoing }) {
  if (status === "parked" && undoing) return badge("bad", "Parked while undoing");
  return status === "running" && undoing ? badge("warn", "Undoing") : badge(...(STATUSES[status] ?? ["quiet", status]));
}

export function noWorker(status, app) {
  return !workers(status, app) && notice("warn", ["No worker of ", name(app), " is running. Nothing moves on until one is, and nothing is lost."]);
}

export function shardNote(status, app) {
  const here = `This is shard ${status.shard} of ${status.shards}. `;
  const command = ["The command ", h("code", "tardis flow"), " reaches all shards."];
  if (!(status.shards > 1)) return null;
  if (hasCatalog(status, app)) return notice("info", [here, "Counts and lists have only this shard's runs and events. ", command]);
  return notice("info", [here, "The catalog of ", name(app), " is on another shard, so this console has this shard's runs, but cannot draw or steer them. ", command]);
}

export function withRevision(app, id, draw) {
  return loaded(revision(app, id), ({ document }) => (document ? draw(document) : empty("No such revision", "The catalog does not have it.")));
}

/** Choosing a step puts it in the URL, and choosing it again takes it out. */
export function choosing(id) {
  const chosen = route().query.step === id;
  // On a phone, what is shown of it lies below the whole graph.
  const onclick = () => !chosen && matchMedia("(max-width: 820px)").matches && document.querySelector(".flow > .stack").scrollIntoView();
  return { chosen, onclick, href: linkHere({ step: chosen ? null : id, status: null, cursor: null }) };
}
