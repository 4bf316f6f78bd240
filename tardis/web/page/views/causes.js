// @ts-check
// Which types lead to which, as trees that begin with the types that nothing leads to.

import { h } from "../dom.js";
import { count, some } from "../format.js";
import { icon } from "../icons.js";
import { card, empty, few, loaded, name } from "../parts.js";
import { load } from "../resources.js";
import { link } from "../routes.js";
import { APP_LEAD, foldCauses } from "./engine-map.js";

/**
 * @typedef {{cause: string, client: string, type: string, count: number}} Link
 * @typedef {{links: Link[], links_omitted: number, events: number}} Links
 */

const SHOWN = 12;

/**
 * @param {{q?: string, client?: string, type?: string}} chosen The map's filter.
 * @param {import("./engine.js").Status | null} status If it is given, each app's own types are drawn as one.
 */
export function causes({ q = "", client, type }, status) {
  const found = load("v1/status/causes", {}, /** @type {object} */ ({ every: () => 5000 }));
  const fits = (/** @type {Link} */ each) =>
    (!client || each.client === client) && (!type || [each.cause, each.type].includes(type)) && [each.cause, each.client, each.type].some((text) => text.toLowerCase().includes(q.toLowerCase()));
  const draw = (/** @type {Links} */ { links, links_omitted: omitted, events }) => [
    links.some(fits) ? trees(links.filter(fits)) : empty("No event here was published in answer to another", "What a handler publishes is linked to the event that it handles."),
    h("footer.pager", `Counted among the newest ${some(events, "event")}.`, omitted > 0 && ` The ${count(omitted)} rarest links are left out.`),
  ];
  return card("What leads to what", /** @type {object} */ ({ kind: "causes" }), loaded(found, (/** @type {Links} */ data) => draw(status ? { ...data, links: foldCauses(data.links, status) } : data)));
}

/**
 * A type's effects are drawn once, where it first appears. That also ends a circle.
 * @param {Link[]} unsorted
 */
function trees(unsorted) {
  const links = unsorted.toSorted((a, b) => a.cause.localeCompare(b.cause) || a.type.localeCompare(b.type) || a.client.localeCompare(b.client));
  const drawn = new Set();
  const chip = (/** @type {string} */ type) => h("a.chip", { href: type.startsWith(APP_LEAD) ? link(["flows"]) : link(["map"], { type }) }, type);
  /**
   * @param {string} cause
   * @returns {unknown}
   */
  const effects = (cause) => {
    const own = links.filter((each) => each.cause === cause);
    if (!own.length) return false;
    if (drawn.has(cause)) return h("small.again", "and on as above");
    drawn.add(cause);
    const items = own.map((each) =>
      h("li", { key: `${each.client}/${each.type}` }, h("div.chips", icon("next"), chip(each.type), h("small", "by ", name(each.client), ` · ${count(each.count)}`)), effects(each.type)),
    );
    return h("ul", few(`causes ${cause}`, items, SHOWN, (/** @type {unknown} */ item) => item));
  };
  const effected = new Set(links.map(({ type }) => type));
  const firsts = [...new Set(links.map(({ cause }) => cause))].sort((a, b) => Number(effected.has(a)) - Number(effected.has(b)));
  return h("ul.trees", firsts.map((type) => !drawn.has(type) && h("li", { key: type }, h("div.chips", chip(type)), effects(type))));
}
