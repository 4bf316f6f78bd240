// @ts-check
// How a run stands or ended, in the few words that a list has room for.

import { between } from "../format.js";
import { badge } from "../parts.js";
import { stampOf } from "./data.js";

/**
 * @typedef {object} Head
 * @property {string} status
 * @property {string[]} steps
 * @property {number} started
 * @property {number} [ended]
 * @property {string} [error]
 * @property {[number, number, string, string | null, string | null][]} history Its newest entries.
 */

/**
 * What a person has to check or put right.
 * @param {{not_undone?: string[], in_doubt?: string[]}} run
 */
export const leftovers = ({ not_undone: kept = [], in_doubt: unsure = [] }) => [
  kept.length > 0 && badge("bad", `Not undone: ${kept.join(", ")}`),
  unsure.length > 0 && badge("warn", `In doubt: ${unsure.join(", ")}`),
];

/** @param {Head} head */
export function summary({ steps, started, ended, error, history }) {
  if (error) return error;
  if (!ended) return `at ${steps.join(", ")}`;
  const [, , what, step, detail] = history.findLast(([, , what, step]) => step && what !== "stopped") ?? [];
  const ways = /** @type {Record<string, string>} */ ({ timeout: `timed out at ${step}`, error: `ended when ${step} failed`, passed: `ended when ${step} was skipped` });
  const chosen = detail && ["finished", "signal"].includes(what ?? "") ? ` with ${detail}` : "";
  return `${step ? `${ways[what ?? ""] ?? `ended at ${step}${chosen}`} · ` : ""}took ${between(stampOf(started), stampOf(ended))}`;
}
