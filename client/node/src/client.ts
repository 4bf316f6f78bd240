/** The client, which is the library's entry point. */

import { randomUUID } from "node:crypto";

import { currentAttempt } from "./attempt.js";
import { checkOptions, duration, matching, name, text } from "./checks.js";
import { Connection } from "./connection.js";
import { Consumer } from "./consumer.js";
import { resolveEndpoint } from "./endpoint.js";
import { CannotConnect, ClientClosed, InvalidEvent, TimedOut } from "./errors.js";
import { Handlers } from "./handlers.js";
import { Failure } from "./http.js";
import { safeLogger } from "./log.js";
import { CANCEL, CLIENT, LIMITS, PUBLISH, SCHEDULE, toWire } from "./options.js";
import { payloadText } from "./payload.js";
import { Publisher } from "./publisher.js";
import type * as api from "./types.js";
import { after, Flag, now, within } from "./waiting.js";

/** Seconds that a call waits for the router, unless it says otherwise. */
const TIMEOUT = 15;
/** Seconds that closing has for the last acks and publishes, even if the grace is over. */
const LEAST_FLUSH = 2;

const clientId = matching(/^(?!\.\.?$)[^/]*$/, 'a name without "/", and neither "." nor ".."');
const scheduleName = matching(/^[^.*]+$/, "text without a dot or a star");

/** One node of a service, which publishes and handles events. Make one for each process, and keep it. */
export class Client {
  readonly id: string;
  readonly #grace: number;
  readonly #handlers = new Handlers();
  readonly #connection: Connection;
  readonly #publisher: Publisher;
  readonly #consumer: Consumer;
  readonly #subscribed = new Flag();
  readonly #graceOver = new Flag();
  readonly #closed = new Flag();
  #pulling: Promise<void> | undefined;
  #error: Error | undefined;
  #graceEndsAt: number | undefined;
  #graceTimer: NodeJS.Timeout | undefined;
  #takesPublishes = true;

  /** `id` names the service. Clients with the same id share its events. */
  constructor(id: string, options?: api.ClientOptions) {
    this.id = clientId("the client id", name("the client id", id));
    const checked = checkOptions(options, CLIENT);
    const { concurrency = 16, grace = 25, logger = console } = checked;
    const settings = { clientId: id, concurrency, limits: toWire(checked, LIMITS), log: safeLogger(logger) };
    this.#grace = grace;
    this.#connection = new Connection(resolveEndpoint(checked), settings.log);
    this.#publisher = new Publisher(this.#connection, id);
    this.#consumer = new Consumer(this.#connection, this.#handlers, settings);
  }

  /** Publishes an event, and gives its receipt once it is on the router's disk. A payload that is no string is JSON. */
  async publish(type: string, payload: unknown, options?: api.PublishOptions): Promise<api.Receipt> {
    const [id, event, timeout] = asInvalidEvent(() => {
      const { id = randomUUID(), timeout = TIMEOUT, ...given } = checkOptions(options, PUBLISH);
      const fields = { ...given, cause: given.cause ?? currentAttempt.getStore()?.cause };
      return [id, JSON.stringify({ type: name("type", type), payload: payloadText(payload), id, ...fields }), timeout];
    });
    if (!this.#takesPublishes) throw new ClientClosed("the client is closed", "closed", id);
    return this.#publisher.publish(id, event, timeout);
  }

  /** Withdraws a timer under one key, or else under every key, and tells whether one was waiting. */
  async cancel(timer: string, options?: Pick<api.PublishOptions, "key" | "timeout">): Promise<boolean> {
    const [checked, { key, timeout }] = asInvalidEvent(() => [name("timer", timer), checkOptions(options, CANCEL)]);
    if (!this.#takesPublishes) throw new ClientClosed("the client is closed", "closed");
    return this.#publisher.cancel(checked, key, timeout ?? TIMEOUT);
  }

  /** Registers a handler for a type, a pattern in which `*` is any run of characters, or an array of those. */
  on(types: string | readonly string[], handler: api.Handler): void;
  on(types: string | readonly string[], options: api.BatchOptions, handler: api.BatchHandler): void;
  on(types: string | readonly string[], options: api.HandlerOptions & { batch?: never }, handler: api.Handler): void;
  on(types: unknown, ...rest: unknown[]): void {
    this.#register(types, rest.length > 1 ? rest[0] : {}, rest.at(-1));
  }

  /** Registers a handler for a schedule that ticks by a cron expression, in the zone `tz` or else in UTC. */
  cron(expression: string, options: api.ScheduleOptions & { name: string; tz?: string }, handler: api.Handler): void {
    const { name, tz, ...rest } = checkOptions(options, { name: scheduleName, tz: text, ...SCHEDULE });
    this.#schedule(name, { cron: text("the cron expression", expression), tz }, rest, handler);
  }

  /** Registers a handler for a schedule that ticks at an interval. */
  every(interval: api.Duration, options: api.ScheduleOptions & { name: string }, handler: api.Handler): void {
    const { name, ...rest } = checkOptions(options, { name: scheduleName, ...SCHEDULE });
    this.#schedule(name, { every: duration(0.1)("the interval", interval) }, rest, handler);
  }

  /** Handles events until the client has closed. If the router refuses it, it closes and rejects. */
  async run(): Promise<void> {
    if (this.#handlers.isEmpty) throw new TypeError("run needs a handler; publishing works without run");
    if (this.#graceEndsAt !== undefined && !this.#pulling) throw new ClientClosed("the client is closed", "closed");
    this.#pulling ??= this.#consumer.run(this.#subscribed.set).catch((error: unknown) => {
      this.#error = error instanceof Failure ? new CannotConnect(error.message, error.code) : (error as Error);
      void this.close({ grace: 0 });
    });
    await this.#closed.wait;
    if (this.#error) throw this.#error;
  }

  /** Waits until `run` has stored the handlers' subscriptions. */
  async ready(options?: { timeout?: api.Duration | undefined }): Promise<void> {
    const { timeout = TIMEOUT } = checkOptions(options, { timeout: duration() });
    await within(timeout, Promise.race([this.#subscribed.wait, this.#closed.wait]));
    if (this.#error) throw this.#error;
    if (this.#subscribed.isSet) return;
    if (this.#closed.isSet) throw new ClientClosed("the client is closed", "closed");
    const cause = this.#pulling ? (this.#connection.fault ?? "the router does not answer") : "run was not called";
    throw new TimedOut(`not subscribed within ${timeout} s: ${cause}`, "timeout");
  }

  /**
   * Stops taking events, lets handlers finish within the grace, and sends the last acks and publishes.
   * A second call can shorten the grace. In one of the client's own handlers, it returns at once.
   */
  async close(options?: Pick<api.ClientOptions, "grace">): Promise<void> {
    const { grace = this.#grace } = checkOptions(options, { grace: CLIENT.grace });
    const isFirst = this.#graceEndsAt === undefined;
    if (!this.#closed.isSet && now() + grace < (this.#graceEndsAt ?? Infinity)) {
      this.#graceEndsAt = now() + grace;
      clearTimeout(this.#graceTimer);
      this.#graceTimer = after(grace, this.#graceOver.set);
    }
    if (isFirst) void this.#shutDown();
    if (!this.#consumer.isCaller) await this.#closed.wait;
  }

  async #shutDown(): Promise<void> {
    await Promise.race([this.#consumer.stop(), this.#graceOver.wait]);
    await this.#consumer.interrupt();
    this.#takesPublishes = false;
    const settled = Promise.resolve(this.#pulling).then(() => this.#consumer.drain());
    const flushed = Promise.all([settled, this.#publisher.drain()]);
    await Promise.all([within(LEAST_FLUSH, flushed), Promise.race([flushed, this.#graceOver.wait])]);
    clearTimeout(this.#graceTimer);
    this.#publisher.abandon();
    this.#connection.close();
    this.#closed.set();
  }

  #schedule(name: string | undefined, timing: object, options: object, handler: unknown): void {
    const type = `schedule.${this.id}.${scheduleName("name", name)}`;
    this.#register(type, { ...options, since: "now" }, handler, timing);
  }

  #register(types: unknown, options: unknown, handler: unknown, schedule?: object): void {
    if (this.#pulling) throw new TypeError("register every handler before calling run");
    this.#handlers.add(types, options, handler, schedule);
  }
}

/** Calls a function that checks an event, and throws what it throws as an `InvalidEvent`. */
function asInvalidEvent<const T>(check: () => T): T {
  try {
    return check();
  } catch (error) {
    throw new InvalidEvent(error instanceof Error ? error.message : String(error), "invalid");
  }
}
