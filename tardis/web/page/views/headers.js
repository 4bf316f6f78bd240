// @ts-check
// Reading the headers that a person has typed or pasted.

/**
 * @param {string} line
 * @returns {[string, string]}
 */
function readLine(line) {
  const [, name, value] = line.match(/^([^:]+):(.*)$/) ?? [];
  if (!name?.trim() || /^\s*["']/.test(name)) throw new Error(`write each header as name: value; "${line}" is not one`);
  return [name.trim(), value.trim()];
}

/**
 * Each pair is read from the text itself, since parsing would drop a repeated name and round a long number.
 * @param {string} text
 * @returns {[string, string][]}
 */
function readJson(text) {
  let parsed;
  try {
    parsed = JSON.parse(text);
  } catch {
    throw new Error("the headers begin like JSON, but are not; mend that, or write each as name: value");
  }
  if (Array.isArray(parsed) || Object.values(parsed).some((value) => typeof value === "object")) {
    throw new Error("headers in JSON must be one object, with a text for each name");
  }
  const pairs = text.matchAll(/("(?:[^"\\]|\\.)*")\s*:\s*("(?:[^"\\]|\\.)*"|[^\s,}]+)/g);
  return [...pairs].map(([, name, value]) => [JSON.parse(name), value.startsWith('"') ? JSON.parse(value) : value]);
}

/**
 * Takes lines of `name: value`, or a JSON object. It throws rather than lose or change any.
 * @param {string} text
 */
export function readHeaders(text) {
  const pairs = /^\s*[{[]/.test(text) ? readJson(text) : text.split("\n").filter((line) => line.trim()).map(readLine);
  const names = new Set();
  for (const [name] of pairs) {
    if (names.has(name)) throw new Error(`the header "${name}" is given twice, and an event can have it only once`);
    names.add(name);
  }
  return Object.fromEntries(pairs);
}
