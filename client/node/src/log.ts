/** The library's log. */

import type { Logger } from "./types.js";

/** Wraps a logger so that no text of an event can pass for a line of its own, or reach a terminal as a command. */
export function safeLogger(logger: Logger): Logger {
  const escape = (found: string) =>
    found === "\n" ? "\n    " : `\\u${found.charCodeAt(0).toString(16).padStart(4, "0")}`;
  const safe = (message: string) => `tardis: ${message.replace(/[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu, escape)}`;
  return { warn: (message) => logger.warn(safe(message)), error: (message) => logger.error(safe(message)) };
}
