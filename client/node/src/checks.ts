/** Checks of arguments. Each throws an error that names the argument, or returns the value in the form that travels. */

import { inspect, types } from "node:util";

export type Check<T> = (what: string, value: unknown) => T;
type Checked<Checks> = { [Name in keyof Checks]?: Checks[Name] extends Check<infer T> ? T : never };

const TEN_YEARS = 10 * 365 * 86400;
const SECONDS_IN: Record<string, number> = { ms: 0.001, s: 1, m: 60, h: 3600, d: 86400 };

/** Makes the error for a value that is not as `expected`. */
export function wrong(what: string, expected: string, value: unknown): TypeError {
  const shown = inspect(value, { depth: 0, maxArrayLength: 4, maxStringLength: 60, breakLength: Infinity });
  return new TypeError(`${what} must be ${expected}, not ${shown}`);
}

/** Checks an object of options, each with the check of its name. Those that are not set are left out. */
export function checkOptions<Checks extends Record<string, Check<unknown>>>(
  options: unknown = {},
  checks: Checks,
): Checked<Checks> {
  if (!isRecord(options)) throw wrong("the options", "an object", options);
  const checked: Record<string, unknown> = {};
  for (const [option, value] of Object.entries(options)) {
    const check = Object.hasOwn(checks, option) ? checks[option] : undefined;
    if (!check) throw wrong("an option", `one of ${Object.keys(checks).join(", ")}`, option);
    if (value !== undefined && value !== null) checked[option] = check(option, value);
  }
  return checked as Checked<Checks>;
}

/** Whether the value is an object of properties, unlike an array, a Map or a Date. */
export function isRecord(value: unknown): value is Record<string, unknown> {
  return Object.prototype.toString.call(value) === "[object Object]";
}

/** Makes a check for text that fits a regular expression. */
export function matching(form: RegExp, expected: string): Check<string> {
  return (what, value) => {
    if (typeof value !== "string" || !form.test(value)) throw wrong(what, expected, value);
    return value;
  };
}

/** Makes a check for a whole number within bounds. */
export function wholeNumber(least: number, most: number): Check<number> {
  return (what, value) => {
    if (typeof value === "number" && Number.isInteger(value) && value >= least && value <= most) return value;
    throw wrong(what, `a whole number from ${least} to ${most}`, value);
  };
}

/** Makes a check for a duration within bounds, which gives it in seconds. */
export function duration(least = 0.001, most = TEN_YEARS): Check<number> {
  return (what, value) => {
    const [, count, unit = "s"] = (typeof value === "string" && /^(\d+(?:\.\d+)?) *(ms|[smhd])?$/.exec(value)) || [];
    const seconds = typeof value === "number" ? value : Number(count) * (SECONDS_IN[unit] ?? NaN);
    if (seconds >= least && seconds <= most) return seconds;
    throw wrong(what, `from ${least} to ${most} seconds, as a number or as text like "500ms", "30s" or "2h"`, value);
  };
}

/** Checks a Date, and gives it as RFC 3339 text. */
export const time: Check<string> = (what, value) => {
  if (types.isDate(value) && value.getTime() >= 0 && value.getUTCFullYear() <= 9000) return value.toISOString();
  throw wrong(what, "a Date in the years 1970 to 9000", value);
};

/** Checks a type, an id, a key or another name. */
export const name = matching(/^[^\p{Cc}\p{Cs}]{1,256}$/u, "text of 1 to 256 characters, without control characters");

/** Checks for text of any form. */
export const text: Check<string> = (what, value) => {
  // The value is not shown, since it may be a token.
  if (typeof value !== "string") throw new TypeError(`${what} must be text, not of type ${typeof value}`);
  return value;
};
