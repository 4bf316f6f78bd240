// Events as they are published. Watching subscribes to nothing.

import { h } from "../dom.js";
import { count, sentence } from "../format.js";
import { chosen, filters } from "../forms.js";
import { redraw } from "../frames.js";
import { icon } from "../icons.js";
import { badge, button, card, empty, heading, loaded, notice, pager } from "../parts.js";
import { link } from "../routes.js";
import { engineNote, isEngine, showsEngine } from "./engine.js";
import { eventTable } from "./event-parts.js";
import { KEPT, tailEvents } from "./tail-events.js";

const FIELDS = [{ name: "type", label: "Type", placeholder: "All types, or a pattern like invoice.*" }];

/** Rows hold still for someone who is pointing at, reading or selecting them. */
function isInUse() {
  const rows = document.querySelector("table.events tbody");
  if (!rows) return true; // Someone has come back to them.
  const selection = getSelection();
  const pointed = matchMedia("(hover: hover)").matches && rows.matches(":hover");
  const selected = !selection.isCollapsed && rows.contains(selection.anchorNode);
  return pointed || selected || rows.matches(":focus-within") || rows.getBoundingClientRect().top < 0;
}

export function tail() {
  const { type } = chosen(FIELDS);
  const state = tailEvents(type);
  const own = isEngine(type) ? 0 : (state.data ?? []).filter((event) => isEngine(event.type)).length;
  const events = state.data?.filter((event) => !own || showsEngine() || !isEngine(event.type));
  if (state.showsEngine !== showsEngine()) Object.assign(state, { showsEngine: showsEngine(), shown: events?.slice(0, KEPT) ?? [] });
  const held = state.paused || (state.shown.length > 0 && isInUse());
  const newer = (events ?? []).filter(({ seq }) => seq > (state.shown[0]?.seq ?? 0)).length;
  if (!held && state.data) {
    state.skipped ||= state.shown.length > 0 && newer > KEPT;
    state.shown = events.slice(0, KEPT);
  }
  const toggle = () => {
    state.paused = !state.paused;
    redraw();
  };
  const [tone, word] = state.paused ? ["warn", "Paused"] : held ? ["warn", "Held while you read"] : ["good", "Following"];
  const waiting = held && newer > 0 && `${newer > KEPT ? `Over ${KEPT}` : count(newer)} newer to come. `;
  const about = [waiting, state.skipped ? "Some events were skipped, since they came too fast; search finds them." : `The newest ${KEPT} stay on the page.`];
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
        state.gapError && notice("warn", `Some events may be missing here. ${sentence(state.gapError.message)} Trying again.`),
        state.mayHaveLost && notice("warn", "Some events may be missing here: history from the time when this page was away is gone."),
        state.shown.length ? eventTable(state.shown) : state.gapFrom ? empty("Looking for recent events…") : empty("Waiting for events", own ? "The next one that is not the flow engine's shows here." : `${state.historyFrom ? "History has none from the last hour, but part of that hour is gone" : "There was none in the last hour"}. The next one shows here.`),
        state.shown.length > 0 && pager("Newest first", ["Search for earlier events", link(["events"], { type })]),
        engineNote(Math.min(own, KEPT), "event", null, own > KEPT),
      ]),
    ),
  ];
}
