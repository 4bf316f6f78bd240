import js from "@eslint/js";
import globals from "globals";

/** The console's files from before these checks. Every other one is linted, and begins with `// @ts-check`. */
const UNCHECKED = [
  "actions", "api", "dialog", "dom", "flows/data", "flows/flow-parts", "flows/flow", "flows/graph", "flows/history",
  "flows/index", "flows/layout", "flows/requests", "flows/run", "flows/shape", "flows/topology", "format", "forms",
  "frames", "icons", "main", "parts", "resources", "routes", "toast", "views/attention", "views/chart",
  "views/client", "views/clients", "views/event-parts", "views/held", "views/login", "views/map-layout", "views/map",
  "views/overview", "views/publish", "views/routers", "views/search", "views/tail", "views/trace", "views/welcome",
];

export default [
  { ignores: UNCHECKED.map((name) => `tardis/web/page/${name}.js`) },
  js.configs.recommended,
  { languageOptions: { globals: globals.browser } },
];
