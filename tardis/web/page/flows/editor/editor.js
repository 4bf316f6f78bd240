// @ts-check
// The state of an open editor: its draft, what is selected, and the field that is being typed in.

import { redraw } from "../../frames.js";
import { draftOf, pushState, saveDraft } from "./drafts.js";
import { allEdges, keyOf } from "./edges.js";
import { parse, stringify, table } from "./json.js";
import { stepsOf } from "./kinds.js";

/**
 * @typedef {import("./json.js").Table} Table
 * @typedef {import("./edges.js").Edge} Edge
 * @typedef {import("./drafts.js").Draft} Draft
 * @typedef {{step?: string, edge?: Edge}} Selection With neither, the flow itself is selected.
 * @typedef {(flow: Table, typed: string) => Selection | void} Write Throws if the text cannot go into the flow.
 */

export class Editor {
  /** @type {Selection} */
  selected = {};
  /** Counts selections. A form keeps its fields for as long as this stays, even if its step is renamed. */
  forms = 0;
  /** @type {{from: string | null} | null} The step whose new edge waits for a target. */
  connecting = null;
  /** @type {{id: string, typed: string, write: Write, draft: Draft, selected: Selection, text?: string} | null} `text` is the draft after the last keystroke. */
  typing = null;
  /** @type {Map<string, {typed: string, message: string}>} The fields whose text could not go into the draft. */
  refused = new Map();
  /** @type {import("./router.js").Problem[]} As of the last check. */
  problems = [];
  /** @type {import("./router.js").App} */
  offered = { workers: 0, functions: [], resources: [], flows: {} };
  #parsed = { text: "", flow: table() };

  /**
   * @param {string} app
   * @param {string} name
   */
  constructor(app, name) {
    this.app = app;
    this.name = name;
  }

  get draft() {
    return /** @type {Draft} */ (draftOf(this.app, this.name));
  }

  /** For reading only. It is the same object until the draft changes. */
  get flow() {
    const { text } = this.draft.now;
    if (this.#parsed.text !== text) this.#parsed = { text, flow: parse(text) };
    return this.#parsed.flow;
  }

  /** The selected step, if the draft still has it. */
  get step() {
    const { step } = this.selected;
    return step !== undefined && step in stepsOf(this.flow) ? step : undefined;
  }

  get edge() {
    const { edge } = this.selected;
    return edge && allEdges(this.flow).find((each) => keyOf(each) === keyOf(edge));
  }

  /** @param {Selection} selection */
  select(selection) {
    Object.assign(this, { selected: selection, forms: this.forms + 1, connecting: null, typing: null });
    this.refused.clear();
    redraw();
  }

  /**
   * One change, which Undo takes back.
   * @template T
   * @param {(flow: Table) => T} change
   */
  edit(change) {
    const { now } = this.draft;
    const flow = parse(now.text);
    const result = change(flow);
    this.typing = null;
    if (stringify(flow) !== stringify(this.flow)) pushState(this.app, this.name, { ...now, text: stringify(flow) });
    return result;
  }

  /**
   * Each keystroke is applied to the draft as it was before the first. So Undo takes back all of them, and a name
   * on the way to another, such as `end` in `ending`, leaves no trace.
   * @param {string} id
   * @param {string} typed
   * @param {Write} write
   */
  type(id, typed, write) {
    // Another tab may have changed the draft since the last keystroke.
    if (this.typing?.id !== id || this.typing.text !== this.draft.now.text) this.typing = { id, typed, write, draft: this.draft, selected: this.selected };
    const first = Object.assign(this.typing, { typed });
    const { past, now } = first.draft;
    try {
      const flow = parse(now.text);
      this.selected = first.write(flow, typed) ?? first.selected;
      const isSame = stringify(flow) === stringify(parse(now.text));
      saveDraft(this.app, this.name, isSame ? first.draft : { past: [...past, now], now: { ...now, text: stringify(flow) }, future: [] });
      this.refused.delete(id);
    } catch (error) {
      this.selected = first.selected;
      this.refused.set(id, { typed, message: /** @type {Error} */ (error).message });
      saveDraft(this.app, this.name, first.draft);
    }
    first.text = this.draft.now.text;
  }

  undo() {
    const { past, now, future } = this.draft;
    if (past.length) this.#go({ past: past.slice(0, -1), now: past[past.length - 1], future: [now, ...future] });
  }

  redo() {
    const { past, now, future } = this.draft;
    if (future.length) this.#go({ past: [...past, now], now: future[0], future: future.slice(1) });
  }

  /** @param {Draft} draft */
  #go(draft) {
    Object.assign(this, { connecting: null, typing: null });
    this.refused.clear();
    saveDraft(this.app, this.name, draft);
  }
}
