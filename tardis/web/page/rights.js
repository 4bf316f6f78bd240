// @ts-check
// What the token may do, so that the page offers nothing that the router would refuse.

import { load } from "./resources.js";

/** @typedef {{admin: boolean, clients: string[], publish: string[], subscribe: string[]}} Rights */

/**
 * It is loaded again whenever the status stream breaks, which a change of the token's rights makes it do.
 * @returns {{data?: Rights}}
 */
export const rights = () => load("v1/token", {});

/**
 * Whether a name fits a pattern, in which a star stands for any text.
 * @param {string} pattern
 * @param {string} name
 */
function matches(pattern, name) {
  const [first, ...middle] = pattern.split("*");
  const last = middle.pop();
  if (last === undefined) return pattern === name;
  let at = first.length;
  for (const part of middle) {
    at = name.indexOf(part, at);
    if (at < 0) return false;
    at += part.length;
  }
  return name.startsWith(first) && name.endsWith(last) && at <= name.length - last.length;
}

export const isAdmin = () => Boolean(rights().data?.admin);

/**
 * Without a name, whether it has this right for any.
 * @param {"clients" | "publish" | "subscribe"} right
 * @param {string} [name]
 */
export function may(right, name) {
  return isAdmin() || Boolean(rights().data?.[right].some((pattern) => name === undefined || matches(pattern, name)));
}

/**
 * Whether it may act as this client id on events of this type, or without one, of any type.
 * @param {string} id
 * @param {string} [type]
 */
export const mayHandle = (id, type) => may("clients", id) && (may("subscribe", type) || Boolean(type?.startsWith(`schedule.${id}.`)));
