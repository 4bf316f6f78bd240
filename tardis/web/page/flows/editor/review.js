// @ts-check
// What the dialogs say of a deploy before it is made.

import { h } from "../../dom.js";
import { ago, sentence } from "../../format.js";

/** @typedef {import("./router.js").Entry} Entry */

/** @type {(lines: unknown[]) => unknown} */
export const bullets = (lines) => h("ul.changes", { tabindex: lines.length > 8 && 0 }, lines.map((line) => h("li", line)));

/** @type {(problem: import("./router.js").Problem) => string} */
export const problemText = ({ step, message }) => (step === null ? sentence(message) : `Step ${step}: ${message.replace(/\.?$/, ".")}`);

/** @type {(problems: import("./router.js").Problem[]) => object} The step of a dialog that says why there is no deploy. */
export const refusal = (problems) => ({ text: ["It cannot be deployed as it is.", bullets(problems.map(problemText))] });

/** @type {(entry: Pick<Entry, "by" | "at">) => string} */
export const byWhom = ({ by, at }) => [by && `by ${by}`, at && ago(at)].filter(Boolean).join(", ");

/** @type {(entry: Entry | undefined) => string | false | undefined} */
export const warningFor = (entry) =>
  [entry?.stopped && "The flow is stopped, and stays so until you resume it.", entry?.handing_over && "This withdraws its hand-over to code."].filter(Boolean).join(" ") || false;

/** @type {(mode: unknown) => string} */
export const effectOn = (mode) =>
  mode === "stream" ? "Workers take it up within seconds. A component that goes finishes its events first." : "New runs take it within seconds. Runs in progress keep their own revision.";
