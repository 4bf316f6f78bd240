/** The types of what a program gives to the library and gets from it. */

/** A number of seconds (not milliseconds), or text like "500ms", "30s", "10m", "2h" or "7d". */
export type Duration = number | string;

/** Where the library writes its log. `console` is one. */
export interface Logger {
  warn(message: string): void;
  error(message: string): void;
}

/** Limits that the router enforces over all nodes of a client id. */
export interface Limits {
  /** How often a handler starts, like "5/s", "100/m" or "300/15m". */
  rate?: string | undefined;
  /** How many events are being handled at once. */
  maxInFlight?: number | undefined;
}

/** The options of a client. Its limits are for all of the id's handlers together. */
export interface ClientOptions extends Limits {
  /** The router's URL, joined to its standbys by commas. The default is TARDIS_URL, else http://127.0.0.1:8000. */
  url?: string | undefined;
  /** The token to send. The default is TARDIS_TOKEN. */
  token?: string | undefined;
  /** A file of certificates to trust for an https URL, in place of Node's. The default is TARDIS_CA_FILE. */
  caFile?: string | undefined;
  /** How many events this node handles at once. The default is 16. */
  concurrency?: number | undefined;
  /** How long closing waits for running handlers. The default is 25 s. */
  grace?: Duration | undefined;
  /** Where to log. The default is `console`. */
  logger?: Logger | undefined;
}

/** The optional fields of an event, and how long to wait for its receipt. */
export interface PublishOptions {
  /** An id that makes it safe to publish the event again. All publishers share ids, so put the type in it. */
  id?: string | undefined;
  /** The key within which events are handled one at a time, in order. */
  key?: string | undefined;
  headers?: Record<string, string> | undefined;
  /** How long after its publish the event is delivered. */
  delay?: Duration | undefined;
  /** When the event is delivered. */
  at?: Date | undefined;
  /** A name under which a delayed event can be replaced or cancelled. */
  timer?: string | undefined;
  /** When it is too late to handle the event: a time, or a duration from when it is due. */
  expires?: Date | Duration | undefined;
  /** Whose event it is. Groups take turns. */
  group?: string | undefined;
  /** The id of the event that this one answers. Inside a handler, it is that handler's by default. */
  cause?: string | undefined;
  /** How long to wait for the receipt, resends included. The default is 15 s. */
  timeout?: Duration | undefined;
}

/** The router's word that an event is on its disk. */
export interface Receipt {
  id: string;
  /** The router's own number for the event. */
  seq: number;
  /** Whether the event was stored already, by an earlier call or an earlier try of this one. */
  duplicate: boolean;
  /** The client ids that it was stored for. */
  subscribers: string[];
}

/** The options of a schedule's handler. */
export interface ScheduleOptions {
  /** The number of failed tries after which the event is a dead letter. By default it is retried for ever. */
  maxAttempts?: number | undefined;
  /** The first and the longest wait after a failure. */
  backoff?: readonly [Duration, Duration] | undefined;
  /** How long an attempt may take. The default is the router's `delivery.handler_limit`. */
  timeout?: Duration | undefined;
  /** The rank of these events among the client id's others. Higher goes first, and the default is 0. */
  priority?: number | undefined;
}

/** The options of a handler. */
export interface HandlerOptions extends ScheduleOptions, Limits {
  /** How many events of one group are being handled at once. */
  maxPerGroup?: number | undefined;
  /** Where a new subscription starts. By default it reaches back the router's `delivery.catch_up`. */
  since?: "now" | "earliest" | Date | undefined;
}

/** The options of a handler that takes arrays of events. */
export interface BatchOptions extends HandlerOptions {
  /** The most events in one call. */
  batch: number;
  /** How long the first event waits for the batch to fill. The default is 1 s. */
  batchWait?: Duration | undefined;
}

/** An event as a handler gets it. */
export interface TardisEvent {
  readonly type: string;
  readonly payload: string;
  readonly id: string;
  readonly seq: number;
  readonly key: string | null;
  readonly headers: Readonly<Record<string, string>>;
  readonly group: string | null;
  /** The id of the event in answer to which this one was published. */
  readonly cause: string | null;
  readonly timer: string | null;
  readonly expires: Date | null;
  readonly publisher: string;
  readonly publishedAt: Date;
  /** The number of this try, from 1. */
  readonly attempt: number;
  /** Parses the payload as JSON. */
  json(): unknown;
}

/** What a handler gets beside its event. */
export interface HandlerContext {
  /** A signal that aborts when the attempt passes its timeout, or a closing client's grace ends. */
  readonly signal: AbortSignal;
}

/** A function that handles one event. The event is acked once it has returned, and its promise has resolved. */
export type Handler = (event: TardisEvent, context: HandlerContext) => unknown;

/** A function that handles a batch of events. */
export type BatchHandler = (events: TardisEvent[], context: HandlerContext) => unknown;
