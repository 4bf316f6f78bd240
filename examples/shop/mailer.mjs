// A consumer on plain fetch, for Node.js 18 or later: `node mailer.mjs`.
import { setTimeout as sleep } from "node:timers/promises";

const url = (process.env.TARDIS_URL || "http://127.0.0.1:8000").replace(/\/$/, "");
const headers = process.env.TARDIS_TOKEN ? { Authorization: `Bearer ${process.env.TARDIS_TOKEN}` } : {};
const stopping = new AbortController();
for (const name of ["SIGINT", "SIGTERM"]) process.once(name, () => stopping.abort());

// It must end within the pull's `lease_seconds`. Longer work posts its lease to "extend" meanwhile.
async function handle(event) {
  const invoice = JSON.parse(event.payload);
  console.log(`mailed ${invoice.customer} an invoice of ${invoice.total} for order ${invoice.order}`);
}

// Waits out a router that is away or busy. Gives null if we are asked to stop first.
async function call(action, body, signal) {
  do {
    const request = new AbortController();
    const abort = () => request.abort();
    const timer = setTimeout(abort, 40_000);
    signal?.addEventListener("abort", abort);
    let status, answer;
    try {
      const options = { method: "POST", headers, body: JSON.stringify(body), signal: request.signal };
      const response = await fetch(`${url}/v1/clients/mailer/${action}`, options);
      [status, answer] = [response.status, await response.text()];
    } catch (error) {
      answer = error.cause?.message ?? error.message;
    } finally {
      clearTimeout(timer);
      signal?.removeEventListener("abort", abort);
    }
    if (status === 200) return JSON.parse(answer);
    if (status < 500 && status !== 429) throw new Error(`${action} was refused: ${answer}`);
    if (stopping.signal.aborted) break;
    console.error(`${action} failed, trying again: ${answer}`);
    await sleep(1000);
  } while (!stopping.signal.aborted);
  return null;
}

while (!stopping.signal.aborted) {
  // A stop ends a waiting pull, but not the ack of an event that is being handled.
  const wish = { types: ["invoice.issued"], wait: 25, node: `node-${process.pid}` };
  const pulled = await call("pull", wish, stopping.signal);
  for (const event of pulled?.events ?? []) {
    const leases = [event.lease];
    await handle(event).then(
      () => call("ack", { leases }),
      (error) => call("nack", { leases, error: String(error?.stack ?? error) }),
    );
  }
}
