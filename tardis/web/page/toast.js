// A short message about what an action did.

import { h } from "./dom.js";
import { redraw } from "./frames.js";

let shown = null;
let timer;

export function toast(text, tone = "good") {
  shown = { text, tone };
  clearTimeout(timer);
  timer = setTimeout(hide, tone === "good" ? 5000 : 15000);
  redraw();
}

function hide() {
  shown = null;
  redraw();
}

export const toasts = () => h("div.toasts", { role: "status" }, shown && h("p.toast", { class: shown.tone }, shown.text));
