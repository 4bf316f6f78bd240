// The other routers of a list. Their addresses are what nodes say, so only an admin's word makes one a plain link.

import { h } from "../dom.js";
import { card, few, name } from "../parts.js";

export function otherRouters({ other_routers: routers }) {
  return routers.length > 0 && card("Other routers", { kind: "routers" }, h("div.addresses", few("routers", routers, 8, router)));
}

function router({ url, named_by: ids, trusted }) {
  const open = (label) => h("a", { href: url.replace(/\/?$/, "/"), rel: "noopener noreferrer" }, label);
  if (trusted) return h("p", { key: url }, open(name(url)));
  const warning = ["Named by ", name(ids.join(", ")), ". Any client can name any address, so enter a token there only if you know it. "];
  return h("details", { key: url }, h("summary", name(url)), h("p", warning, open("Open it")));
}
