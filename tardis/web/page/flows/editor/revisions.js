// @ts-check
// The revisions of a drawn flow, and making an earlier one current.

import { ask } from "../../dialog.js";
import { h } from "../../dom.js";
import { badge, button, card, few, moment, name as named } from "../../parts.js";
import { isAdmin } from "../../rights.js";
import { link } from "../../routes.js";
import { bullets, byWhom, effectOn, refusal, warningFor } from "./review.js";
import { check, deploy, readDocument, readEntry, watchFlow } from "./router.js";

const SHOWN = 5;

/** @type {(app: string, name: string, revision: string, isAgain?: boolean) => Promise<object>} */
async function review(app, name, revision, isAgain) {
  const [text, entry] = await Promise.all([readDocument(app, revision), readEntry(app, name)]);
  const { problems, changes } = await check(app, text);
  if (!entry || entry.revision === revision) return { text: "It is the current revision already." };
  if (problems.length) return refusal(problems);
  return {
    warning: isAgain ? `The flow was changed ${byWhom(entry)}, so nothing was done. These are the changes now.` : warningFor(entry),
    text: ["Changes to ", named(name), ":", bullets(changes), h("span", effectOn(entry.mode))],
    verb: "Make current",
    run: () =>
      deploy(app, text, entry.version).then(
        () => `Revision ${revision} is current again.`,
        (error) => (error.code === "stale_version" ? review(app, name, revision, true) : Promise.reject(error)),
      ),
  };
}

/** @type {(app: string, name: string) => unknown} Nothing for a flow from code. */
export function revisionsCard(app, name) {
  const flow = watchFlow(app, name).data;
  if (!flow?.drawn) return null;
  const row = (/** @type {(typeof flow.revisions)[number]} */ { revision, at, by }) => {
    const isCurrent = revision === flow.revision;
    const restore = () => ask("Make this revision current?", { text: "Checking…", run: () => review(app, name, revision) });
    const href = flow.mode !== "stream" && link(["flows", app, name], { revision: isCurrent ? null : revision });
    return h(
      "li",
      { key: revision },
      h("div", h(href ? "a" : "span", { href }, h("code", revision)), h("small.clip", at && moment(at), by && [" by ", named(by)])),
      isCurrent ? badge("good", "Current") : isAdmin() && button("Make current", restore, "small"),
    );
  };
  const [rows, toggle] = few("revisions", flow.revisions, SHOWN, row);
  return card("Revisions", { key: "revisions", aside: toggle }, h("ul.revisions", rows));
}
