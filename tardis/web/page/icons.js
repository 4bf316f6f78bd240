// Line icons on a 24-unit grid.

import { h } from "./dom.js";

const RING = "M12 3a9 9 0 1 0 0 18a9 9 0 0 0 0-18";
const PATHS = {
  overview: "M4 4h7v9H4zM15 4h5v5h-5zM15 13h5v7h-5zM4 17h7v3H4z",
  map: "M3 10h4v4H3zM17 4h4v4h-4zM17 16h4v4h-4zM7 12c6 0 4-6 10-6M7 12c6 0 4 6 10 6",
  search: "M10.5 4a6.5 6.5 0 1 0 0 13a6.5 6.5 0 0 0 0-13M15.3 15.3L20 20",
  pulse: "M3 12h4l3-7l4 14l3-7h4",
  send: "M4 5l17 7l-17 7l3-7zM7 12h6",
  warning: "M12 4l9 16H3zM12 10v4M12 17v.01",
  cross: `${RING}M9 9l6 6M15 9l-6 6`,
  check: `${RING}M8 12.3l2.8 2.8L16 9.5`,
  info: `${RING}M12 11v5M12 8v.01`,
  clock: `${RING}M12 7.5V12l3 2`,
  pause: "M9 5v14M15 5v14",
  play: "M8 5l11 7l-11 7z",
  again: "M4.5 13.5A7.7 7.7 0 1 0 6 7.2L4 9.5M4 4.5v5h5",
  lock: "M5 11h14v9H5zM8 11V8a4 4 0 0 1 8 0v3",
  rising: "M3 17l6-6l4 4l8-8M15 7h6v6",
  power: "M12 3v8M7 6.3a8 8 0 1 0 10 0",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  bin: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  flow: "M8 3h8v5H8zM3 16h7v5H3zM14 16h7v5h-7zM12 8v4M6.5 16v-4h11v4",
  fork: "M12 4v7M5 20v-3c0-4 7-2 7-6c0 4 7 2 7 6v3",
  join: "M12 20v-7M5 4v3c0 4 7 2 7 6c0-4 7-2 7-6V4",
  layers: "M12 4l9 5l-9 5l-9-5zM3 14.5l9 5l9-5",
  brackets: "M9 4H5v16h4M15 4h4v16h-4",
  bolt: "M13 3L5 14h6l-1 7l9-11h-7z",
  next: "M9 6l6 6l-6 6",
};

/** `place` is for an icon inside a drawing. */
export const icon = (name, place) => h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true", ...place }, h("path", { d: PATHS[name] }));
