// What to try on a router that has had no event yet.

import { token } from "../api.js";
import { h } from "../dom.js";
import { card, copyButton } from "../parts.js";

const DEFAULT_URLS = ["http://127.0.0.1:8000", "http://localhost:8000"];

const quoted = (text) => (/^[\w:/.-]+$/.test(text) ? text : `'${text.replaceAll("'", String.raw`'\''`)}'`);

export function welcome() {
  const url = new URL(".", location.href).href.slice(0, -1);
  const variables = [!DEFAULT_URLS.includes(url) && `TARDIS_URL=${quoted(url)}`, token() && "TARDIS_TOKEN=your-token"].filter(Boolean);
  const header = token() ? ' -H "Authorization: Bearer $TARDIS_TOKEN"' : "";
  const steps = [
    variables.length > 0 && ["Point each terminal at this router", `export ${variables.join(" ")}`],
    ["Subscribe in one terminal", "tardis subscribe --id billing 'invoice.*'"],
    ["Publish in another", `tardis publish invoice.paid '{"number": 17}'`],
    ["Or publish from anything that speaks HTTP", `curl ${quoted(`${url}/v1/events`)}${header} -d '{"type": "invoice.paid", "payload": {"number": 17}}'`],
    ["Or watch a small shop at work, on a router of its own", "tardis demo"],
  ];
  const step = ([title, command]) => h("li", h("span", title), h("div.command", h("code", command), copyButton("the command", command)));
  return card(
    null,
    { kind: "welcome" },
    h("div", h("img", { src: "page/icon.svg", alt: "" }), h("h2", "Ready for the first event"), h("p", "Nothing has been published yet. Try these commands, and this page will show each client id, node and event as it comes.")),
    h("ul", steps.filter(Boolean).map(step)),
  );
}
