// @ts-check
// Giving a draft its name: a new flow, and a copy of one.

import { ask } from "../../dialog.js";
import { name as named } from "../../parts.js";
import { dropDraft, editorLink, hasChanges, saveDraft } from "./drafts.js";
import { stringify } from "./json.js";
import { check, entryIn, readEntry } from "./router.js";

export const MODES = [["run", "Flow: each run goes through the steps"], ["stream", "Topology: a stream of events"]];
const NAME = { name: "name", label: "Name", required: true };

/** @type {(app: string, name: string, flow: object) => Promise<void>} Opens the flow as a draft, under a name that is free. */
async function begin(app, name, flow) {
  const wrong = (await check(app, stringify({ name }))).problems.find(({ message }) => message.startsWith("name: "));
  if (wrong) throw new Error(wrong.message.slice("name: ".length));
  if (await readEntry(app, name)) throw new Error(`the app ${app} has a flow named ${name} already`);
  if (hasChanges(app, name)) throw new Error(`this browser has a draft named ${name} already`);
  saveDraft(app, name, { past: [], now: { text: stringify({ ...flow, name }), base: null, revision: null }, future: [] });
  location.hash = editorLink(app, name);
}

/** @type {(app: string) => void} */
export function newFlow(app) {
  ask("New flow", {
    text: ["Draw it from the functions that the workers of ", named(app), " have. It stays a draft in this browser until you deploy it."],
    fields: [NAME, { name: "mode", label: "Mode", options: MODES }],
    verb: "Start drawing",
    async run(/** @type {Record<string, string>} */ { name, mode }) {
      await begin(app, name, { name, mode, steps: {} });
      return `Began a draft of ${name}.`;
    },
  });
}

/** @type {(editor: import("./editor.js").Editor, title: string) => void} The draft moves to the new name. */
export function copyAs({ app, name: old, flow, offered }, title) {
  const exists = entryIn(offered, old);
  ask(title, {
    text: exists ? ["Your draft becomes a new flow, and ", named(old), " stays as it is deployed."] : "It has not been deployed, so only the draft changes.",
    warning: exists && typeof flow.on === "string" && ["Once the copy is deployed, both take each ", named(flow.on), " event, unless you change what it starts on."],
    fields: [{ ...NAME, label: "New name" }],
    verb: exists ? "Copy" : "Rename",
    async run(/** @type {Record<string, string>} */ { name }) {
      await begin(app, name, flow);
      dropDraft(app, old);
      return `The draft is now named ${name}.`;
    },
  });
}
