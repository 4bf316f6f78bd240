// @ts-check
// The options of a subscription or a client id in words, and what waits for them.

import { h } from "../dom.js";
import { count, some } from "../format.js";
import { clientLink } from "../routes.js";

/**
 * @typedef {object} Options
 * @property {string} [rate]
 * @property {number} [max_in_flight]
 * @property {number} [max_per_group]
 * @property {number} [priority]
 * @property {[number, number]} [backoff]
 * @property {number} [timeout]
 * @property {number} [batch]
 * @property {string} [scope]
 *
 * @typedef {{option: "rate" | "max_in_flight" | "max_per_group" | "batch", value: string | number, subscription: string | null}} Limit
 * @typedef {{options: Options, limited: number, limit: Limit | null}} Limited
 */

/** @type {[number, string][]} */
const UNITS = [[86400, "d"], [3600, "h"], [60, "min"]];

/**
 * Seconds, exactly, in the largest unit that leaves a whole number.
 * @param {number} seconds
 */
export function duration(seconds) {
  const [size, unit] = UNITS.find(([size]) => seconds % size === 0) ?? [1, "s"];
  return `${seconds / size} ${unit}`;
}

/**
 * What an event waits for, in words that follow "waiting".
 * @param {Limit} limit
 */
export function limitWords({ option, value, subscription }) {
  const what = {
    rate: `the rate of ${value}`,
    max_in_flight: `the limit of ${value} in flight`,
    max_per_group: `the limit of ${value} for each group`,
    batch: `a batch of ${value} to fill`,
  }[option];
  return `for ${what}${subscription === null ? ", over the whole client id" : ""}`;
}

/**
 * The options that are set, and the events that wait for a limit. A null `pattern` stands for the whole client id.
 * @param {string} id
 * @param {string | null} pattern
 * @param {Limited} limited
 */
export function limitLines(id, pattern, { options, limited, limit }) {
  const { rate, max_in_flight, max_per_group, priority, backoff, timeout, batch, scope } = options;
  const set = [
    rate && `Rate ${rate}`,
    max_in_flight && `${count(max_in_flight)} in flight at most`,
    max_per_group && `${count(max_per_group)} for each group`,
    batch && `Batches of ${count(batch)}`,
    scope && scope !== pattern && `Shared with ${scope}`,
    priority && `Priority ${priority}`,
    backoff && `Back-off ${duration(backoff[0])} to ${duration(backoff[1])}`,
    timeout && `Timeout ${duration(timeout)}`,
  ].filter(Boolean);
  const href = clientLink(id, "pending", { type: pattern });
  return [
    set.length > 0 && h("div.chips.options", set.map((text) => h("span.chip", text))),
    limit && h("small", h("a.toned.info", { href }, some(limited, "event")), ` waiting ${limitWords(limit)}`),
  ];
}
