// Reading what flows keep in the router, as docs/reference/flow-format.md describes it.

import { clientPath, get } from "../api.js";
import { load } from "../resources.js";
import { link } from "../routes.js";

export const STATUSES = {
  running: ["info", "Running", "at work now"],
  waiting: ["violet", "Waiting", "for a signal or a time"],
  parked: ["warn", "Parked", "for a person to retry"],
  done: ["good", "Done", "reached the end"],
  failed: ["bad", "Failed", "ended by an error"],
  cancelled: ["quiet", "Cancelled", "ended on request"],
};
const RUNS_SHOWN = 20;

export const flowLink = (app, flow, query) => link(["flows", app, flow], query);
export const runLink = (app, flow, key) => link(["flows", app, flow, key]);
export const runsOf = (app) => `flows.${app}.runs`;
export const componentOf = (app, flow, step) => `flows.${app}.${flow}.${step}`;
export const appPath = (...parts) => `v1/apps/${parts.map(encodeURIComponent).join("/")}`;
export const flowPath = (app, flow, ...rest) => appPath(app, "flows", flow, ...rest);
export const workers = (status, app) => status.clients.find(({ id }) => id === runsOf(app))?.nodes ?? 0;
export const stampOf = (seconds) => new Date(seconds * 1000).toISOString();

const catalogPath = (app) => clientPath(`flows.${app}`, "state/catalog");
const reading = (shape) => async (path, query, signal) => shape(await get(path, query, signal));

/** Numbers keep their digits, as in 10.0 or a long integer, in browsers that can do that. */
export const parseExactly = (text) =>
  JSON.parse(text, (_, value, context) => (typeof value === "number" && context?.source && context.source !== String(value) ? JSON.rawJSON(context.source) : value));

/** A Map from each flow's name to its revision, its mode, and whether it is retired. */
export function catalog(app) {
  const read = reading(({ head }) => new Map(Object.entries(JSON.parse(head)?.flows ?? {}).sort(([a], [b]) => a.localeCompare(b))));
  return load(catalogPath(app), {}, { every: () => 3000, read });
}

/** `{document, text}`, of which the first is null if the catalog has no such revision. */
export function revision(app, id) {
  const field = `revision.${id}`;
  return load(catalogPath(app), { field }, { read: reading(({ fields }) => ({ document: JSON.parse(fields[field] ?? null), text: fields[field] })) });
}

/** With several shards, one has the catalog. The others know an app's runs, but not its flows. */
export const hasCatalog = (status, app) => status.clients.some(({ id, states }) => id === `flows.${app}` && states > 0);

/** The functions and resources of the app's running workers. */
export const appInfo = (app) => load(appPath(app), {}, { every: () => 3000 });

/** The router keeps these as it goes, so they cost the same for any number of runs. */
export function runCounts(status, app) {
  if (!status.clients.some(({ id }) => id === runsOf(app))) return { data: {} };
  return load(clientPath(runsOf(app), "labels"), {}, { every: () => 1000, read: reading(({ labels }) => labels) });
}

/** To order a page by key, the router looks at every key that has the labels, so a long list is read less often. */
export function runPage(app, label, cursor, total) {
  const read = reading(({ states, next }) => ({ runs: states.map(({ head }) => JSON.parse(head)).filter((head) => head?.status), next }));
  const pause = total > 10_000 ? 10_000 : 1500;
  return load(clientPath(runsOf(app), "state"), { label, cursor, limit: RUNS_SHOWN }, { every: () => pause, read });
}

/** `{run, requests, shard}`. It stays the same object until something changes. */
export function wholeRun(app, flow, key) {
  let last = {};
  const read = reading((answer) => {
    const text = JSON.stringify(answer);
    if (text !== last.text) last = { text, answer };
    return last.answer;
  });
  const every = ({ run, requests }) => ((run && !run.ended_at) || requests.some(({ state }) => state === "queued") ? 500 : 2000);
  return load(flowPath(app, flow, "runs", key), {}, { every, read });
}
