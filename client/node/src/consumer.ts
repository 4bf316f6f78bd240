/** The loop that pulls events and starts their handlers. */

import { randomBytes } from "node:crypto";
import { hostname } from "node:os";

import { Attempt, currentAttempt } from "./attempt.js";
import { isRecord } from "./checks.js";
import type { Connection } from "./connection.js";
import type { Leased, Pulled, Taken } from "./events.js";
import type { Handlers, Registration } from "./handlers.js";
import { Leases } from "./leases.js";
import type { Logger } from "./types.js";
import { now } from "./waiting.js";

/** Seconds that a pull waits. It is short so that closing can wait for the answer, which may hold leases. */
const WAIT = 1;
/** The most events that the router gives to one pull, unless they are a batch. */
const MAX_PULL = 1000;
/** The leases at which a node stops pulling. With one more batch, they still fit in one request. */
const MAX_LEASES = 5000;

export interface ConsumerSettings {
  clientId: string;
  concurrency: number;
  /** The client id's limits, as a pull names them. */
  limits: object;
  log: Logger;
}

/** Pulls for all handlers in one request, so that the router picks among their events, and only for free slots. */
export class Consumer {
  readonly #connection: Connection;
  readonly #handlers: Handlers;
  readonly #settings: ConsumerSettings;
  readonly #path: string;
  readonly #leases: Leases;
  readonly #node = `${hostname().slice(0, 64)}-${process.pid}-${randomBytes(3).toString("hex")}`;
  /** The attempts whose handlers are running. */
  readonly #running = new Set<Attempt>();
  /** One promise for each slot in use. A slot is free once its handlers have ended and its leases are settled. */
  readonly #slots = new Set<Promise<unknown>>();
  #wake: (() => void) | undefined;
  #stopped = false;

  constructor(connection: Connection, handlers: Handlers, settings: ConsumerSettings) {
    this.#connection = connection;
    this.#handlers = handlers;
    this.#settings = settings;
    this.#path = `/v1/clients/${encodeURIComponent(settings.clientId)}`;
    this.#leases = new Leases(connection, this.#path, settings.log);
  }

  /** Whether the calling code is one of the running handlers. */
  get isCaller(): boolean {
    const attempt = currentAttempt.getStore();
    return attempt !== undefined && this.#running.has(attempt);
  }

  /** Pulls until `stop`, and rejects if a pull is refused. `onSubscribed` is called after the first pull. */
  async run(onSubscribed: () => void): Promise<void> {
    const always = { ...this.#handlers.declare(), client: this.#settings.limits, node: this.#node };
    if (await this.#pull({ ...always, wait: 0 })) onSubscribed();
    while (!this.#stopped) {
      if (this.#freeSlots > 0 && this.#leases.size < MAX_LEASES) {
        await this.#pull({ ...always, wait: WAIT, keep_options: true });
      } else await new Promise<void>((resolve) => (this.#wake = resolve));
    }
  }

  /** Starts no more handlers, and waits for those that are running. */
  async stop(): Promise<void> {
    this.#stopped = true;
    this.#wake?.();
    await Promise.all([...this.#running].map((attempt) => attempt.ended));
  }

  /** Aborts the running handlers, and gives their events back. */
  async interrupt(): Promise<void> {
    await Promise.all([...this.#running].map((attempt) => attempt.interrupt()));
  }

  /** Waits until the router knows the outcome of every event that was pulled. */
  async drain(): Promise<void> {
    await Promise.all(this.#slots);
  }

  get #freeSlots(): number {
    return this.#settings.concurrency - this.#slots.size;
  }

  /** Pulls once, and starts what comes. Tells whether the router answered. */
  async #pull(fields: object): Promise<boolean> {
    let askedAt = 0;
    let mayHaveLost = false;
    const pulled = (await this.#connection.call({
      request: () => {
        askedAt = now();
        // The router takes back the node's other leases, which were in an answer that never arrived.
        const holding = mayHaveLost ? this.#leases.all : null;
        const body = JSON.stringify({ ...fields, holding, max: Math.min(this.#freeSlots, MAX_PULL) });
        return this.#stopped ? undefined : { method: "POST", path: `${this.#path}/pull`, body };
      },
      accepts: (answer) => isRecord(answer) && Array.isArray(answer.events),
      onFailure: ({ maybeStored }) => (mayHaveLost ||= maybeStored),
    })) as Pulled | undefined;
    if (!pulled) return false;
    this.#leases.hold(leasesOf(pulled.events), pulled.lease_seconds);
    for (const [events, handlers] of this.#intoCalls(pulled.events)) {
      if (this.#stopped || mayBeLate(events, pulled, now() - askedAt)) {
        this.#occupy(this.#leases.settle(leasesOf(events), { route: "release" }));
      } else this.#start(events, handlers, pulled.handler_limit);
    }
    return true;
  }

  /** Sorts a pull's events into calls, each of one event or one batch, with the handlers that take it. */
  #intoCalls(events: Leased[]): [Taken, Registration[]][] {
    const calls: [Taken, Registration[]][] = [];
    for (const event of events) {
      const handlers = this.#handlers.matching(event.type);
      const size = handlers[0]?.options.batch ?? 1;
      const last = calls.at(-1);
      if (last && last[1][0] === handlers[0] && last[0].length < size) last[0].push(event);
      else calls.push([[event], handlers]);
    }
    return calls;
  }

  #start(events: Taken, handlers: Registration[], defaultTimeout: number): void {
    const attempt = new Attempt(events, this.#settings.log);
    const ended = attempt.ended.then(() => this.#running.delete(attempt));
    const settled = attempt.outcome.then((outcome) => this.#leases.settle(leasesOf(events), outcome));
    this.#running.add(attempt);
    this.#occupy(Promise.all([ended, settled]));
    attempt.start(handlers, defaultTimeout);
  }

  #occupy(work: Promise<unknown>): void {
    const slot = work.then(() => {
      this.#slots.delete(slot);
      // The slots that one ack frees are offered in one pull.
      if (this.#wake) setImmediate(this.#wake);
      this.#wake = undefined;
    });
    this.#slots.add(slot);
  }
}

function leasesOf(events: Leased[]): string[] {
  return events.map(({ lease }) => lease);
}

/**
 * Whether the events' lease may have run out, or one of them may have expired, so many seconds after the pull left.
 * This machine's clock plays no part. Events that are given back in doubt come again at once, to a quicker pull.
 */
function mayBeLate(events: Leased[], pulled: Pulled, elapsed: number): boolean {
  const latest = Date.parse(pulled.time) + elapsed * 1000;
  return elapsed >= pulled.lease_seconds || events.some(({ expires }) => expires && Date.parse(expires) <= latest);
}
