// @ts-check
// How each type of value is shown in a field, and read from what is typed. An empty field reads as undefined.

import { indentJson } from "../../format.js";
import { asText, isTable, parse, stringify } from "./json.js";

/** @typedef {{show: (value: unknown) => string, read: (typed: string) => unknown, rows?: number}} Format */

const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?$/;
/** @type {[number, string][]} */
const UNITS = [[86400, "d"], [3600, "h"], [60, "m"]];

/** @type {(typed: string) => unknown} */
export function readJson(typed) {
  try {
    return parse(typed);
  } catch (error) {
    throw new Error(`This is not JSON: ${/** @type {Error} */ (error).message}`);
  }
}

/** @type {Format} */
export const LINE = { show: asText, read: (typed) => typed.trim() || undefined };

/** @type {Format} */
export const PROSE = { show: asText, read: (typed) => typed || undefined, rows: 2 };

/** @type {Format} What is not a number stays text, for the router to read or refuse. */
export const AMOUNT = { show: asText, read: (typed) => (NUMBER.test(typed.trim()) ? parse(typed) : LINE.read(typed)) };

/** @type {Format} */
export const DURATION = {
  read: AMOUNT.read,
  show(value) {
    if (typeof value !== "number") return asText(value);
    const [size, unit] = UNITS.find(([size]) => value >= size && value % size === 0) ?? [1, "s"];
    return `${value / size}${unit}`;
  },
};

/** @type {Format} */
export const OBJECT = {
  rows: 3,
  show: (value) => (value == null ? "" : indentJson(stringify(value))),
  read(typed) {
    if (!typed.trim()) return undefined;
    const value = readJson(typed);
    if (!isTable(value)) throw new Error('This must be a JSON object, such as {"limit": 10}.');
    return value;
  },
};

/** @type {(text: string) => boolean} */
const looksLikeJson = (text) => /^\s*([[{"]|(true|false|null|-?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d+)?)\s*$)/.test(text);

/** @type {Format} A built-in step's setting is JSON if it looks like it, and otherwise text. */
export const SETTING = {
  rows: 1,
  show: (value) => (value === undefined ? "" : typeof value === "string" && value && value === value.trim() && !looksLikeJson(value) ? value : stringify(value)),
  read: (typed) => (looksLikeJson(typed) ? readJson(typed) : LINE.read(typed)),
};
