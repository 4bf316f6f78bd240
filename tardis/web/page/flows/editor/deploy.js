// @ts-check
// Deploying a draft: check it, show what changes, and store it unless someone else has got there first.

import { ask } from "../../dialog.js";
import { h } from "../../dom.js";
import { name as named } from "../../parts.js";
import { link } from "../../routes.js";
import { conflictStep } from "./conflict.js";
import { draftOf, dropDraft, hasChanges } from "./drafts.js";
import { bullets, effectOn, refusal, warningFor } from "./review.js";
import { check, deploy, readEntry } from "./router.js";

/** @typedef {import("./editor.js").Editor} Editor */

/** @type {(editor: Editor) => Promise<object>} */
async function review(editor) {
  const { app, name, flow } = editor;
  const { text, revision } = editor.draft.now;
  if (editor.refused.size) return refusal([...editor.refused].map(([field, { message }]) => ({ step: null, message: `${field}: ${message}` })));
  // The entry is read first. Whatever changes after that makes its version stale, and the router then refuses.
  const entry = await readEntry(app, name);
  const checked = await check(app, text);
  if (entry && entry.revision === checked.revision && !entry.handing_over && !entry.retired) return { text: "Nothing has changed: this is the current revision." };
  if (entry && entry.revision !== revision) return conflictStep(editor, entry);
  if (checked.problems.length) return refusal(checked.problems);
  return {
    warning: warningFor(entry),
    text: [entry ? "Changes to " : "A new flow, ", named(name), ":", bullets(checked.changes), h("span", effectOn(flow.mode))],
    verb: "Deploy",
    async run() {
      try {
        await deploy(app, text, entry?.version ?? 0);
      } catch (error) {
        if (/** @type {{code?: string}} */ (error).code === "stale_version") return review(editor);
        throw error;
      }
      // Meanwhile the draft may have been edited further, behind a hidden dialog, or have become the stored revision.
      if (draftOf(app, name)?.now.text === text || !hasChanges(app, name)) {
        dropDraft(app, name);
        if (document.querySelector(".editor")) location.hash = link(["flows", app, name]);
      }
      return `Deployed ${name} as revision ${checked.revision}.`;
    },
  };
}

/** @type {(editor: Editor) => void} */
export const askToDeploy = (editor) => ask("Deploy", { text: "Checking…", run: () => review(editor) });
