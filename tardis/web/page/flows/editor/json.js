// @ts-check
// JSON that keeps each number as it was written. `10.0` and `10` give different revisions, and a float cannot hold a long integer.

/** @typedef {Record<string, any>} Table An object with no prototype, so that `constructor` and `__proto__` are keys like any other. */

const TOKEN = /"(?:[^"\\]|\\.)*"|[{}[\]]|[^\s,:{}[\]"]+/g;

/** A number that JavaScript would write differently. */
class Exact {
  /** @param {string} text */
  constructor(text) {
    this.text = text;
  }
}

/**
 * @param {Iterable<[string, unknown]>} entries
 * @returns {Table}
 */
export const table = (entries = []) => Object.setPrototypeOf(Object.fromEntries(entries), null);

/** @type {(value: unknown) => value is Table} */
export const isTable = (value) => typeof value === "object" && value !== null && !Array.isArray(value) && !(value instanceof Exact);

/**
 * Throws a SyntaxError as `JSON.parse` does.
 * @param {string} text
 * @returns {any}
 */
export function parse(text) {
  JSON.parse(text);
  const tokens = text.match(TOKEN) ?? [];
  let at = 0;
  /** @returns {any} */
  const read = () => {
    const token = tokens[at++];
    if (token === "[" || token === "{") {
      const items = [];
      while (tokens[at] !== "]" && tokens[at] !== "}") items.push(token === "[" ? read() : [read(), read()]);
      at++;
      return token === "[" ? items : table(items);
    }
    const value = JSON.parse(token);
    return typeof value === "number" && String(value) !== token ? new Exact(token) : value;
  };
  return read();
}

/**
 * @param {unknown} value
 * @returns {string}
 */
export function stringify(value) {
  if (value instanceof Exact) return value.text;
  if (Array.isArray(value)) return `[${value.map(stringify).join(",")}]`;
  if (!isTable(value)) return JSON.stringify(value);
  const members = Object.entries(value).filter(([, inner]) => inner !== undefined);
  return `{${members.map(([key, inner]) => `${JSON.stringify(key)}:${stringify(inner)}`).join(",")}}`;
}

/**
 * Any value as text. A draft may hold anything where a name belongs.
 * @param {unknown} value
 */
export const asText = (value) => (value == null ? "" : typeof value === "string" ? value : stringify(value));

/**
 * Sets a member, or removes it if the value is undefined.
 * @param {Table} holder
 * @param {string} member
 * @param {unknown} value
 */
export function put(holder, member, value) {
  if (value === undefined) delete holder[member];
  else holder[member] = value;
}

/**
 * The table under a member, to change. Whatever else was there is replaced.
 * @param {Table} holder
 * @param {string} member
 * @returns {Table}
 */
export const tableAt = (holder, member) => (isTable(holder[member]) ? holder[member] : (holder[member] = table()));

/** @type {(holder: Table, from: string, to: string) => Table} A copy in which one key has another name, in the same place. */
export const withKey = (holder, from, to) => table(Object.entries(holder).map(([key, value]) => [key === from ? to : key, value]));
