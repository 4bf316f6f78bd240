// Numbers, sizes and times as people read them.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const brief = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const time = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const timeOnly = new Intl.DateTimeFormat("en", time);
const withDay = new Intl.DateTimeFormat("en", { ...time, year: "numeric", month: "short", day: "numeric", timeZoneName: "short" });

export const ZONE = timeOnly.resolvedOptions().timeZone;

export const count = (number) => whole.format(number);
export const short = (number) => brief.format(number);
export const some = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** The router's messages are lower-case clauses. One that begins with the name of a file or field keeps its case. */
export const sentence = (text) => text.replace(/^[a-z](?=[a-z]* )/, (first) => first.toUpperCase()).replace(/\.?$/, ".");

export function bytes(size) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, size)) / 10));
  const scaled = size / 1024 ** power;
  return `${Number(scaled.toFixed(scaled < 100 ? 1 : 0))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

let skew = 0;

/** Ages go by the router's clock. Its Date header is good to a second or two, so less than that is no skew. */
export function setRouterTime(routerNow) {
  const difference = routerNow - Date.now();
  skew = Math.abs(difference) > 5000 ? difference : 0;
}

export const now = () => Date.now() + skew;

export function span(ms) {
  const seconds = Math.max(0, Math.floor(ms / 1000));
  if (seconds < 60) return `${seconds} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 48 * 3600) return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
  return `${count(Math.floor(seconds / 86400))} days`;
}

export const age = (stamp) => span(now() - Date.parse(stamp));
export const ago = (stamp) => `${age(stamp)} ago`;
export const dueIn = (stamp) => `in ${span(Date.parse(stamp) - now() + 999)}`;

export function between(from, to) {
  const ms = Math.max(0, Date.parse(to) - Date.parse(from));
  return ms < 1000 ? `${ms} ms` : span(ms);
}

/** In the browser's time zone, with the date and the zone unless it is today. */
export function clock(stamp) {
  const date = new Date(stamp);
  return (date.toDateString() === new Date().toDateString() ? timeOnly : withDay).format(date);
}

/** URLs and requests hold UTC; a datetime-local field holds the browser's time without a zone. */
export function toField(stamp) {
  const date = new Date(stamp);
  return stamp && !isNaN(date) ? new Date(date - date.getTimezoneOffset() * 60000).toISOString().slice(0, 19) : "";
}

export const fromField = (text) => text && new Date(text).toISOString();

/** Only white space changes: parsing and printing again would round long numbers and reorder keys. */
export function indentJson(text) {
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  const newline = () => `\n${"  ".repeat(Math.min(depth, 20))}`;
  return text.replace(/"(?:[^"\\]|\\.)*"|\{\}|\[\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") return depth++, token + newline();
    if (token === "}" || token === "]") return depth--, newline() + token;
    if (token === ",") return token + newline();
    return token === ":" ? ": " : token.trim();
  });
}
