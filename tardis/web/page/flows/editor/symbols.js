// @ts-check
// The editor's own icons, on the same grid as the console's.

import { h } from "../../dom.js";

const PATHS = {
  plus: "M12 5v14M5 12h14",
  close: "M6 6l12 12M18 6L6 18",
  undo: "M9 5L4 10l5 5M4 10h10a5 5 0 0 1 0 10h-3",
  redo: "M15 5l5 5l-5 5M20 10H10a5 5 0 0 0 0 10h3",
  download: "M12 4v11M7 10l5 5l5-5M5 20h14",
  upload: "M12 15V4M7 9l5-5l5 5M5 20h14",
  edit: "M4 20l1-5L16 4l4 4L9 19zM13.5 6.5l4 4",
  connect: "M4 12h15M14 7l5 5l-5 5",
  resource: "M5 6c0-3.5 14-3.5 14 0s-14 3.5-14 0v12c0 3.5 14 3.5 14 0V6M5 12c0 3.5 14 3.5 14 0",
};

/** @type {(name: keyof PATHS, place?: object) => unknown} */
export const symbol = (name, place) => h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true", ...place }, h("path", { d: PATHS[name] }));

/** @type {(label: string, picture: unknown, onclick: () => void, props?: object) => unknown} A button that shows only an icon. */
export const iconButton = (label, picture, onclick, props) =>
  h("button.button.plain", { type: "button", "aria-label": label, title: label, onclick, ...props }, picture);
