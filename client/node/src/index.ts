/** The Node.js library of Tardis, an event router. */

export { Client } from "./client.js";
export { CannotConnect, ClientClosed, InvalidEvent, Refused, Reject, Retry, TardisError, TimedOut } from "./errors.js";
export type * from "./types.js";
