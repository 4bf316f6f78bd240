// @ts-check
// The editor's heading, with the actions on the whole draft, and the notices below it.

import { ask } from "../../dialog.js";
import { h } from "../../dom.js";
import { icon } from "../../icons.js";
import { badge, button, buttons, heading, name as named, notice } from "../../parts.js";
import { isAdmin } from "../../rights.js";
import { link } from "../../routes.js";
import { changedSince, resolveConflict } from "./conflict.js";
import { askToDeploy } from "./deploy.js";
import { dropDraft, hasChanges, isUnsaved } from "./drafts.js";
import { download, upload } from "./files.js";
import { copyAs } from "./naming.js";
import { iconButton, symbol } from "./symbols.js";

/**
 * @typedef {import("./editor.js").Editor} Editor
 * @typedef {import("./router.js").Entry} Entry
 */

/** @type {(editor: Editor, entry?: Entry) => void} */
function discard({ app, name }, entry) {
  ask("Discard the draft?", {
    text: entry ? ["Your changes are lost, and ", named(name), " stays as it is deployed."] : [named(name), " has not been deployed, so nothing of it remains."],
    verb: "Discard",
    dismiss: "Keep it",
    danger: true,
    run() {
      dropDraft(app, name);
      location.hash = link(entry ? ["flows", app, name] : ["flows"]);
      return "Discarded the draft.";
    },
  });
}

/** @type {(editor: Editor, entry?: Entry, revision?: string | null) => unknown} `revision` is the draft's, once the router has said it. */
export function toolbar(editor, entry, revision) {
  const { app, name, draft } = editor;
  const isChanged = hasChanges(app, name);
  const isCurrent = entry && (!isChanged || revision === entry.revision);
  const isCode = entry && !entry.drawn && !entry.retired;
  const above = [h("a", { href: link(["flows"]) }, "Flows"), ` / ${app}`, entry && [" / ", h("a", { href: link(["flows", app, name]) }, name)]];
  const standing = isCurrent ? [badge("quiet", "No changes"), h("span", "Revision ", h("code", entry.revision))] : [badge("warn", "Draft"), "Kept in this browser, and not deployed."];
  const copy = "Copy under a new name";
  const aside = buttons(
    iconButton("Undo", symbol("undo"), () => editor.undo(), { "aria-disabled": !draft.past.length && "true" }),
    iconButton("Redo", symbol("redo"), () => editor.redo(), { "aria-disabled": !draft.future.length && "true" }),
    iconButton("Discard the draft", icon("bin"), () => isChanged && discard(editor, entry), { "aria-disabled": !isChanged && "true" }),
    button([symbol("upload"), h("span.wide", "Upload")], () => upload(app, name)),
    button([symbol("download"), h("span.wide", "Download")], () => download(app, name, draft.now.text)),
    isAdmin() && (isCode ? button([icon("copy"), copy], () => copyAs(editor, copy), "primary") : button([icon("send"), "Deploy"], () => askToDeploy(editor), "primary")),
  );
  return [
    heading(["Edit ", named(name)], { above, below: h("span.chips", standing), aside }),
    isCode && notice("info", `This flow belongs to the workers' code. Download your changes to put them there${isAdmin() ? ", or copy it under a new name to deploy them" : ""}.`),
    !isCode && !isAdmin() && notice("info", "Only an admin's token may deploy. You can download your changes."),
    entry && !isCurrent && entry.revision !== draft.now.revision && notice("warn", changedSince(entry), button("Compare", () => resolveConflict(editor, entry), "small")),
    !editor.offered.workers && notice("warn", ["No worker of ", named(app), " is running, so the palette lacks its functions and nothing can be deployed."]),
    isUnsaved(app, name) && notice("bad", "The browser refused to store this draft, so a reload would lose it. Download it to keep it."),
  ];
}
