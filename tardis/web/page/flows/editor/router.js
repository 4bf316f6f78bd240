// @ts-check
// What the editor asks of the router. Documents travel as text, so that their numbers stay as they are.

import { clientPath, get, post } from "../../api.js";
import { load } from "../../resources.js";
import { appPath, flowPath } from "../data.js";

/**
 * @typedef {{name: string, doc: string | null, undo: string | null, uses: string[], builtin: boolean, settings: string[]}} StepFunction
 * @typedef {object} Entry
 * @property {string} revision
 * @property {string} mode
 * @property {boolean} retired
 * @property {boolean} drawn
 * @property {boolean} stopped
 * @property {boolean} handing_over
 * @property {number} version
 * @property {string | null} by
 * @property {string | null} at
 * @typedef {{workers: number, functions: StepFunction[], resources: {name: string, doc: string | null}[], flows: Record<string, Entry>}} App
 * @typedef {object} Details
 * @property {{revision: string, at: string | null, by: string | null}[]} revisions
 * @property {{worker: string, revision: string, message: string}[]} problems
 * @property {{client: string, step: string | null, type: string, unfinished: number}[]} draining
 * @typedef {{step: string | null, message: string}} Problem
 * @typedef {object} Check
 * @property {string | null} document
 * @property {string | null} revision
 * @property {Problem[]} problems
 * @property {string[]} changes
 * @property {number} version
 * @property {{name: string, text: string} | null} file
 */

/**
 * @template T
 * @typedef {{data: T | undefined, error: Error | undefined}} Loading
 */

const POLL = 2000;

/** @type {(app: string) => Loading<App>} */
export const watchApp = (app) => load(appPath(app), {}, /** @type {any} */ ({ every: () => POLL }));

/** @type {(app: string, name: string) => Loading<Entry & Details>} */
export const watchFlow = (app, name) => load(flowPath(app, name), {}, /** @type {any} */ ({ every: () => POLL }));

/** @type {(app: App, name: string) => Entry | undefined} */
export const entryIn = ({ flows }, name) => (Object.hasOwn(flows, name) ? flows[name] : undefined);

/** @type {(app: string, name: string) => Promise<Entry | undefined>} */
export const readEntry = async (app, name) => entryIn(await get(appPath(app)), name);

/** @type {(app: string, revision: string) => Promise<string>} */
export async function readDocument(app, revision) {
  const field = `revision.${revision}`;
  const { fields } = await get(clientPath(`flows.${app}`, "state/catalog"), { field });
  if (!fields[field]) throw Object.assign(new Error(`the catalog has no revision ${revision}`), { isFinal: true });
  return fields[field];
}

/** @type {(app: string, revision: string) => Loading<string>} */
export const loadDocument = (app, revision) => load("document", { app, revision }, { read: () => readDocument(app, revision) });

/** @type {(app: string, text: string, format?: string) => Promise<Check>} */
export const check = (app, text, format = "json") => post(appPath(app, "check"), { text, format });

/** @type {(app: string, text: string, version: number) => Promise<Entry>} */
export const deploy = (app, text, version) => post(appPath(app, "deploy"), { text, format: "json", version });

/**
 * Checks a text once typing pauses, and again now and then, because workers come and go.
 * @type {(app: string, text: string) => Loading<Check>}
 */
export function watchCheck(app, text) {
  /** @type {(path: string, query: object, signal: AbortSignal) => Promise<Check>} */
  const read = async (_path, _query, signal) => {
    await new Promise((resolve) => setTimeout(resolve, 200));
    signal.throwIfAborted();
    return check(app, text);
  };
  return load("check", { app, text }, /** @type {any} */ ({ every: () => POLL, read }));
}
