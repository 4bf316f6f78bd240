// @ts-check
// The kinds of step, and the members that each one's form shows. Whether a value is allowed is for the router to say.

import { asText, isTable, table } from "./json.js";

/**
 * @typedef {import("./json.js").Table} Table
 * @typedef {object} Kind
 * @property {string} label
 * @property {string} doc
 * @property {string[]} main The members that the form always shows.
 * @property {string[]} more Those that it folds away.
 * @property {string[]} ways The members that hold its edges.
 */

export const END = "end";

const TRIES = ["max_attempts", "backoff", "timeout"];

/** @type {Record<string, Kind>} */
export const KINDS = {
  task: {
    label: "Task",
    doc: "Calls a function, and tries again if it fails.",
    main: ["run", "undo"],
    more: ["props", "uses", "into", ...TRIES],
    ways: ["next", "outcomes", "on_failure"],
  },
  wait: { label: "Wait", doc: "Holds the run until a signal comes or its timeout passes.", main: ["timeout"], more: [], ways: ["signals", "on_timeout"] },
  map: {
    label: "Map",
    doc: "Calls a function for each item of a list.",
    main: ["run", "over", "reduce", "undo"],
    more: ["props", "uses", "into", "window", ...TRIES],
    ways: ["next", "on_failure"],
  },
  fork: { label: "Fork", doc: "Starts branches in parallel.", main: [], more: [], ways: ["branches", "join"] },
  join: { label: "Join", doc: "Goes on when the branches of a fork have arrived.", main: ["need"], more: [], ways: ["next"] },
  transaction: { label: "Transaction", doc: "Undoes only its own steps if one of them fails.", main: [], more: [], ways: ["start", "next", "on_failure"] },
  component: {
    label: "Component",
    doc: "Calls a function for each input, and passes on what it returns or yields.",
    main: ["run", "key"],
    more: ["props", "uses", "max_attempts", "timeout"],
    ways: ["next", "outcomes"],
  },
};

/** @type {Kind} */
const UNKNOWN = { label: "Step", doc: "", main: [], more: [], ways: ["next"] };

/** @type {(flow: Table) => boolean} */
export const isStream = (flow) => flow.mode === "stream";

/** @type {(flow: Table) => string[]} The first is the one that a step has unless it names another. */
export const kindsIn = (flow) => Object.keys(KINDS).filter((kind) => (kind === "component") === isStream(flow));

/** @type {(flow: Table) => Table} */
export const stepsOf = (flow) => (isTable(flow.steps) ? flow.steps : table());

/** @type {(flow: Table, name: string) => Table} */
export const stepOf = (flow, name) => (isTable(stepsOf(flow)[name]) ? flow.steps[name] : table());

/** @type {(flow: Table, name: string) => string} */
export const kindOf = (flow, name) => asText(stepOf(flow, name).kind ?? kindsIn(flow)[0]);

/** @type {(kind: string) => Kind} */
export const about = (kind) => (Object.hasOwn(KINDS, kind) ? KINDS[kind] : UNKNOWN);

/** @type {(kind: string) => string[]} */
export const membersOf = (kind) => ["kind", ...about(kind).main, ...about(kind).more, ...about(kind).ways];
