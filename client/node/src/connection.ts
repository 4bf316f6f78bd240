/** Requests to whichever of a router's addresses leads, tried again until they are answered. */

import { setMaxListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";

import { isRecord } from "./checks.js";
import type { Endpoint } from "./endpoint.js";
import { Failure, Pool, type Request } from "./http.js";
import type { Logger } from "./types.js";
import { after, now } from "./waiting.js";

/** Milliseconds for which a request is unanswered before the client asks whether a standby has taken over. */
const SUSPECT_AFTER = 1250;
/** Seconds that an address has to say whether it leads. */
const PROBE_TIMEOUT = 2;
/** The first and the longest wait between two tries, in milliseconds. */
const FIRST_WAIT = 25;
const LONGEST_WAIT = 1000;
/** Seconds between two warnings that requests fail. */
const WARN_EVERY = 30;

/** A request that is made anew for each try. */
export interface Call {
  /** Gives the request of the next try, or nothing if it is no longer wanted. */
  request(): Request | undefined;
  /** Tells whether an answer has the form that a router gives it. */
  accepts(answer: unknown): boolean;
  /** Tells whether to give up after a failure that may pass. */
  givesUp?(failure: Failure): boolean;
  /** Is told when a try has left this process. */
  onSent?(): void;
  /** Is told of each try that fails. */
  onFailure?(failure: Failure): void;
}

/** The way to one router and its standbys. */
export class Connection {
  /** Why the last try failed, unless one has succeeded since. */
  fault: string | undefined;
  readonly #addresses: string[];
  readonly #pool: Pool;
  readonly #log: Logger;
  readonly #closed = new AbortController();
  /** The tries that are under way, each with its address. */
  readonly #tries = new Map<AbortController, string>();
  #leader: string | undefined;
  #search: Promise<string> | undefined;
  #hasWorked = false;
  #warnedAt: number | undefined;

  constructor(endpoint: Endpoint, log: Logger) {
    this.#addresses = endpoint.addresses;
    this.#pool = new Pool(endpoint);
    this.#log = log;
    setMaxListeners(0, this.#closed.signal);
  }

  get isClosed(): boolean {
    return this.#closed.signal.aborted;
  }

  /**
   * Tries a call until it is answered, and rejects with a `Failure` that will not pass.
   * It gives undefined if the call is no longer wanted, or the connection is closed.
   */
  async call(call: Call): Promise<unknown> {
    const { signal } = this.#closed;
    for (let wait = FIRST_WAIT; !signal.aborted; wait = Math.min(2 * wait, LONGEST_WAIT)) {
      try {
        return await this.#try(call);
      } catch (failure) {
        if (!(failure instanceof Failure)) throw failure;
        call.onFailure?.(failure);
        if (failure.kind === "refused" || call.givesUp?.(failure)) throw failure;
        // At a URL that has worked, a stranger's answer is more likely a proxy in trouble than a mistake.
        if (failure.kind === "foreign" && !this.#hasWorked) throw failure;
        this.#noteFault(failure);
      }
      await sleep(wait * (1 - Math.random() / 4), undefined, { signal }).catch(() => undefined);
      if (!call.request()) break;
    }
    return undefined;
  }

  /** Ends the tries that are under way, and starts no more. */
  close(): void {
    this.#closed.abort();
    for (const each of this.#tries.keys()) each.abort();
    this.#pool.close();
  }

  async #try(call: Call): Promise<unknown> {
    const [only, ...standbys] = this.#addresses;
    const address = (standbys.length ? this.#leader : only) ?? (await this.#findLeader());
    const request = this.isClosed ? undefined : call.request();
    if (!request) return undefined;
    const attempt = new AbortController();
    const look = () => void this.#findLeader().catch(() => undefined);
    const watch = standbys.length ? setInterval(look, SUSPECT_AFTER) : undefined;
    this.#tries.set(attempt, address);
    try {
      const answer = await this.#pool.send(address, request, attempt.signal, () => call.onSent?.());
      if (!call.accepts(answer)) throw notARouter(address);
      this.#noteSuccess(address);
      return answer;
    } catch (failure) {
      if (this.#leader === address) this.#leader = undefined;
      throw failure;
    } finally {
      clearInterval(watch);
      this.#tries.delete(attempt);
    }
  }

  /** Asks all addresses at once which of them leads, and ends the tries that wait for any other. */
  #findLeader(): Promise<string> {
    return (this.#search ??= this.#probeAll().finally(() => (this.#search = undefined)));
  }

  async #probeAll(): Promise<string> {
    const probes = new AbortController();
    const timer = after(PROBE_TIMEOUT, () => probes.abort(new Error(`no answer within ${PROBE_TIMEOUT} s`)));
    const probe = async (address: string) => {
      const answer = await this.#pool.send(address, { method: "GET", path: "/healthz" }, probes.signal);
      if (isRecord(answer) && "accepting_publishes" in answer) return address;
      throw notARouter(address);
    };
    try {
      this.#leader = await Promise.any(this.#addresses.map(probe));
      for (const [each, address] of this.#tries)
        if (address !== this.#leader) each.abort(new Error("it no longer leads"));
      return this.#leader;
    } catch (error) {
      const failures = (error as AggregateError).errors as Failure[];
      const message = `no address leads (${failures.map((each) => each.message).join("; ")})`;
      const lasting = failures.every((each) => each.kind !== "passing") ? failures[0] : undefined;
      throw new Failure(message, lasting?.code ?? "unavailable", lasting ? "foreign" : "passing");
    } finally {
      clearTimeout(timer);
      probes.abort();
    }
  }

  #noteFault({ message }: Failure): void {
    if (this.isClosed) return;
    this.fault = message;
    if (now() - (this.#warnedAt ?? -Infinity) < WARN_EVERY) return;
    this.#warnedAt = now();
    this.#log.warn(`${message}; trying again`);
  }

  #noteSuccess(address: string): void {
    if (this.#warnedAt !== undefined) this.#log.warn(`${address} answers now`);
    this.#hasWorked = true;
    this.fault = this.#warnedAt = undefined;
  }
}

function notARouter(address: string): Failure {
  return new Failure(`${address} answered 200, and not as a router does`, "not_a_router", "foreign", true);
}
