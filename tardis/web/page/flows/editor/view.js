// @ts-check
// The editor's view: the palette, the canvas with the router's findings, and the form.

import { h } from "../../dom.js";
import { sentence, some } from "../../format.js";
import { icon } from "../../icons.js";
import { badge, button, card, loaded, name as named } from "../../parts.js";
import { keep } from "../../resources.js";
import { canvas } from "./canvas.js";
import { draftOf, hasChanges, saveDraft } from "./drafts.js";
import { Editor } from "./editor.js";
import { focusForm } from "./focus.js";
import { inspector } from "./inspector.js";
import { stringify } from "./json.js";
import { listenFor } from "./keys.js";
import { stepsOf } from "./kinds.js";
import { palette, pickStep } from "./palette.js";
import { problemText } from "./review.js";
import { entryIn, loadDocument, watchApp, watchCheck } from "./router.js";
import { symbol } from "./symbols.js";
import { toolbar } from "./toolbar.js";

/** @typedef {{data?: import("./router.js").Check, error?: Error}} Checking */

/** @type {(app: string, name: string, revision: string) => ReturnType<typeof loadDocument>} Once its document has come, the draft is that revision. */
function follow(app, name, revision) {
  const current = loadDocument(app, revision);
  if (current.data) saveDraft(app, name, { past: [], future: [], ...draftOf(app, name), now: { text: current.data, base: current.data, revision } });
  return current;
}

/** @type {(app: string, name: string) => unknown} */
export function editorView(app, name) {
  /** @type {Editor} */
  const editor = keep(`editor ${app} ${name}`, new Editor(app, name));
  return loaded(watchApp(app), (/** @type {import("./router.js").App} */ offered) => {
    editor.offered = offered;
    const entry = entryIn(offered, name);
    const draft = draftOf(app, name);
    // A draft with no changes of its own follows what is deployed.
    if (entry && !hasChanges(app, name) && draft?.now.revision !== entry.revision) {
      const current = follow(app, name, entry.revision);
      if (!current.data && !draft) return loaded(current);
    } else if (!draft) {
      const blank = stringify({ name, mode: "run", steps: {} });
      saveDraft(app, name, { past: [], now: { text: blank, base: blank, revision: null }, future: [] });
    }
    return workbench(editor, entry);
  });
}

/** @type {(editor: Editor, entry?: import("./router.js").Entry) => unknown} */
function workbench(editor, entry) {
  const checking = watchCheck(editor.app, editor.draft.now.text);
  // That a flow belongs to code is no mistake in the drawing, and a notice says so already.
  if (checking.data) editor.problems = checking.data.problems.filter(({ step, message }) => step !== null || !message.includes(" comes from code"));
  // If this very draft is what is deployed now, as after a lost answer, further edits begin from that revision.
  if (entry && checking.data?.revision === entry.revision && editor.draft.now.revision !== entry.revision) follow(editor.app, editor.name, entry.revision);
  listenFor(editor);
  return h(
    "div.editor",
    toolbar(editor, entry, checking.data?.revision),
    h("div.panes", palette(editor), card(null, { kind: "board" }, boardHeader(editor, checking), canvas(editor), findings(editor, checking)), inspector(editor)),
  );
}

/** @type {(editor: Editor) => boolean} A flow with no steps yet shows a hint in place of its mistakes. */
const isBlank = ({ flow }) => !Object.keys(stepsOf(flow)).length;

/** @type {(editor: Editor, checking: Checking) => unknown} */
function boardHeader(editor, { data, error }) {
  const { connecting, problems } = editor;
  if (connecting) {
    const prompt = h("span", { role: "status" }, "Choose the step that ", named(connecting.from ?? "the start"), " leads to.");
    return h("header.info.prompt", prompt, button("Cancel", () => editor.select(editor.selected), "small"));
  }
  const verdict = error ? badge("warn", "Not checked") : problems.length ? badge("bad", some(problems.length, "mistake")) : data ? badge("good", "No mistakes") : badge("quiet", "Checking…");
  return h(
    "header",
    h("div.chips", h("h2", "Steps"), h("span.verdict", { role: "status", "aria-busy": String(!data && !error) }, !isBlank(editor) && verdict)),
    button([symbol("plus"), "Add a step"], () => pickStep(editor), "small"),
  );
}

/** @type {(editor: Editor, checking: Checking) => unknown} */
function findings(editor, { error }) {
  const row = (/** @type {import("./router.js").Problem} */ problem) => {
    const onclick = () => {
      editor.select({ step: problem.step ?? undefined });
      focusForm();
    };
    return h("li", h("button", { type: "button", onclick }, icon("warning"), h("span.name", problemText(problem))));
  };
  if (error) return h("ul.findings", h("li.soft", `The draft could not be checked. ${sentence(error.message)}`));
  return editor.problems.length > 0 && !isBlank(editor) && h("ul.findings", { "aria-label": "Mistakes" }, editor.problems.map(row));
}
