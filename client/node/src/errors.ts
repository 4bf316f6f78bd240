/** What the library throws, and what a handler may throw to say more than that it failed. */

import { checkOptions, duration } from "./checks.js";
import type { Duration } from "./types.js";

/** The base of the library's errors. */
export class TardisError extends Error {
  override name = this.constructor.name;
  /** The cause, in a form that programs can compare. */
  readonly code: string;
  /** The id of the event whose publish failed. Publishing again under it cannot store the event twice. */
  readonly eventId: string | undefined;
  /** Whether the request may have taken effect. If false, it certainly has not. */
  readonly maybeStored: boolean;

  constructor(message: string, code: string, eventId?: string, maybeStored = false) {
    super(message);
    this.code = code;
    this.eventId = eventId;
    this.maybeStored = maybeStored;
  }
}

/** The event is malformed or too large. */
export class InvalidEvent extends TardisError {}

/** The router refused the request. */
export class Refused extends TardisError {}

/** No answer came in time. Nothing is sent again after this. */
export class TimedOut extends TardisError {}

/** The URL, the token, the certificate or a subscription is wrong, so trying again would not help. */
export class CannotConnect extends TardisError {}

/** The client was closed before the call could finish. */
export class ClientClosed extends TardisError {}

/** An error that a handler throws to have its event again, after a wait of its choice or else the back-off. */
export class Retry extends Error {
  override name = "Retry";
  /** The wait, in seconds. */
  readonly after: number | undefined;

  constructor(options?: { after?: Duration | undefined });
  constructor(message: string, options?: { after?: Duration | undefined });
  constructor(first?: string | object, second?: object) {
    super(typeof first === "string" ? first : "");
    this.after = checkOptions(typeof first === "string" ? second : first, { after: duration(0) }).after;
  }
}

/** An error that a handler throws to make its event a dead letter at once. */
export class Reject extends Error {
  override name = "Reject";
}
