// @ts-check
// What to do with a draft whose flow someone else has changed since it began.

import { ask } from "../../dialog.js";
import { h } from "../../dom.js";
import { name as named } from "../../parts.js";
import { shorten } from "../graph.js";
import { pushState } from "./drafts.js";
import { parse, stringify, table } from "./json.js";
import { differences, merge } from "./merge.js";
import { bullets, byWhom } from "./review.js";
import { readDocument } from "./router.js";

/**
 * @typedef {import("./editor.js").Editor} Editor
 * @typedef {import("./router.js").Entry} Entry
 * @typedef {import("./merge.js").Difference} Difference
 */

/** @type {(path: string[]) => string} */
const place = (path) => (path[0] === "steps" && path.length > 1 ? [`Step ${path[1]}`, path.slice(2).join(".")].filter(Boolean).join(", ") : path.join("."));

/** @type {(value: unknown) => unknown} */
const shown = (value) => (value === undefined ? "nothing" : h("code", shorten(stringify(value), 80)));

/** @type {(difference: Difference) => unknown} */
const change = ({ path, mine: before, theirs: after }) =>
  after === undefined ? `${place(path)}: removed` : before === undefined ? [`${place(path)}: added `, shown(after)] : [`${place(path)}: from `, shown(before), " to ", shown(after)];

/** @type {(difference: Difference) => unknown} */
const clash = ({ path, mine, theirs }) => [`${place(path)}: yours is `, shown(mine), ", theirs is ", shown(theirs)];

/** @type {(entry: Entry) => string} */
export const changedSince = (entry) => `This flow was changed ${entry.drawn ? byWhom(entry) : "in its code"}, after your draft began.`;

/** @type {(editor: Editor, entry: Entry) => Promise<object>} The step of a dialog. Each way on changes only the draft, and can be undone. */
export async function conflictStep(editor, entry) {
  const { app, name, flow, draft } = editor;
  const base = await readDocument(app, entry.revision);
  const [before, theirs] = [draft.now.base === null ? table([["name", name], ["steps", table()]]) : parse(draft.now.base), parse(base)];
  /** @type {Difference[]} */
  const conflicts = [];
  const mineFirst = stringify(merge(before, flow, theirs, conflicts));
  /** @type {Record<string, [string, string, string] | false>} */
  const ways = {
    merge: [conflicts.length ? "Merge, and keep mine where they clash" : "Merge: keep both", mineFirst, "Your draft now has both sets of changes."],
    yield: conflicts.length > 0 && ["Merge, and keep theirs where they clash", stringify(merge(before, theirs, flow, [])), "Your draft now has both sets of changes."],
    mine: ["Keep only mine", draft.now.text, "Deploying your draft will now take back their changes."],
    theirs: ["Keep only theirs", base, "Your draft is now what they deployed. Undo brings yours back."],
  };
  return {
    warning: changedSince(entry),
    text: [
      ["Their changes to ", named(name), ":", bullets(differences(before, theirs).map(change))],
      conflicts.length ? ["These clash with yours:", bullets(conflicts.map(clash))] : "You changed none of those.",
    ],
    fields: [{ name: "way", label: "What your draft becomes", options: Object.entries(ways).flatMap(([way, choice]) => (choice ? [[way, choice[0]]] : [])) }],
    verb: "Update my draft",
    run(/** @type {{way: string}} */ { way }) {
      const [, text, said] = ways[way] || [];
      pushState(app, name, { text: text ?? mineFirst, base, revision: entry.revision });
      return `${said} Nothing is deployed yet.`;
    },
  };
}

/** @type {(editor: Editor, entry: Entry) => void} */
export const resolveConflict = (editor, entry) => ask("Compare the changes", { text: "Comparing…", run: () => conflictStep(editor, entry) });
