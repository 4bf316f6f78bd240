// @ts-check
// The shapes of what the router says of a run, and of a flow's document.

/**
 * @typedef {object} Entry One line of a run's history.
 * @property {number} number
 * @property {string} at
 * @property {string} what
 * @property {string | null} step
 * @property {string | null} detail
 *
 * @typedef {object} Activity One thing that a run is doing now.
 * @property {string} id
 * @property {string} step
 * @property {"running" | "retrying" | "waiting" | "sleeping" | "parked" | "no_worker"} state
 * @property {boolean} is_undo
 * @property {string | null} function
 * @property {string[]} signals
 * @property {string | null} due
 * @property {number | null} item
 * @property {number} attempt
 * @property {string | null} error
 *
 * @typedef {object} Run
 * @property {string} flow
 * @property {string} key
 * @property {string | null} revision
 * @property {string} status
 * @property {string[]} steps
 * @property {string | null} ended_at
 * @property {boolean} undoing
 * @property {Entry[]} history
 * @property {Activity[]} activities
 * @property {{step: string, done: number, count: number}[]} maps
 * @property {string[]} not_undone
 * @property {string[]} in_doubt
 *
 * @typedef {object} RunRequest
 * @property {"start" | "signal" | "cancel" | "retry" | "skip"} kind
 * @property {string | null} name
 * @property {string} at
 * @property {"queued" | "done" | "refused"} state
 * @property {string | null} code
 * @property {string | null} message
 * @property {string | null} id
 * @property {number | null} [seq]
 *
 * @typedef {{name: string, start: string, props?: object, steps: Record<string, Record<string, any>>}} FlowDocument
 */

export {};
