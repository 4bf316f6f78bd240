// Requests to the router. Paths are relative, so the page works under a proxy's path prefix.

import { setRouterTime } from "./format.js";
import { queryString } from "./routes.js";

/** A stream has a comment every 3 s, so this much silence means that the router is gone. */
const SILENCE = 8000;
// Routers behind one proxy share an origin, and must not be sent each other's tokens.
const TOKEN = `tardis token ${location.pathname}`;

export const token = () => sessionStorage.getItem(TOKEN);
export const setToken = (secret) => (secret ? sessionStorage.setItem(TOKEN, secret) : sessionStorage.removeItem(TOKEN));

export const clientPath = (id, rest) => `v1/clients/${encodeURIComponent(id)}${rest ? `/${rest}` : ""}`;

/** `status` is 0 when there was no answer. */
export class Failure extends Error {
  constructor(status, code, message) {
    super(message);
    Object.assign(this, { status, code });
  }

  /** Asking again would get the same answer. */
  get isFinal() {
    return this.status >= 400 && this.status < 500 && this.status !== 429;
  }
}

const noAnswer = () => new Failure(0, "no_answer", "the router does not answer");
const orNoAnswer = (promise) => promise.catch(() => Promise.reject(noAnswer()));

async function send(path, { body, accept = "application/json", signal }) {
  const headers = { Accept: accept, ...(token() && { Authorization: `Bearer ${token()}` }) };
  const request = body ? { method: "POST", body: JSON.stringify(body) } : {};
  const response = await orNoAnswer(fetch(path, { ...request, headers, signal }));
  if (response.ok) {
    setRouterTime(Date.parse(response.headers.get("date")));
    return response;
  }
  const { error } = await response.json().catch(() => ({})); // A proxy's own error page is not JSON.
  throw new Failure(response.status, error?.code, error?.message ?? `the answer was HTTP ${response.status}`);
}

export const get = async (path, query, signal) => orNoAnswer((await send(path + queryString(query), { signal })).json());
export const post = async (path, body) => orNoAnswer((await send(path, { body })).json());

async function* lines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await orNoAnswer(reader.read())).done; ) {
    const parts = chunk.value.split("\n");
    parts[0] = rest + parts[0];
    rest = parts.pop();
    yield* parts;
  }
}

/** Long work: reports each step to `onProgress`, and returns the result. */
export async function job(path, body, { onProgress, signal } = {}) {
  let last;
  for await (const line of lines(await send(path, { body, accept: "application/x-ndjson", signal }))) {
    last = JSON.parse(line);
    if (last.error) throw new Failure(503, last.error.code, last.error.message);
    if ("progress" in last) onProgress?.(last);
  }
  if (!last || "progress" in last) throw noAnswer();
  return last;
}

/** Server-sent events, until they fail. EventSource cannot send a token, nor tell that a stream has gone silent. */
export async function stream(path, query, signal, onMessage) {
  const own = new AbortController();
  const watch = () => setTimeout(() => own.abort(), SILENCE);
  let watchdog = watch();
  try {
    const options = { accept: "text/event-stream", signal: AbortSignal.any([signal, own.signal]) };
    for await (const line of lines(await send(path + queryString(query), options))) {
      clearTimeout(watchdog);
      watchdog = watch();
      if (line.startsWith("data:")) onMessage(JSON.parse(line.slice("data:".length)));
    }
    throw noAnswer();
  } finally {
    clearTimeout(watchdog);
    own.abort();
  }
}
