// @ts-check
// The shape of a story, and the order in which its events are drawn.

/**
 * @typedef {object} Stop
 * @property {string} reason
 * @property {string} message
 * @property {string} [pattern]
 * @property {{id: string, seq: number, type: string, state: string}} [first]
 *
 * @typedef {object} Delivery
 * @property {string} client
 * @property {keyof typeof import("./event-parts.js").STATES} state
 * @property {Stop | null} stop
 * @property {number} attempts
 * @property {string | null} started
 * @property {string | null} ended
 * @property {string} [due]
 * @property {{error: string, error_summary: string} | null} last_failure
 *
 * @typedef {object} StoryEvent
 * @property {string} id
 * @property {number} seq
 * @property {string} type
 * @property {string} publisher
 * @property {string} published_at
 * @property {string | null} due
 * @property {string | null} cancelled_at
 * @property {string | null} cause
 * @property {number | null} cause_seq
 * @property {string | null} note
 * @property {string | null} history_from
 * @property {number} left_out
 * @property {Delivery[]} deliveries
 */

const FINISHED = ["acked", "discarded", "cancelled", "expired", "finished"];

/** @param {{state: string}} delivery */
export const isOpen = ({ state }) => !FINISHED.includes(state);

/**
 * Each event with its depth, followed by all that it led to.
 * @param {StoryEvent[]} events
 */
export function inTreeOrder(events) {
  const seqs = new Set(events.map(({ seq }) => seq));
  const causeOf = (/** @type {StoryEvent} */ { cause_seq: seq }) => (seq !== null && seqs.has(seq) ? seq : null);
  /**
   * @param {number | null} cause
   * @param {number} depth
   * @returns {{event: StoryEvent, depth: number}[]}
   */
  const effects = (cause, depth) => events.filter((event) => causeOf(event) === cause).flatMap((event) => [{ event, depth }, ...effects(event.seq, depth + 1)]);
  return effects(null, 0);
}
