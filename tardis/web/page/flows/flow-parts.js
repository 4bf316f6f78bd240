// The pieces that the views of flows share.

import { h } from "../dom.js";
import { badge, card, empty, loaded, name, notice } from "../parts.js";
import { link, linkHere, route } from "../routes.js";
import { revision, STATUSES, workers } from "./data.js";
import { duration } from "./shape.js";

const MEMBERS = { kind: "Kind", run: "Function", undo: "Undo", over: "Over", window: "Window", reduce: "Reduce", into: "Into", need: "Needs", uses: "Resources", max_attempts: "Attempts", timeout: "Timeout" };

export const crumbs = (app, ...more) => [h("a", { href: link(["flows"]) }, "Flows"), ` / ${app}`, more.map((crumb) => [" / ", crumb])];
export const facts = (rows) => h("dl", rows.filter(Boolean).map(([label, value]) => h("div", { key: label }, h("dt", label), h("dd", value))));

export function statusBadge({ status, undoing }) {
  return status === "running" && undoing ? badge("warn", "Undoing") : badge(...(STATUSES[status] ?? ["quiet", status]));
}

export function noWorker(status, app) {
  return !workers(status, app) && notice("warn", ["No worker of ", name(app), " is running. Nothing moves on until one is, and nothing is lost."]);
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

/** What the document says of the chosen step. */
export function stepCard(document) {
  const id = route().query.step;
  if (!document || !Object.hasOwn(document.steps, id ?? "")) return null;
  const step = document.steps[id];
  const shown = (member) => (member === "timeout" ? duration(step.timeout) : [step[member]].flat().join(", "));
  const rows = Object.entries(MEMBERS).map(([member, label]) => member in step && [label, shown(member)]);
  const aside = h("a.button.small.plain", { href: linkHere({ step: null, cursor: null }) }, "Close");
  return card(["Step ", name(id)], { aside, key: "step" }, facts([...rows, step.signals && ["Signals", Object.keys(step.signals).join("\n")]]));
}
