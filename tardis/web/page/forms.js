// Fields, forms, and filters that live in the URL.

import { h } from "./dom.js";
import { fromField, toField, ZONE } from "./format.js";
import { redraw } from "./frames.js";
import { icon } from "./icons.js";
import { keep, refresh } from "./resources.js";
import { adjust, link, route } from "./routes.js";

const ON_A_PHONE = 2;
export const PLAIN = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };

/** `options` (pairs of value and label) makes it a select, and `rows` a text area. Times go in and come out as UTC stamps. */
export function field({ label, hint, options, ...props }) {
  if (props.type === "checkbox") return h("label.check", h("input", props), label);
  let control;
  if (options) control = h("select", props, options.map(([value, text]) => h("option", { value }, text)));
  else if (props.rows) control = h("textarea", { ...PLAIN, ...props });
  else if (props.type === "datetime-local") control = h("input", { ...props, step: 1, max: "9000-01-01T00:00", value: toField(props.value) });
  else control = h("input", { ...PLAIN, ...props, "data-given": props.value });
  const isTime = props.type === "datetime-local";
  return h("div.field", { class: isTime && "when" }, h("label", h("span", label, isTime && ` (${ZONE})`), control), hint && h("small", hint));
}

/** `onSubmit` gets the fields that are filled in. A typed line loses the spaces around it; a name that a link gave keeps them. */
export function form(kind, onSubmit, ...content) {
  const onsubmit = (event) => {
    event.preventDefault();
    for (const input of event.target.elements) if (input.type === "text" && input.value !== input.dataset.given) input.value = input.value.trim();
    if (!event.target.reportValidity()) return;
    const filled = [...event.target.elements].filter(({ name, value, type, checked }) => name && value && (type !== "checkbox" || checked));
    onSubmit(Object.fromEntries(filled.map(({ name, type, value }) => [name, type === "datetime-local" ? fromField(value) : value])));
  };
  return h("form", { class: kind, onsubmit }, content);
}

/** The values that the URL gives to these fields. */
export function chosen(fields) {
  const { query } = route();
  return Object.fromEntries(fields.filter(({ name }) => query[name]).map(({ name }) => [name, query[name]]));
}

/** A phone shows the first fields only, until the others are asked for or in use. */
export function filters(fields, verb) {
  const { parts, query } = route();
  const values = chosen(fields);
  const state = keep("filters", { unfolded: false });
  const folded = !state.unfolded && fields.length > ON_A_PHONE && !fields.slice(ON_A_PHONE).some(({ name }) => query[name]);
  const unfold = () => {
    state.unfolded = true;
    redraw();
  };
  const apply = (given) => {
    const to = link(parts, { ...given, engine: query.engine });
    if (to === location.hash) refresh();
    else location.hash = to;
  };
  const clear = { href: link(parts), onclick: (event) => event.target.closest("form").reset() };
  return form(
    folded ? "filters folded" : "filters",
    apply,
    fields.map((spec) => field({ ...spec, value: values[spec.name] })),
    h(
      "div.buttons",
      h("button.button", verb),
      Object.keys(values).length > 0 && h("a.button.plain", clear, "Clear"),
      folded && h("button.button.plain.unfold", { type: "button", onclick: unfold }, "More filters"),
    ),
  );
}

/** Narrows what is already on the page as one types. */
export function quickFilter(label) {
  const oninput = (event) => adjust({ q: event.target.value, page: null });
  const props = { ...PLAIN, type: "search", placeholder: label, "aria-label": label, value: route().query.q, oninput };
  return h("div.quick", icon("search"), h("input", props));
}
