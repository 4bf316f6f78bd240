/** One try at an event or a batch: running its handlers, and deciding what becomes of it. */

import { AsyncLocalStorage } from "node:async_hooks";
import { inspect, types } from "node:util";

import { ClientClosed, Reject, Retry, TimedOut } from "./errors.js";
import { eventOf, type Taken } from "./events.js";
import type { Registration } from "./handlers.js";
import type { Outcome } from "./leases.js";
import type { Logger } from "./types.js";
import { after, Flag, within } from "./waiting.js";

/** Characters of an error that the router keeps. */
const MAX_ERROR = 4096;
/** Seconds that a handler has to end once its signal has aborted. */
const UNWIND = 1;

/** The attempt whose handler the calling code belongs to. */
export const currentAttempt = new AsyncLocalStorage<Attempt>();

/** A run of the handlers of one event, or of the handler of one batch. */
export class Attempt {
  /** What is to become of the events. After a timeout, that is known before the handlers have ended. */
  readonly outcome: Promise<Outcome>;
  readonly #events: Taken;
  readonly #log: Logger;
  readonly #abort = new AbortController();
  #decide!: (outcome: Outcome) => void;
  readonly #ended = new Flag();
  #timer: NodeJS.Timeout | undefined;
  #isBatch = false;

  constructor(events: Taken, log: Logger) {
    this.#events = events;
    this.#log = log;
    this.outcome = new Promise((resolve) => (this.#decide = resolve));
  }

  /** A promise that the handlers have ended, or that `interrupt` has given up on them. */
  get ended(): Promise<void> {
    return this.#ended.wait;
  }

  /** The id that an event published from here has as its cause. A batch has none, nor a handler that has returned. */
  get cause(): string | undefined {
    return this.#isBatch || this.#ended.isSet ? undefined : this.#events[0].id;
  }

  /** Calls the handlers in turn, under the shortest of their timeouts. */
  start(handlers: Registration[], defaultTimeout: number): void {
    this.#isBatch = handlers.some(({ options }) => options.batch);
    const timeouts = handlers.flatMap(({ options }) => options.timeout ?? []);
    const timeout = timeouts.length ? Math.min(...timeouts) : defaultTimeout;
    this.#timer = after(timeout, () => {
      const error = new TimedOut(`the handler ran past its timeout of ${timeout} s`, "timeout");
      this.#fail(error, error.message);
      this.#abort.abort(error);
      this.#timer = after(UNWIND, () => {
        this.#log.warn(`the handler of ${this.#name} ignores its signal, and keeps its slot until it ends`);
      });
    });
    void currentAttempt.run(this, () => this.#callAll(handlers));
  }

  /** Aborts the handlers because the grace is over, and gives the events back. */
  async interrupt(): Promise<void> {
    clearTimeout(this.#timer);
    this.#abort.abort(new ClientClosed("the client is closing, and its grace is over", "closed"));
    await within(UNWIND, this.ended);
    this.#decide({ route: "release" });
    this.#ended.set();
  }

  async #callAll(handlers: Registration[]): Promise<void> {
    const { signal } = this.#abort;
    try {
      for (const [handler, isBatch] of new Map(handlers.map((each) => [each.handler, each.options.batch]))) {
        signal.throwIfAborted();
        const events = this.#events.map(eventOf);
        const result = await handler(isBatch ? events : events[0], { signal });
        if (types.isGeneratorObject(result)) throw new TypeError("the handler is a generator, so its work has not run");
      }
      // A handler that returns after an abort may have stopped halfway.
      if (!signal.aborted) this.#decide({ route: "ack" });
    } catch (error) {
      if (!signal.aborted) this.#fail(error, describe(error));
    } finally {
      clearTimeout(this.#timer);
      this.#ended.set();
    }
  }

  #fail(thrown: unknown, error: string): void {
    if (thrown instanceof Retry) {
      this.#decide({ route: "nack", error, delay: thrown.after });
      return;
    }
    const split = this.#events.length > 1;
    const reject = !split && thrown instanceof Reject;
    this.#decide({ route: "nack", error, split, reject });
    this.#log.error(`${this.#name} ${reject ? "was rejected" : "failed"}: ${error}`);
  }

  get #name(): string {
    const [{ type, id, attempt }, ...others] = this.#events;
    return `${type} ${id} (attempt ${attempt})${others.length ? ` with ${others.length} more in its batch` : ""}`;
  }
}

/** Describes whatever was thrown, as text that the router can store. */
function describe(thrown: unknown): string {
  try {
    const causes = thrown instanceof Error && thrown.cause !== undefined ? [thrown.cause] : [];
    return [thrown, ...causes].map(stackOf).join("\nCaused by: ").slice(0, MAX_ERROR).toWellFormed();
  } catch {
    return "an error that cannot be shown";
  }
}

/** An error's stack, without its other properties: those of an HTTP client's error can hold credentials. */
function stackOf(thrown: unknown): string {
  return thrown instanceof Error ? (thrown.stack ?? String(thrown)) : inspect(thrown, { depth: 0 });
}
