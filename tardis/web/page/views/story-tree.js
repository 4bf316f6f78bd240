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

export const FINISHED = ["acked", "discarded", "cancelled", "expired", "finished"];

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

/**
 * Whether it has stopped anywhere, other than to wait until it is due.
 * @param {StoryEvent} event
 */
export const isTroubled = ({ deliveries }) =>
  deliveries.some(({ state, stop }) => ["dead", "backing_off"].includes(state) || (stop && isOpen({ state }) && !["delayed", "busy"].includes(stop.reason)));

/**
 * The story without some of its events. What one of those led to hangs on its cause.
 * @param {StoryEvent[]} events Each cause before its effects.
 * @param {Set<StoryEvent>} hidden
 */
export function without(events, hidden) {
  /** @type {Map<number | null, StoryEvent>} */
  const passed = new Map();
  /** @type {Map<number | null, StoryEvent>} */
  const shown = new Map();
  for (const event of events) {
    const { cause, cause_seq } = passed.get(event.cause_seq) ?? event;
    (hidden.has(event) ? passed : shown).set(event.seq, { ...event, cause, cause_seq });
    const above = hidden.has(event) && shown.get(cause_seq);
    if (above) above.left_out += event.left_out;
  }
  return [...shown.values()];
}

/**
 * A run publishes its `flow.*` events whether or not anybody listens, so it is no fault that nobody got one.
 * @param {StoryEvent} event
 */
export const isUnheardNews = ({ type, publisher, history_from: cut }) => type.startsWith("flow.") && publisher.startsWith("flows.") && !cut;
