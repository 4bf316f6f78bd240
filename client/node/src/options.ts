/** The options that each call takes, with their checks. */

import { type Check, duration, isRecord, matching, name, text, time, wholeNumber, wrong } from "./checks.js";
import type { Logger } from "./types.js";

const MAX_CONCURRENCY = 4096;
const MAX_BATCH = 4096;
/** The most seconds for which a publish is resent, which is how long a router remembers its id by default. */
const MAX_TIMEOUT = 600;

const count = wholeNumber(1, 2 ** 31);

const backoff: Check<number[]> = (what, value) => {
  const [first, longest, ...more] = Array.isArray(value) ? value.map((each) => duration()(what, each)) : [];
  if (first && longest && first <= longest && !more.length) return [first, longest];
  throw wrong(what, 'the first and the longest wait, like ["1m", "6h"]', value);
};

const since: Check<string> = (what, value) =>
  value === "now" || value === "earliest" ? value : time(`${what}, unless "now" or "earliest",`, value);

const expires: Check<string | number> = (what, value) => (typeof value === "object" ? time : duration())(what, value);

const headers: Check<Record<string, string>> = (what, value) => {
  if (!isRecord(value)) throw wrong(what, "a plain object", value);
  const entries = Object.entries(value);
  return Object.fromEntries(entries.map(([key, each]) => [name("a header's name", key), text(`header ${key}`, each)]));
};

const logger: Check<Logger> = (what, value) => {
  const given = value as Partial<Logger>;
  if (typeof given.warn === "function" && typeof given.error === "function") return value as Logger;
  throw wrong(what, "an object with the methods warn and error", value);
};

export const LIMITS = {
  rate: matching(/^ *[\d.]*[1-9][\d.]* *\/ *[\d.]* *[smhd] *$/i, 'text like "5/s", "100/m" or "300/15m"'),
  maxInFlight: count,
};

export const CLIENT = {
  url: text,
  token: text,
  caFile: text,
  concurrency: wholeNumber(1, MAX_CONCURRENCY),
  grace: duration(0, 86400),
  logger,
  ...LIMITS,
};

export const CANCEL = { key: name, timeout: duration(0.001, MAX_TIMEOUT) };

export const PUBLISH = {
  id: name,
  headers,
  delay: duration(0),
  at: time,
  timer: name,
  expires,
  group: name,
  cause: name,
  ...CANCEL,
};

export const SCHEDULE = { maxAttempts: count, backoff, timeout: duration(), priority: wholeNumber(-1000, 1000) };

export const HANDLER = {
  since,
  ...SCHEDULE,
  ...LIMITS,
  maxPerGroup: count,
  batch: wholeNumber(1, MAX_BATCH),
  batchWait: duration(0, 86400),
};

/** Gives every option of `checks` under its name in the HTTP API. One that is not set is null, which clears it. */
export function toWire(options: Record<string, unknown>, checks: object): Record<string, unknown> {
  const snakeCase = (option: string) => option.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
  return Object.fromEntries(Object.keys(checks).map((option) => [snakeCase(option), options[option] ?? null]));
}
