/** Timers and waits. */

/** The longest delay that `setTimeout` takes, in milliseconds. It would treat a longer one as 1. */
const LONGEST_DELAY = 2 ** 31 - 1;

/** Calls the function after so many seconds, or after 24 days if that is sooner. */
export function after(seconds: number, callback: () => void): NodeJS.Timeout {
  return setTimeout(callback, Math.min(Math.max(seconds * 1000, 0), LONGEST_DELAY));
}

/** Waits for the work, but no longer than so many seconds. */
export async function within(seconds: number, work: Promise<unknown>): Promise<void> {
  let timer: NodeJS.Timeout | undefined;
  await Promise.race([work, new Promise<void>((resolve) => (timer = after(seconds, resolve)))]).finally(() => {
    clearTimeout(timer);
  });
}

/** Seconds on a clock that is never set. */
export function now(): number {
  return performance.now() / 1000;
}

/** Something that happens once, and can be waited for. */
export class Flag {
  isSet = false;
  #resolve: (() => void) | undefined;
  readonly wait = new Promise<void>((resolve) => (this.#resolve = resolve));

  readonly set = (): void => {
    this.isSet = true;
    this.#resolve?.();
  };
}
