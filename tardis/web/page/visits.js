// @ts-check
// Going back or forward finds a view as it was left: its data, what was typed and opened, and the place on the page.

import { recall, states } from "./resources.js";
import { route } from "./routes.js";

const KEPT = 30;

/**
 * @typedef {object} Visit A view as it was when its entry in the browser's history was left.
 * @property {Map<string, object>} states
 * @property {Map<string, string>} typed
 * @property {boolean[]} opened
 * @property {string | null | undefined} link The link that had the keyboard's focus.
 * @property {number} scroll
 */

/** @type {Map<string, Visit>} */
const left = new Map();
/** @type {{entry: string, path: string} | null} */
let drawn = null;

const fields = () => /** @type {HTMLInputElement[]} */ (Array.from(document.querySelectorAll("main:not(.login) [name]")));
const disclosures = () => /** @type {HTMLDetailsElement[]} */ (Array.from(document.querySelectorAll("main details")));

/** @returns {string} The name of the current entry in the browser's history. */
function currentEntry() {
  if (!history.state?.entry) history.replaceState({ entry: crypto.getRandomValues(new Uint32Array(2)).join("-") }, "");
  return history.state.entry;
}

/**
 * Call it before each drawing. If that is of a visit that was left earlier, it returns the visit, for `restore`.
 * @returns {Visit | undefined}
 */
export function arrive() {
  const [from, to] = [drawn, { entry: currentEntry(), path: route().path }];
  drawn = to;
  if (!from || from.entry === to.entry) return;
  const visit = left.get(to.entry);
  left.delete(to.entry);
  left.set(from.entry, {
    states: states(),
    // Within one view, what was typed has just become the filter of the next entry.
    typed: new Map(from.path === to.path ? [] : fields().map(({ name, value }) => [name, value])),
    opened: disclosures().map(({ open }) => open),
    link: document.querySelector("main a:focus-visible")?.getAttribute("href"),
    scroll: scrollY,
  });
  if (left.size > KEPT) left.delete([...left.keys()][0]);
  recall(visit?.states ?? new Map());
  return visit;
}

/**
 * Call it after the drawing.
 * @param {Visit} visit
 */
export function restore({ typed, opened, link, scroll }) {
  for (const field of fields()) field.value = typed.get(field.name) ?? field.value;
  disclosures().forEach((details, index) => (details.open = opened[index] ?? details.open));
  if (link) /** @type {HTMLElement | null} */ (document.querySelector(`main a[href="${CSS.escape(link)}"]`))?.focus({ preventScroll: true });
  scrollTo(0, scroll);
}

/** The next token must not find what this one saw. */
export function forgetVisits() {
  left.clear();
}

// The browser would scroll before the view is drawn, and so lose the place in both views.
history.scrollRestoration = "manual";
