/** Where the router is and how to enter it, from a client's options and the environment. */

import { readFileSync } from "node:fs";

import { CannotConnect } from "./errors.js";
import type { ClientOptions } from "./types.js";

const DEFAULT_URL = "http://127.0.0.1:8000";
const MAX_ADDRESSES = 8;

export interface Endpoint {
  /** The URLs of the router and its standbys, each without a final slash. */
  addresses: string[];
  token: string;
  ca: Buffer | undefined;
}

/** Reads and checks the endpoint. It throws `CannotConnect` for one that cannot work. */
export function resolveEndpoint(options: ClientOptions): Endpoint {
  const { TARDIS_URL = "", TARDIS_TOKEN = "", TARDIS_CA_FILE } = process.env;
  const token = (options.token ?? TARDIS_TOKEN).trim();
  if (!/^[!-~]*$/.test(token)) throw new CannotConnect("the token has characters that no token has", "unauthorized");
  const addresses = parseAddresses(options.url ?? (TARDIS_URL.trim() || DEFAULT_URL));
  const caFile = options.caFile ?? TARDIS_CA_FILE;
  try {
    return { addresses, token, ca: caFile ? readFileSync(caFile) : undefined };
  } catch (error) {
    throw new CannotConnect(`cannot use the CA file: ${(error as Error).message}`, "bad_url");
  }
}

function parseAddresses(url: string): string[] {
  const words = url.split(",").map((word) => word.trim());
  const refuse = (fault: string) => new CannotConnect(`the router's URL ${fault}`, "bad_url");
  if (words.some((word) => /\s/.test(word))) {
    throw refuse("is a list of routers, but this library takes one router, joined to its standbys by commas");
  }
  if (words.length > MAX_ADDRESSES) throw refuse(`has ${words.length} addresses; the limit is ${MAX_ADDRESSES}`);
  if (/[@?#]/.test(url)) throw refuse("cannot hold a login or a query; use TARDIS_TOKEN");
  const scheme = /^https?:\/\//i.exec(url.trim())?.[0] ?? "";
  return words.map((word) => {
    const whole = word.includes("://") ? word : scheme + word;
    if (/^https?:\/\//i.test(whole) && URL.canParse(whole)) return new URL(whole).href.replace(/\/+$/, "");
    throw refuse(`must look like ${DEFAULT_URL}, not ${JSON.stringify(word)}`);
  });
}
