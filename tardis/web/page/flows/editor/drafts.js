// @ts-check
// Drafts, which the browser keeps until they are deployed or discarded. Its tabs share them.

import { redraw } from "../../frames.js";
import { link } from "../../routes.js";

/**
 * @typedef {object} State
 * @property {string} text The flow as JSON.
 * @property {string | null} base The deployed document that it was made from, if any.
 * @property {string | null} revision That document's revision.
 * @typedef {{past: State[], now: State, future: State[]}} Draft
 */

/** No flow can have this name, so the URL cannot be a run's. */
export const EDIT = "~edit";
const UNDO_STEPS = 200;
/** In characters. A browser stores about five million for a site. */
const STORED_HISTORY = 300_000;
// Routers behind one proxy share an origin.
const PREFIX = `tardis draft ${location.pathname} `;

/** @type {Map<string, Draft>} */
const open = new Map();

/** @type {(app: string, name: string) => string} */
const keyOf = (app, name) => `${PREFIX}${app} ${name}`;

/** @type {(app: string, name: string) => string} */
export const editorLink = (app, name) => link(["flows", app, EDIT, name]);

/** @type {(app: string, name: string) => Draft | undefined} */
export function draftOf(app, name) {
  const key = keyOf(app, name);
  if (open.has(key)) return open.get(key);
  try {
    const draft = JSON.parse(localStorage.getItem(key) ?? "");
    if (JSON.parse(draft.now.text) && draft.past && draft.future) open.set(key, draft);
  } catch {
    // There is none, or none that can be read.
  }
  return open.get(key);
}

/** @type {(app: string, name: string) => boolean} */
export function hasChanges(app, name) {
  const now = draftOf(app, name)?.now;
  return Boolean(now && now.text !== now.base);
}

/** @type {(app: string) => string[]} The flows of an app that have changes which are not deployed. */
export function drafted(app) {
  const keys = new Set([...Object.keys(localStorage), ...open.keys()].filter((key) => key.startsWith(keyOf(app, ""))));
  return [...keys].map((key) => key.slice(keyOf(app, "").length)).filter((name) => hasChanges(app, name)).sort();
}

/** @type {Set<string>} */
const unsaved = new Set();

/** @type {(app: string, name: string) => boolean} Whether the browser refused to store it. */
export const isUnsaved = (app, name) => unsaved.has(keyOf(app, name));

/** @type {(app: string, name: string, draft: Draft) => void} */
export function saveDraft(app, name, { past, now, future }) {
  const key = keyOf(app, name);
  open.set(key, { past: past.slice(-UNDO_STEPS), now, future });
  const room = Math.min(UNDO_STEPS, Math.floor(STORED_HISTORY / (now.text.length + (now.base?.length ?? 0)) / 2));
  try {
    if (now.text === now.base && !past.length && !future.length) localStorage.removeItem(key);
    else localStorage.setItem(key, JSON.stringify({ past: room ? past.slice(-room) : [], now, future: future.slice(0, room) }));
    unsaved.delete(key);
  } catch {
    unsaved.add(key);
  }
  redraw();
}

/** @type {(app: string, name: string, now: State) => void} Changes a draft so that Undo brings back what it was. */
export function pushState(app, name, now) {
  const draft = draftOf(app, name);
  saveDraft(app, name, { past: draft ? [...draft.past, draft.now] : [], now, future: [] });
}

/** @type {(app: string, name: string) => void} */
export function dropDraft(app, name) {
  open.delete(keyOf(app, name));
  localStorage.removeItem(keyOf(app, name));
  redraw();
}

addEventListener("storage", ({ key }) => {
  if (key && open.delete(key)) redraw();
});
