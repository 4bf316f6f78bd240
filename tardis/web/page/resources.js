// What a view keeps or loads lasts for as long as each drawing asks for it. Browsers allow six connections
// to a host, so requests end when their view is left, and wait while the tab is hidden.

import { get, stream } from "./api.js";
import { redraw } from "./frames.js";

const RETRY = 1000;
/** After an answer, wait at least this many times as long as it took, so a costly view cannot hog the router. */
const REST = 5;

const held = new Map();
let recalled = new Map();

/** The state kept under `key`, which starts as `initial`. `run(state, signal)` may keep it up to date. */
export function keep(key, initial, run) {
  if (!held.has(key)) start(held.set(key, { state: recalled.get(key) ?? initial, run }).get(key));
  const resource = held.get(key);
  recalled.delete(key);
  resource.asked = true;
  return resource.state;
}

/** After a drawing: ends what it did not ask for. */
export function sweep() {
  for (const [key, resource] of held) {
    if (!resource.asked) {
      resource.stop?.abort();
      held.delete(key);
    }
    resource.asked = false;
  }
}

/** All that the last drawing asked for, by key. */
export const states = () => new Map([...held].map(([key, { state }]) => [key, state]));

/** Has what is asked for next go on from these earlier `states`. */
export function recall(earlier) {
  recalled = earlier;
  for (const [key, resource] of held) resource.asked = !earlier.has(key) || earlier.get(key) === resource.state;
  sweep();
}

export function forgetAll() {
  recalled = new Map();
  for (const resource of held.values()) resource.asked = false;
  sweep();
  redraw();
}

/** Loads everything again at once, as after an action. Streams need no help. */
export function refresh() {
  for (const [key, resource] of held) {
    if (!key.startsWith("load ")) continue;
    resource.state.isLoaded = false;
    start(resource);
  }
}

function start(resource) {
  resource.stop?.abort();
  resource.stop = new AbortController();
  if (!document.hidden) resource.run?.(resource.state, resource.stop.signal);
}

document.addEventListener("visibilitychange", () => held.forEach(start));

/** `{data, error}` of a GET, repeated after `every(data)` ms if that is given. Old data stays while the router is away. */
export function load(path, query, { every, read = get } = {}) {
  return keep(`load ${path} ${JSON.stringify(query)}`, {}, (state, signal) =>
    repeat(state, signal, async () => {
      if (state.isLoaded && !every) return; // Going back, or showing the tab, must not change what was being read.
      const began = performance.now();
      const data = await read(path, query, signal);
      Object.assign(state, { data, error: null, isLoaded: true });
      return every && Math.max(every(data), REST * (performance.now() - began));
    }),
  );
}

/** The router gives up a page after two seconds of looking; this goes on until it finds something. */
export async function readPage(path, query, signal) {
  let page = await get(path, query, signal);
  while (!page.events.length && page.next !== null) page = await get(path, { ...query, cursor: page.next }, signal);
  return page;
}

/** Follows a stream and reconnects by itself. `onMessage(state, message, isFirst)`: is it a connection's first? */
export function follow(path, query, initial, onMessage) {
  return keep(`follow ${path} ${JSON.stringify(query)}`, initial, (state, signal) =>
    repeat(state, signal, () => {
      let count = 0;
      return stream(path, query, signal, (message) => {
        onMessage(state, message, count++ === 0);
        state.error = null;
        redraw();
      });
    }),
  );
}

/** `step` returns how long to wait before the next one, or nothing to end. */
async function repeat(state, signal, step) {
  while (!signal.aborted) {
    let wait;
    try {
      wait = await step();
    } catch (error) {
      if (signal.aborted) return;
      state.error = error;
      if (error.isFinal) state.data = undefined;
      else wait = RETRY;
    }
    redraw();
    if (!wait) return;
    await new Promise((resolve) => setTimeout(resolve, wait));
  }
}
