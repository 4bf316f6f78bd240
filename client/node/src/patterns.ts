/** Patterns of types, in which `*` is any run of characters. */

/** Whether the type fits the pattern. It never backtracks. */
export function matches(pattern: string, type: string): boolean {
  const [first = "", ...middle] = pattern.split("*");
  const last = middle.pop();
  if (last === undefined) return pattern === type;
  let start = first.length;
  for (const part of middle) {
    const found = type.indexOf(part, start);
    if (found < 0) return false;
    start = found + part.length;
  }
  return type.startsWith(first) && type.slice(start).endsWith(last);
}

/** Whether some type fits both patterns. If both have a star, only their beginnings and ends can rule that out. */
export function overlap(a: string, b: string): boolean {
  if (!a.includes("*") || !b.includes("*")) return matches(a, b) || matches(b, a);
  const head = (pattern: string) => pattern.slice(0, pattern.indexOf("*"));
  const tail = (pattern: string) => pattern.slice(pattern.lastIndexOf("*") + 1);
  return (a.startsWith(head(b)) || b.startsWith(head(a))) && (a.endsWith(tail(b)) || b.endsWith(tail(a)));
}
