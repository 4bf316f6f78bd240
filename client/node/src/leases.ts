/** The leases that a node holds. */

import { setImmediate, setTimeout as sleep } from "node:timers/promises";

import { isRecord } from "./checks.js";
import type { Connection } from "./connection.js";
import type { Request } from "./http.js";
import type { Logger } from "./types.js";

const RENEWALS_PER_LEASE = 3;
/** Seconds between renewals at most, however long a lease lasts. */
const LONGEST_PAUSE = 60;

/** How a lease ends: the route to call, and a nack's details. */
export type Outcome =
  | { route: "ack" | "release" }
  | { route: "nack"; error: string; delay?: number | undefined; reject?: boolean; split?: boolean };

/** Renews leases until the router has been told how they ended. */
export class Leases {
  readonly #connection: Connection;
  readonly #path: string;
  readonly #log: Logger;
  readonly #held = new Set<string>();
  #seconds = 0;
  #renewing = false;
  /** The acks that will share the next request, which leaves once the last is answered. */
  #nextAck: string[] | undefined;
  #acked: Promise<unknown> = Promise.resolve();

  /** `path` is that of the client id. */
  constructor(connection: Connection, path: string, log: Logger) {
    this.#connection = connection;
    this.#path = path;
    this.#log = log;
  }

  get size(): number {
    return this.#held.size;
  }

  get all(): string[] {
    return [...this.#held];
  }

  /** Begins to renew leases that last so many seconds. */
  hold(leases: string[], seconds: number): void {
    for (const lease of leases) this.#held.add(lease);
    this.#seconds = seconds;
    if (!this.#renewing) void this.#renewWhileHeld();
  }

  /** Ends leases, and waits until the router has answered or the connection is closed. */
  async settle(leases: string[], { route, ...details }: Outcome): Promise<void> {
    await (route === "ack" ? this.#ack(leases) : this.#post(route, () => leases, details));
    for (const lease of leases) this.#held.delete(lease);
  }

  #ack(leases: string[]): Promise<unknown> {
    if (!this.#nextAck) {
      const next = (this.#nextAck = []);
      this.#acked = this.#acked.then(async () => {
        await setImmediate(); // Handlers that end in the same turn of the event loop join in.
        this.#nextAck = undefined;
        await this.#post("ack", () => next);
      });
    }
    this.#nextAck.push(...leases);
    return this.#acked;
  }

  async #renewWhileHeld(): Promise<void> {
    this.#renewing = true;
    while (this.#held.size && !this.#connection.isClosed) {
      await sleep(1000 * Math.min(this.#seconds / RENEWALS_PER_LEASE, LONGEST_PAUSE), undefined, { ref: false });
      await this.#post("extend", () => this.all);
    }
    this.#renewing = false;
  }

  async #post(route: string, leases: () => string[], details?: object): Promise<void> {
    const request = (): Request | undefined => {
      const body = { leases: leases(), ...details };
      if (!body.leases.length) return undefined;
      return { method: "POST", path: `${this.#path}/${route}`, body: JSON.stringify(body) };
    };
    try {
      await this.#connection.call({ request, accepts: (answer) => isRecord(answer) && "stale" in answer });
    } catch (error) {
      this.#log.error(`the router refused to ${route} events, so they may come again: ${(error as Error).message}`);
    }
  }
}
