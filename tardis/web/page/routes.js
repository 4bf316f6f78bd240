// The URL's fragment names the view and its filters: #/clients/billing/dead?type=invoice.*

import { redraw } from "./frames.js";

/** A list repeats its name. */
export function queryString(query = {}) {
  const given = Object.entries(query)
    .flatMap(([name, values]) => [values].flat().map((value) => [name, value]))
    .filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export const link = (parts, query) => `#/${parts.map(encodeURIComponent).join("/")}${queryString(query)}`;
export const clientLink = (id, tab, query) => link(tab ? ["clients", id, tab] : ["clients", id], query);
export const traceLink = ({ id, seq }) => link(["events", id], { seq });

export function route() {
  const [path, ...search] = location.hash.replace(/^#\/?/, "").split("?");
  const query = Object.fromEntries(new URLSearchParams(search.join("?")));
  try {
    return { path, parts: path.split("/").filter(Boolean).map(decodeURIComponent), query };
  } catch {
    return { path, parts: [path], query }; // Its escapes are broken, so it names no view.
  }
}

/** This view with some of its filters changed. */
export function linkHere(changes) {
  const { parts, query } = route();
  return link(parts, { ...query, ...changes });
}

/** For a filter that follows each key: the Back button should not have to undo every letter. */
export function adjust(changes) {
  history.replaceState(history.state, "", linkHere(changes));
  redraw();
}

addEventListener("hashchange", redraw);
addEventListener("popstate", redraw);
