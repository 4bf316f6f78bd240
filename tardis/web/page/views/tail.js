// Events as they are published. Watching subscribes to nothing.

import { h } from "../dom.js";
import { chosen, filters } from "../forms.js";
import { redraw } from "../frames.js";
import { icon } from "../icons.js";
import { badge, button, card, empty, heading, loaded } from "../parts.js";
import { follow } from "../resources.js";
import { eventTable, PREVIEW } from "./event-parts.js";

const KEPT = 100;
const AT_ONCE = 25;
const FIELDS = [{ name: "type", label: "Type", placeholder: "All types, or a pattern like invoice.*" }];

function onEvents(state, { events, missed }, isFirst) {
  state.missed ||= missed || (isFirst && Boolean(state.data));
  state.data = [...events.reverse(), ...(state.data ?? [])].slice(0, KEPT);
}

/** Rows hold still for someone who is pointing at, reading or selecting them. */
function isInUse() {
  const rows = document.querySelector("table.events tbody");
  if (!rows) return false;
  const selection = getSelection();
  const pointed = matchMedia("(hover: hover)").matches && rows.matches(":hover");
  const selected = !selection.isCollapsed && rows.contains(selection.anchorNode);
  return pointed || selected || rows.matches(":focus-within") || rows.getBoundingClientRect().top < 0;
}

export function tail() {
  const query = { types: chosen(FIELDS).type, newest: AT_ONCE, preview: PREVIEW };
  const state = follow("v1/tail", query, { shown: [], paused: false }, onEvents);
  const held = state.paused || (state.shown.length > 0 && isInUse());
  if (!held) state.shown = state.data ?? [];
  const toggle = () => {
    state.paused = !state.paused;
    redraw();
  };
  const [tone, word] = state.paused ? ["warn", "Paused"] : held ? ["warn", "Held while you read"] : ["good", "Following"];
  const about = state.missed ? "Some events were skipped; search finds them all." : `The newest ${KEPT} stay on the page.`;
  return [
    heading("Live tail", {
      below: "Events as they are published. Watching takes nothing from any client id.",
      aside: button(state.paused ? [icon("play"), "Follow"] : [icon("pause"), "Pause"], toggle),
    }),
    card(
      null,
      { kind: "tail" },
      filters(FIELDS, "Watch"),
      loaded(state, () => [
        h("p.following", !state.error && badge(tone, word), h("small", about)),
        state.shown.length ? eventTable(state.shown) : empty("Waiting for events", "The next one to be published shows here."),
      ]),
    ),
  ];
}
