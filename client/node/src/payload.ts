/** Payloads as text. */

import { types } from "node:util";

import { isRecord, wrong } from "./checks.js";

/** Gives a string as it is, and anything else as JSON. It throws for a value that JSON would lose or change. */
export function payloadText(payload: unknown): string {
  return typeof payload === "string" ? payload : JSON.stringify(payload, checkValue);
}

/** A replacer for `JSON.stringify`, which gives it each value after that value's `toJSON`. */
function checkValue(this: Record<string, unknown>, key: string, value: unknown): unknown {
  const original = this[key];
  // A property that is left out reads as undefined again.
  if (original === undefined && key !== "" && !Array.isArray(this)) return undefined;
  if (isJson(value) && !ArrayBuffer.isView(original) && !(types.isDate(original) && value === null)) return value;
  const what = key === "" ? "the payload" : `the payload's ${JSON.stringify(key.slice(0, 60))}`;
  throw wrong(what, "text, a finite number, a boolean, null, a Date, an array or an object of these", original);
}

function isJson(value: unknown): boolean {
  if (typeof value === "object") return value === null || Array.isArray(value) || isRecord(value);
  return typeof value === "string" || typeof value === "boolean" || Number.isFinite(value);
}
