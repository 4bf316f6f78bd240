/** Single HTTP requests, and what their outcomes mean. */

import http from "node:http";
import https from "node:https";
import type { TLSSocket } from "node:tls";

import { isRecord } from "./checks.js";
import type { Endpoint } from "./endpoint.js";

/** Milliseconds of silence after which a request is given up. */
const SILENCE = 10_000;
/** Milliseconds for which an idle connection is kept. The router closes one after 5 s. */
const IDLE = 4000;
const MAX_CONNECTIONS = 64;
/** Bytes in an answer. The largest pull of a router with the highest payload limit has fewer. */
const MAX_ANSWER = 256 * 1024 * 1024;

export interface Request {
  method: "GET" | "POST" | "DELETE";
  path: string;
  body?: string;
}

/** Why a request did not succeed. */
export class Failure extends Error {
  constructor(
    message: string,
    readonly code: string,
    /** `passing` is worth another try, `refused` is the router's last word, and `foreign` came from no router. */
    readonly kind: "passing" | "refused" | "foreign",
    readonly maybeStored = false,
  ) {
    super(message);
  }
}

/** A pool of connections to an endpoint's addresses. Idle ones do not keep the process alive. */
export class Pool {
  readonly #http: http.Agent;
  readonly #https: https.Agent;
  readonly #headers: Record<string, string>;

  constructor({ token, ca }: Endpoint) {
    const options = { keepAlive: true, timeout: IDLE, maxSockets: MAX_CONNECTIONS };
    this.#http = new http.Agent(options);
    this.#https = new https.Agent({ ...options, ca });
    this.#headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  }

  /** Makes one request, and gives its parsed answer or rejects with a `Failure`. `onSent` tells that it has left. */
  send(address: string, { method, path, body }: Request, signal: AbortSignal, onSent?: () => void): Promise<unknown> {
    const url = new URL(address);
    const [transport, agent] = url.protocol === "https:" ? [https, this.#https] : [http, this.#http];
    // The path goes apart from the URL, which would fold away a name like "..".
    const options = { method, path: url.pathname.replace(/\/$/, "") + path, headers: this.#headers };
    return new Promise((resolve, reject) => {
      let sent = false;
      const request = transport.request(url, { ...options, agent, timeout: SILENCE });
      const fail = (error: NodeJS.ErrnoException) => {
        const untrusted = (request.socket as Partial<TLSSocket> | null)?.authorizationError;
        const kind = untrusted || /^(HPE_|ERR_SSL_|EPROTO$)/.test(String(error.code)) ? "foreign" : "passing";
        const code = untrusted ? "bad_certificate" : "not_a_router";
        reject(new Failure(`${address}: ${error.message.trim() || String(error.code)}`, code, kind, sent));
      };
      // A request that waits for a connection reports its end only once it has one, so this does not wait for that.
      const abort = () => {
        fail(signal.reason as Error);
        request.destroy();
      };
      signal.addEventListener("abort", abort);
      request.on("close", () => signal.removeEventListener("abort", abort));
      request.on("error", fail);
      request.on("timeout", () => request.destroy(new Error(`no answer within ${SILENCE / 1000} s`)));
      request.on("socket", (socket) => {
        const leave = () => {
          sent = true;
          onSent?.();
        };
        if (request.reusedSocket || !socket.connecting) leave();
        else socket.once(transport === https ? "secureConnect" : "connect", leave);
      });
      request.on("response", (response) => {
        read(response).then((answer) => {
          if (response.statusCode === 200 && typeof answer === "object" && answer !== null) resolve(answer);
          else reject(failureOf(address, response.statusCode ?? 0, answer));
        }, fail);
      });
      request.end(body);
    });
  }

  /** Closes every connection. */
  close(): void {
    this.#http.destroy();
    this.#https.destroy();
  }
}

/** Reads a response as JSON, and gives undefined if it is not. */
async function read(response: AsyncIterable<Buffer>): Promise<unknown> {
  const chunks = [];
  let size = 0;
  for await (const chunk of response) {
    if ((size += chunk.length) > MAX_ANSWER) return undefined;
    chunks.push(chunk);
  }
  try {
    return JSON.parse(Buffer.concat(chunks).toString());
  } catch {
    return undefined;
  }
}

function failureOf(address: string, status: number, answer: unknown): Failure {
  const maybeStored = status >= 500 && status !== 507;
  const mayPass = status >= 500 || status === 408 || status === 429;
  const { code, message } = isRecord(answer) && isRecord(answer.error) ? answer.error : {};
  if (typeof code === "string" && typeof message === "string") {
    return new Failure(
      mayPass ? `${address}: ${message}` : message,
      code,
      mayPass ? "passing" : "refused",
      maybeStored,
    );
  }
  if (status === 413) return new Failure(`a proxy at ${address} finds the request too large`, "too_large", "refused");
  const said = `${address} answered ${status}, and not as a router does`;
  return new Failure(said, "not_a_router", mayPass ? "passing" : "foreign", maybeStored || status === 200);
}
