/** Checks, at compile time, that every route of the generated types can be called and read. */

import createClient, { type MethodResponse } from "openapi-fetch";
import type { components, operations, paths } from "./tardis.js";

const router = createClient<paths>();
type Router = typeof router;
type Schemas = components["schemas"];

/** Compiles only if no name is left, and otherwise shows the names. */
function none<_Names extends never>(): void {}

type Answer<Name extends keyof operations> = operations[Name]["responses"][200]["content"];
type Untyped = { [Name in keyof operations]: unknown extends Answer<Name>[keyof Answer<Name>] ? Name : never };
none<Untyped[keyof operations]>();

// An answer is not a union with forms that the caller never asked for, and has no fields but its own.
export const count = (answer: MethodResponse<Router, "post", "/v1/clients/{client}/dead/resend">) => answer.last_seq + 1;
export const pending = (answer: MethodResponse<Router, "get", "/v1/status">) => answer.totals.pending + 1;
export const metrics = (answer: MethodResponse<Router, "get", "/metrics">) => answer.split("\n");
// @ts-expect-error The field is lease_seconds.
export const misspelt = (answer: Schemas["Pulled"]) => answer.leaseSeconds;

export const cloudEvent: Schemas["CloudEvent"] = {
  specversion: "1.0",
  id: "1",
  source: "shop",
  type: "order.placed",
  data: { order: 17 },
  region: "eu",
};

/** The names of the fields that a type requires. */
type Needed<T> = { [Key in keyof T]-?: {} extends Pick<T, Key> ? never : Key }[keyof T];

/** Compiles only if a schema's type requires no field but these. The test adds a call for each schema. */
export function requires<Name extends keyof Schemas, Fields extends PropertyKey>(
  ..._others: [Exclude<Needed<Schemas[Name]>, Fields>] extends [never] ? [] : [Exclude<Needed<Schemas[Name]>, Fields>]
): void {}
