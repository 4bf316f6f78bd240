// The pieces that views are made of. A tone is "good", "info", "warn", "bad" or "quiet".

import { h } from "./dom.js";
import { clock, count, sentence, short } from "./format.js";
import { redraw } from "./frames.js";
import { icon } from "./icons.js";
import { keep } from "./resources.js";
import { toast } from "./toast.js";

export function heading(title, { above, below, aside } = {}) {
  return h("header.heading", h("div", above && h("p.crumbs", above), h("h1", title), below && h("p.below", below)), aside);
}

export function card(title, { aside, kind, key } = {}, ...content) {
  return h("section.card", { class: kind, key }, title && h("header", h("h2", title), aside), content);
}

export const badge = (tone, text) => h("span.badge", { class: tone }, text);
export const name = (text) => h("span.name", text);
export const none = () => h("span.faint", "–");
export const moment = (stamp) => h("time", { datetime: stamp, title: stamp }, clock(stamp));
export const button = (label, onclick, kind) => h("button.button", { type: "button", class: kind, onclick }, label);
export const buttons = (...content) => h("div.buttons", content);
export const empty = (title, text) => h("div.empty", h("strong", title), text && h("p", text));

/** Zeros recede, so that what is not zero stands out. A number too long for a column is rounded. */
export function figure(number, { href, tone } = {}) {
  if (!number) return h("span.faint", "0");
  const fits = number < 10_000_000;
  return h(href ? "a" : "span", { href, class: tone && `toned ${tone}`, title: !fits && count(number) }, fits ? count(number) : short(number));
}

export function tile(label, value, note, { tone, href, chosen } = {}) {
  const content = [h("span.label", label), h("strong", { class: tone && `toned ${tone}` }, value), note && h("small", note)];
  return h(href ? "a.tile" : "div.tile", { href, "aria-current": chosen && "true" }, content);
}

export function notice(tone, content, aside) {
  const symbol = { good: "check", info: "info", warn: "warning", bad: "warning" }[tone];
  return h("div.notice", { class: tone, role: tone === "bad" ? "alert" : null }, icon(symbol), h("div", content), aside);
}

export function failure(error) {
  const wayOut = { 401: " Sign in again.", 403: " Sign in with a token that has this right." }[error.status] ?? "";
  return notice("bad", sentence(error.message) + wayOut);
}

/** What `load` gave, drawn by `draw`; or why it is not there. */
export function loaded({ data, error }, draw) {
  if (data) return draw(data);
  return h("div.waiting", { key: "waiting" }, error ? failure(error) : h("p.loading", "Loading…"));
}

/** The first `shown` of a list, with a button for the rest. */
export function few(key, items, shown, draw) {
  if (items.length <= shown + 1) return [items.map(draw)];
  const state = keep(`few ${key}`, { open: false });
  const onclick = () => {
    state.open = !state.open;
    redraw();
  };
  const label = state.open ? "Show fewer" : `${count(items.length - shown)} more`;
  const toggle = h("button.more", { type: "button", "aria-expanded": String(state.open), onclick }, label);
  return [(state.open ? items : items.slice(0, shown)).map(draw), toggle];
}

/** Browsers offer the clipboard only on HTTPS and loopback. */
export function copyButton(what, text) {
  const onclick = () =>
    navigator.clipboard.writeText(text).then(
      () => toast(`Copied ${what}.`),
      () => toast("The browser refused to copy. Select the text instead.", "bad"),
    );
  const label = `Copy ${what}`;
  return navigator.clipboard && h("button.button.plain", { type: "button", "aria-label": label, title: label, onclick }, icon("copy"));
}

/** Columns are `{label, cell(row), kind?, head?, sorted?}`. On a phone each row is a block with its own labels. */
export function table(kind, columns, rows, keyOf) {
  const head = ({ label, head, kind, sorted }) => h("th", { scope: "col", class: kind, "aria-sort": sorted }, head ?? label);
  const cells = (row) => columns.map(({ label, kind, cell }) => h("td", { class: kind, "data-label": label }, cell(row)));
  const body = rows.map((row) => h("tr", { key: keyOf(row) }, cells(row)));
  return h("table", { class: kind }, h("thead", h("tr", columns.map(head))), h("tbody", body));
}

/** Each way is `[label, href]`. One without an href keeps its place, so that the other does not move. */
export function pager(text, ...ways) {
  const way = ([label, href]) => h("a.button.small", { href, "aria-disabled": href ? null : "true" }, label);
  return h("footer.pager", h("span", text), ways.some(([, href]) => href) && buttons(ways.map(way)));
}
