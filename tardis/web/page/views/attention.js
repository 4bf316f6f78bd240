// What needs an operator, and what the router has had to repair.

import { h } from "../dom.js";
import { count, sentence } from "../format.js";
import { icon } from "../icons.js";
import { badge, card, few, moment, name, notice } from "../parts.js";
import { clientLink, link } from "../routes.js";

const KINDS = {
  storage: { tone: "bad", symbol: "warning" },
  dead: { tone: "bad", symbol: "cross", tab: "dead" },
  blocked_key: { tone: "warn", symbol: "lock" },
  failing: { tone: "warn", symbol: "again", tab: "pending", query: { state: "failing" } },
  hanging: { tone: "warn", symbol: "clock", tab: "pending", query: { state: "in_flight" } },
  no_nodes: { tone: "warn", symbol: "power" },
  undeclared: { tone: "warn", symbol: "warning" },
  stalled: { tone: "warn", symbol: "power", tab: "pending" },
  schedule: { tone: "warn", symbol: "clock" },
  growing: { tone: "warn", symbol: "rising", tab: "pending" },
  parked: { tone: "warn", symbol: "pause" },
  no_worker: { tone: "warn", symbol: "power" },
  no_function: { tone: "warn", symbol: "power" },
  paused: { tone: "info", symbol: "pause" },
  untaken: { tone: "quiet", symbol: "info" },
};

export function attention({ attention: items, attention_more: more }) {
  const aside = items.length > 0 && badge(KINDS[items[0].kind].tone, count(items.length + more));
  const list = h("ul", items.map(item), more > 0 && h("li.rest", `And ${count(more)} more.`));
  const calm = h("div.empty.good", icon("check"), h("strong", "All is well"), h("p", "Nothing fails, hangs or waits for nobody."));
  return card("Needs attention", { aside, kind: "attention" }, items.length ? list : calm);
}

function entry(key, { kind, message }, subject, href) {
  const { tone, symbol } = KINDS[kind];
  const content = [h("span.symbol", { class: tone }, icon(symbol)), h("span", h("strong", subject), " ", h("span", message))];
  return h("li", { key }, h("a", { href }, content, href && icon("next")));
}

function appItem(found) {
  const { kind, app, flow, client } = found;
  const href = flow ? link(["flows", app, flow], { status: "parked" }) : link(["flows"]);
  return entry(`${kind} ${app} ${flow ?? client}`, found, flow ? `${app} / ${flow}` : app, href);
}

function item(found) {
  const { kind, client, type, message } = found;
  if (["parked", "no_worker", "no_function"].includes(kind)) return appItem(found);
  const { tab, query } = KINDS[kind];
  const href = client ? clientLink(client, tab, query) : type ? link(["events"], { type }) : kind === "untaken" && link(["delayed"], { no_subscriber: true });
  const key = `${kind} ${client ?? type} ${["schedule", "blocked_key", "stalled"].includes(kind) ? message.replace(/[\d,]+ /g, "") : ""}`;
  return entry(key, found, client ?? type ?? (href ? "Delayed events" : "Storage"), href);
}

/** Losses come first and apart, so that later harmless repairs cannot push them out of sight. */
export function repairs(all) {
  const line = ({ time, message }) => h("p", { key: time + message }, moment(time), " ", name(sentence(message)));
  const group = (lost, tone, title) => {
    const found = all.filter((repair) => repair.lost === lost).reverse();
    return found.length > 0 && notice(tone, h("div.repairs", h("strong", title), few(title, found, 1, line)));
  };
  return [group(true, "bad", "Damage beyond repair"), group(false, "warn", "The router repaired its files")];
}
