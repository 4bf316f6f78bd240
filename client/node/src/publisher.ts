/** The queue of a client's publishes and cancels. */

import { isRecord } from "./checks.js";
import type { Connection } from "./connection.js";
import { CannotConnect, ClientClosed, InvalidEvent, Refused, type TardisError, TimedOut } from "./errors.js";
import { Failure, type Request } from "./http.js";
import type { Receipt } from "./types.js";
import { after } from "./waiting.js";

const MAX_WAITING = 100_000;
/** The most events in one request, and the most characters unless it has only one event. */
const MAX_EVENTS = 500;
const MAX_CHARACTERS = 256 * 1024;

/** A call that waits for its answer. */
interface Waiting {
  /** The id of an event. A cancel has none. */
  eventId: string | undefined;
  /** An event as JSON, or the path of a cancel. */
  text: string;
  /** How many of its tries have left without a sure refusal. */
  unsureTries: number;
  timer: NodeJS.Timeout;
  resolve(answer: unknown): void;
  reject(error: TardisError): void;
}

/** Sends publishes and cancels in the order of their calls: one request at a time, with the events that wait. */
export class Publisher {
  readonly #connection: Connection;
  readonly #path: string;
  readonly #queue = new Set<Waiting>();
  #sending = false;
  #onEmpty: (() => void) | undefined;

  constructor(connection: Connection, clientId: string) {
    this.#connection = connection;
    this.#path = `/v1/events?publisher=${encodeURIComponent(clientId)}`;
  }

  /** Stores an event, given as JSON. */
  publish(eventId: string, event: string, timeout: number): Promise<Receipt> {
    return this.#add(eventId, event, timeout) as Promise<Receipt>;
  }

  /** Withdraws a timer, and tells whether it was waiting. */
  async cancel(timer: string, key: string | undefined, timeout: number): Promise<boolean> {
    const path = `/v1/timers/${encodeURIComponent(timer)}${key ? `?key=${encodeURIComponent(key)}` : ""}`;
    return ((await this.#add(undefined, path, timeout)) as { cancelled: boolean }).cancelled;
  }

  /** Waits until no call does. */
  async drain(): Promise<void> {
    if (this.#queue.size) await new Promise<void>((resolve) => (this.#onEmpty = resolve));
  }

  /** Fails the calls that still wait. */
  abandon(): void {
    for (const call of this.#queue) this.#fail(call, ClientClosed, "the client closed before an answer came", "closed");
  }

  #add(eventId: string | undefined, text: string, timeout: number): Promise<unknown> {
    if (this.#queue.size >= MAX_WAITING) {
      throw new Refused(`${MAX_WAITING} calls wait already, which is the limit; await some`, "limit_reached", eventId);
    }
    return new Promise((resolve, reject) => {
      const timer = after(timeout, () => {
        const cause = this.#connection.fault ?? "the router is slow, or too many calls are ahead of this one";
        this.#fail(call, TimedOut, `no answer within ${timeout} s: ${cause}`, "timeout");
      });
      const call = { eventId, text, unsureTries: 0, timer, resolve, reject };
      this.#queue.add(call);
      if (!this.#sending) void this.#sendAll();
    });
  }

  async #sendAll(): Promise<void> {
    this.#sending = true;
    await Promise.resolve(); // The calls that are made in the same turn share the first request.
    while (this.#queue.size) await this.#send(this.#next());
    this.#sending = false;
  }

  /** The calls for the next request: events from the front of the queue, or one cancel. */
  #next(): Waiting[] {
    const calls = [];
    let size = 0;
    for (const call of this.#queue) {
      size += call.text.length;
      if (calls.length && (!call.eventId || size > MAX_CHARACTERS)) break;
      if (calls.push(call) === MAX_EVENTS || !call.eventId) break;
    }
    return calls;
  }

  async #send(calls: Waiting[]): Promise<void> {
    let sent = false;
    try {
      const answer = await this.#connection.call({
        request: () => this.#request((calls = calls.filter((call) => this.#queue.has(call)))),
        accepts: (answer) => this.#fits(calls, answer),
        givesUp: isDiskFault,
        onSent: () => {
          sent = true;
          for (const call of calls) call.unsureTries++;
        },
        onFailure: ({ maybeStored }) => {
          if (sent && !maybeStored) for (const call of calls) call.unsureTries--;
          sent = false;
        },
      });
      if (answer === undefined) return;
      const answers: unknown[] = Array.isArray(answer) ? answer : [answer];
      for (const [index, call] of calls.entries()) this.#end(call).resolve(answers[index]);
    } catch (failure) {
      if (!(failure instanceof Failure)) throw failure;
      const kind = errorFor(failure);
      if (calls.length > 1 && kind !== CannotConnect && !isDiskFault(failure)) {
        // A request is refused as a whole, so halve it until the event at fault is alone.
        const half = Math.ceil(calls.length / 2);
        for (const part of [calls.slice(0, half), calls.slice(half)]) await this.#send(part);
      } else for (const call of calls) this.#fail(call, kind, failure.message, failure.code);
    }
  }

  #request(calls: Waiting[]): Request | undefined {
    const [first, second] = calls;
    if (!first) return undefined;
    if (!first.eventId) return { method: "DELETE", path: first.text };
    return {
      method: "POST",
      path: this.#path,
      body: second ? `[${calls.map((call) => call.text).join()}]` : first.text,
    };
  }

  #fits(calls: Waiting[], answer: unknown): boolean {
    const answers: unknown[] = Array.isArray(answer) ? answer : [answer];
    return calls.every(({ eventId }, index) => {
      const each = answers[index];
      return isRecord(each) && (eventId ? "seq" : "cancelled") in each;
    });
  }

  #fail(call: Waiting, kind: typeof TardisError, message: string, code: string): void {
    this.#end(call).reject(new kind(message, code, call.eventId, call.unsureTries > 0));
  }

  #end(call: Waiting): Waiting {
    clearTimeout(call.timer);
    this.#queue.delete(call);
    if (!this.#queue.size) this.#onEmpty?.();
    return call;
  }
}

/** Whether the router's disk is full or failing, which a publisher should hear of at once. */
function isDiskFault({ code }: Failure): boolean {
  return code.startsWith("storage_");
}

function errorFor({ kind, code }: Failure): typeof TardisError {
  if (kind === "foreign" || code === "unauthorized" || code === "not_found") return CannotConnect;
  return code === "invalid" || code === "too_large" ? InvalidEvent : Refused;
}
