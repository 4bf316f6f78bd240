// Asking for a token.

import { setToken, token } from "../api.js";
import { h } from "../dom.js";
import { sentence } from "../format.js";
import { field, form } from "../forms.js";
import { notice } from "../parts.js";
import { forgetAll } from "../resources.js";

// What an HTTP header can hold, with the spaces that come along when one pastes.
const TOKEN_FORM = String.raw`\s*[!-~]+\s*`;

function signIn({ secret }) {
  setToken(secret.trim());
  forgetAll();
}

export function login(error) {
  const wayOut = error.status === 403 ? " The console needs a token with the right to view or administer." : "";
  return h(
    "main.login",
    { tabindex: -1 },
    form(
      "card",
      signIn,
      h("img", { src: "page/icon.svg", alt: "" }),
      h("h1", "Sign in"),
      h("p", "This router needs a token. It is kept in this tab until you sign out or close it."),
      (token() || error.status === 403) && notice("bad", sentence(error.message) + wayOut),
      field({ name: "secret", label: "Token", type: "password", required: true, pattern: TOKEN_FORM, title: "A token has no spaces or accents." }),
      h("button.button.primary", "Sign in"),
      h("small", "Use the admin token, or make one with ", h("code", "tardis token new"), "."),
    ),
  );
}
