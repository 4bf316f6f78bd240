// @ts-check
// The search box that every view has.

import { h } from "../dom.js";
import { icon } from "../icons.js";
import { refresh } from "../resources.js";
import { link, route } from "../routes.js";

const LABEL = "Find any text, id or seq";

/** @param {SubmitEvent} event */
function onsubmit(event) {
  event.preventDefault();
  const text = String(new FormData(/** @type {HTMLFormElement} */ (event.target)).get("text")).trim();
  const to = link(["events"], { text });
  if (to === location.hash) refresh();
  else location.hash = to;
}

/** The last text that was searched for stays in the box on other views. */
let searched = "";

export function searchBox() {
  const { path, query } = route();
  if (path === "events") searched = query.text ?? "";
  const props = { type: "search", name: "text", value: searched, placeholder: LABEL, "aria-label": LABEL, maxlength: 256, autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
  return h("form.quick.find", { role: "search", onsubmit }, icon("search"), h("input", props));
}
