/** Events as a pull gives them, and as a handler gets them. */

import type { TardisEvent } from "./types.js";

/** An event in the answer to a pull. */
export interface Leased extends Pick<TardisEvent, "type" | "payload" | "id" | "seq" | "key" | "headers" | "attempt"> {
  lease: string;
  publisher: string;
  published_at: string;
  cause?: string;
  group?: string;
  timer?: string;
  expires?: string;
}

/** The events of one call of a handler: one, or a batch. */
export type Taken = [Leased, ...Leased[]];

/** The answer to a pull. */
export interface Pulled {
  events: Leased[];
  lease_seconds: number;
  handler_limit: number;
  time: string;
}

/** Makes the event for a handler. */
export function eventOf(leased: Leased): TardisEvent {
  const { type, payload, id, seq, key, headers, attempt, publisher, cause = null, group = null, timer = null } = leased;
  const [publishedAt, expires] = [new Date(leased.published_at), leased.expires ? new Date(leased.expires) : null];
  const event = { type, payload, id, seq, key, headers, cause, group, timer, expires, publisher, publishedAt, attempt };
  // It is not enumerable, so that the event can be logged, cloned and published as plain data.
  return Object.defineProperty(event, "json", { value: (): unknown => JSON.parse(payload) }) as TardisEvent;
}
