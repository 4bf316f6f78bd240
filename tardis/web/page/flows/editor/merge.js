// @ts-check
// A three-way merge of two edits of one flow.

import { isTable, stringify, table } from "./json.js";

/** @typedef {{path: string[], mine: unknown, theirs: unknown}} Difference A value that is undefined is absent. */

/** @type {(...values: unknown[]) => string[]} */
const keysOf = (...values) => [...new Set(values.flatMap((value) => (isTable(value) ? Object.keys(value) : [])))];

/**
 * Where two values differ, member by member.
 * @param {unknown} mine
 * @param {unknown} theirs
 * @param {string[]} path
 * @returns {Difference[]}
 */
export function differences(mine, theirs, path = []) {
  if (isTable(mine) && isTable(theirs)) return keysOf(mine, theirs).flatMap((key) => differences(mine[key], theirs[key], [...path, key]));
  return stringify(mine) === stringify(theirs) ? [] : [{ path, mine, theirs }];
}

/**
 * Takes each change that one side made. Where both changed a value, it takes mine and adds that to `conflicts`.
 * @param {unknown} base
 * @param {unknown} mine
 * @param {unknown} theirs
 * @param {Difference[]} conflicts
 * @param {string[]} path
 * @returns {any}
 */
export function merge(base, mine, theirs, conflicts, path = []) {
  if (!differences(base, mine).length) return theirs;
  if (!differences(base, theirs).length || !differences(mine, theirs).length) return mine;
  if (!isTable(mine) || !isTable(theirs)) {
    conflicts.push({ path, mine, theirs });
    return mine;
  }
  const before = isTable(base) ? base : table();
  return table(keysOf(mine, theirs).map((key) => [key, merge(before[key], mine[key], theirs[key], conflicts, [...path, key])]));
}
