/** A client's handlers, and the subscriptions that they ask for. */

import { checkOptions, name, wrong } from "./checks.js";
import { HANDLER, toWire } from "./options.js";
import { matches, overlap } from "./patterns.js";
import type { HandlerContext } from "./types.js";

/** The most handlers of a client, which is how many sets of options one pull can carry. */
const MAX_HANDLERS = 256;

/** One call of `on`, `cron` or `every`. */
export interface Registration {
  patterns: string[];
  options: ReturnType<typeof checkOptions<typeof HANDLER>>;
  schedule: object | undefined;
  /** The function, which takes an array of events if the options have `batch`, and otherwise one event. */
  handler: (taken: unknown, context: HandlerContext) => unknown;
}

/** The registered handlers. Each pattern has one set of options, and a batch handler shares no type with another. */
export class Handlers {
  readonly #all: Registration[] = [];
  /** For each pattern, the registration whose options it has. */
  readonly #declaredBy = new Map<string, Registration>();

  get isEmpty(): boolean {
    return !this.#all.length;
  }

  /** Checks and adds a handler. */
  add(types: unknown, options: unknown, handler: unknown, schedule?: object): void {
    const given: unknown[] = Array.isArray(types) && types.length ? types : [types];
    const patterns = [...new Set(given.map((each) => name("a type", each)))].sort();
    if (typeof handler !== "function") throw wrong("the last argument", "the handler, which is a function", handler);
    const added = {
      patterns,
      options: checkOptions(options, HANDLER),
      schedule,
      handler: handler as Registration["handler"],
    };
    if (added.options.batchWait !== undefined && !added.options.batch) {
      throw new TypeError("batchWait needs batch, the most events that the handler takes at once");
    }
    if (this.#all.length === MAX_HANDLERS) throw new RangeError(`a client can have ${MAX_HANDLERS} handlers at most`);
    for (const other of this.#all) checkTogether(added, other);
    this.#all.push(added);
    for (const pattern of patterns) {
      if (hasOptions(added) || !this.#declaredBy.has(pattern)) this.#declaredBy.set(pattern, added);
    }
  }

  /** The registrations that take this type, in the order in which they were made. */
  matching(type: string): Registration[] {
    return this.#all.filter(({ patterns }) => patterns.some((pattern) => matches(pattern, type)));
  }

  /** The fields of a pull that subscribe to all the patterns. They name every option, so as to clear those not set. */
  declare(): object {
    const [first, ...also] = [...new Set(this.#declaredBy.values())].map((each) => ({
      types: each.patterns.filter((pattern) => this.#declaredBy.get(pattern) === each),
      ...toWire(each.options, HANDLER),
      schedule: each.schedule ?? null,
    }));
    return { ...first, also };
  }
}

function hasOptions({ options }: Registration): boolean {
  return Object.keys(options).length > 0;
}

/** A text that is equal for two registrations if they can share a pattern. Limits count over all of one's patterns. */
function termsOf({ options, patterns }: Registration): string {
  return JSON.stringify([
    toWire(options, HANDLER),
    (options.rate ?? options.maxInFlight ?? options.maxPerGroup) && patterns,
  ]);
}

function checkTogether(added: Registration, other: Registration): void {
  for (const pattern of added.patterns) {
    const shown = JSON.stringify(pattern);
    if ((added.options.batch ?? other.options.batch) && other.patterns.some((each) => overlap(pattern, each))) {
      throw new TypeError(`${shown} overlaps the types of another handler, and an event in a batch can have only one`);
    }
    if (!other.patterns.includes(pattern)) continue;
    if (added.schedule && other.schedule) throw new TypeError(`the schedule ${shown} has a handler already`);
    if (hasOptions(added) && hasOptions(other) && termsOf(added) !== termsOf(other)) {
      throw new TypeError(`two handlers of ${shown} differ in their options; give the options to only one of them`);
    }
  }
}
