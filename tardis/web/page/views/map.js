// Who publishes which types to whom, from the counts of real traffic.

import { h } from "../dom.js";
import { count, short } from "../format.js";
import { quickFilter } from "../forms.js";
import { redraw } from "../frames.js";
import { buttons, card, empty, heading, loaded, name } from "../parts.js";
import { keep, load } from "../resources.js";
import { clientLink, link, linkHere, route } from "../routes.js";
import { causes } from "./causes.js";
import { engineNote, isEngine, showsEngine } from "./engine.js";
import { foldTraffic } from "./engine-map.js";
import { layOut } from "./map-layout.js";

export function map(status) {
  const traffic = load("v1/status/traffic", {}, { every: () => 2000 });
  const { client, type, all } = route().query;
  const q = route().query.q?.trim();
  const chosen = client || type;
  const isApp = (id) => status.clients.some((each) => each.app && id === `flows.${each.app}`);
  const isWhole = showsEngine() || [q, type].some((text) => isEngine(text) || text?.startsWith("flow.")) || (isEngine(client) && !isApp(client));
  const ways = chosen && [
    h("a.button.small", { href: client ? clientLink(client) : link(["events"], { type }) }, client ? "Open client id" : "See its events"),
    h("a.button.small", { href: link(["map"]) }, "Show all"),
  ];
  return [
    heading("Map", { below: "Who publishes which types to whom. Choose a box to see only what passes through it." }),
    card(
      chosen ? ["Through ", name(chosen)] : "All traffic",
      { aside: buttons(ways, quickFilter("Filter by id or type")) },
      loaded(traffic, (data) => {
        // Laying out reads every flow, so it is done once for each answer and not for each drawing.
        const state = keep(`map ${JSON.stringify([q, client, type, all, isWhole])}`, {});
        if (state.data !== data) {
          const { traffic, hidden, boxOf } = foldTraffic(data, status);
          Object.assign(state, { data, hidden, boxOf: isWhole ? (id) => id : boxOf, earlier: state.layout, layout: layOut(isWhole ? data : traffic, { q, client, type, all }) });
        }
        const note = (showsEngine() || !isWhole) && engineNote(state.hidden, "type", "Each app's client ids are drawn as one.");
        if (state.layout.types.of) return [diagram(state, status, { client, type, all }), note];
        return [q || chosen ? empty("No traffic matches") : !state.hidden && empty("No traffic to show", "The map draws itself once a client id that the router knows has published or received events."), note];
      }),
    ),
    causes({ q, client, type }, isWhole ? null : status),
  ];
}

function diagram(state, status, chosen) {
  const { publishers, types, subscribers } = state.layout;
  const troubled = new Set(status.clients.filter((client) => client.dead || client.backing_off).map(({ id }) => state.boxOf(id)));
  const point = (at) => () => {
    state.pointed = at;
    redraw();
  };
  const column = (part, kind, noteOf) => {
    const box = (text) => {
      const note = noteOf?.(text);
      const at = { [kind]: text, column: part };
      const pointing = { onpointerenter: point(at), onfocus: point(at), onpointerleave: point(null), onblur: point(null) };
      const props = { href: link(["map"], { [kind]: text, engine: route().query.engine }), title: text, class: kind, "aria-current": chosen[kind] === text && "true", ...pointing };
      return h("li", { key: text }, h("a.box", props, h("span.name", text), h("small", note && h("span", { class: note !== "broadcast" && "toned warn" }, note, " · "), short(state.layout[part].sums.get(text)))));
    };
    return h("ul", { class: part, "aria-label": part }, state.layout[part].names.map(box));
  };
  const label = (text, { names, of }) => h("h3", text, of > names.length && h("small", `Busiest ${names.length} of ${count(of)}`));
  return [
    h(
      "div.map",
      label("Publishers", publishers),
      label("Types", types),
      label("Subscribers", subscribers),
      column("publishers", "client"),
      lines(state, "publishers"),
      column("types", "type", (type) => (state.data.broadcast.includes(type) ? "broadcast" : state.data.untaken.includes(type) && "not taken")),
      lines(state, "subscribers"),
      column("subscribers", "client", (id) => troubled.has(id) && "failing"),
    ),
    h(
      "footer.pager",
      "A thicker line has carried more events. A blue one is carrying some now.",
      (chosen.all || [publishers, types, subscribers].some(({ names, of }) => of > names.length)) &&
        h("a.button.small", { href: linkHere({ all: chosen.all ? null : true }) }, chosen.all ? "Draw the busiest" : "Draw more"),
    ),
  ];
}

/** The columns spread their boxes evenly, so each box's height is known without measuring. */
function lines({ layout, earlier, pointed }, part) {
  const { names, lines } = layout[part];
  const keyOf = ({ client, type }) => `${client}/${type}`;
  const before = new Map(earlier?.[part].lines.map((flow) => [keyOf(flow), flow.count]));
  const most = [...layout.publishers.lines, ...layout.subscribers.lines].reduce((most, flow) => Math.max(most, flow.count), 1);
  const level = (list, item) => ((list.indexOf(item) + 0.5) / list.length) * 100;
  const itsTypes = pointed?.client && layout[pointed.column].lines.filter(({ client }) => client === pointed.client).map(({ type }) => type);
  const isLit = (flow) => (pointed.column === part ? flow.client === pointed.client : (itsTypes || [pointed.type]).includes(flow.type));
  const line = (flow) => {
    const ends = [level(names, flow.client), level(layout.types.names, flow.type)];
    const [from, to] = part === "publishers" ? ends : ends.reverse();
    const looks = [earlier && flow.count > (before.get(keyOf(flow)) ?? Infinity) && "moving", pointed && (isLit(flow) ? "lit" : "dim")];
    const width = (1.5 + 7 * Math.sqrt(flow.count / most)).toFixed(1);
    return h("path", { key: keyOf(flow), d: `M0 ${from}C50 ${from} 50 ${to} 100 ${to}`, "stroke-width": width, class: looks.filter(Boolean).join(" ") });
  };
  return h("div.lines", h("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" }, lines.map(line)));
}
