// @ts-check
// What the other views of flows use of the editor. The editor itself is fetched when it is first opened.

import { h } from "../../dom.js";
import { button, loaded, name as named } from "../../parts.js";
import { load } from "../../resources.js";
import { isAdmin } from "../../rights.js";
import { drafted, editorLink } from "./drafts.js";
import { upload } from "./files.js";
import { newFlow } from "./naming.js";
import { symbol } from "./symbols.js";

export { EDIT } from "./drafts.js";
export { flowControls } from "./manage.js";
export { revisionsCard } from "./revisions.js";
export { watchFlow } from "./router.js";

/** @type {(name: string) => Promise<unknown>} */
const addStyles = (name) =>
  new Promise((done) => document.head.append(Object.assign(document.createElement("link"), { rel: "stylesheet", href: `page/styles/${name}.css`, onload: done, onerror: done })));

await addStyles("deploys");

/** @type {Promise<unknown> | undefined} */
let styles;

async function read() {
  const [code] = await Promise.all([import("./view.js"), (styles ??= addStyles("editor"))]);
  return code;
}

/** @type {(app: string, name: string) => unknown} */
export const editor = (app, name) => loaded(load("editor", {}, { read }), (/** @type {typeof import("./view.js")} */ code) => code.editorView(app, name));

/** @type {(app: string) => unknown} The foot of an app's card: this browser's drafts, and the ways to begin one. */
export function appControls(app) {
  const drafts = drafted(app).map((name) => h("a.chip", { key: name, href: editorLink(app, name), "aria-label": `Draft of ${name}` }, named(name)));
  const begin = isAdmin() && h("div.buttons", button([symbol("plus"), "New flow"], () => newFlow(app), "small"), button([symbol("upload"), "Upload"], () => upload(app), "small plain"));
  return (begin || drafts.length > 0) && h("footer.manage", begin, drafts.length > 0 && h("small.chips", "Your drafts:", drafts));
}
