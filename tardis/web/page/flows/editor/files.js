// @ts-check
// Downloading a flow as a file, and uploading one as a draft. The router reads and writes the TOML.

import { sentence } from "../../format.js";
import { toast } from "../../toast.js";
import { draftOf, editorLink, pushState, saveDraft } from "./drafts.js";
import { isTable, parse, stringify } from "./json.js";
import { check, readDocument, readEntry } from "./router.js";

/** @type {(error: Error) => void} */
const report = (error) => toast(sentence(error.message), "bad");

/** @type {(name: string, text: string) => void} */
function save(name, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** @type {(app: string, name: string, text: string | Promise<string>) => Promise<void>} A draft with mistakes is saved as it is. */
export async function download(app, name, text) {
  try {
    const { file } = await check(app, await text);
    save(file?.name ?? `${name}.json`, file?.text ?? (await text));
    if (!file) toast("It has mistakes, so it is saved as JSON. You can upload that to go on.");
  } catch (error) {
    report(/** @type {Error} */ (error));
  }
}

/** @type {(app: string, file: File, fallback: string) => Promise<void>} */
async function open(app, file, fallback) {
  const { document, problems } = await check(app, await file.text(), /\.json$/i.test(file.name) ? "json" : "toml");
  const flow = document === null ? null : parse(document);
  if (!isTable(flow)) throw new Error(`${file.name} is not a flow: ${problems[0]?.message}`);
  if (typeof flow.name !== "string" || !flow.name) flow.name = fallback;
  if (!draftOf(app, flow.name)) {
    const revision = (await readEntry(app, flow.name))?.revision;
    const base = revision && (await readDocument(app, revision));
    if (base) saveDraft(app, flow.name, { past: [], now: { text: base, base, revision }, future: [] });
  }
  const before = draftOf(app, flow.name)?.now;
  pushState(app, flow.name, { base: null, revision: null, ...before, text: stringify(flow) });
  location.hash = editorLink(app, flow.name);
  toast(`${file.name} is now the draft of ${flow.name}.${before ? " Undo brings back what was there." : ""}`);
}

/** @type {(app: string, fallback?: string) => void} The file becomes the draft of the flow that it names, or else of `fallback`. */
export function upload(app, fallback = "untitled") {
  const input = Object.assign(document.createElement("input"), { type: "file", accept: ".toml,.json" });
  input.onchange = () => input.files?.[0] && open(app, input.files[0], fallback).catch(report);
  input.click();
}
