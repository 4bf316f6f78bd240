// When the page is drawn: once a frame at most, and never while a button of the pointer is down.

let draw = null;
let wanted = false;
let pressed = false;

export function drawWith(drawing) {
  draw = drawing;
  redraw();
}

export function redraw() {
  if (wanted) return;
  wanted = true;
  requestAnimationFrame(flush);
}

function flush() {
  if (pressed || !wanted) return;
  wanted = false;
  draw();
}

function release() {
  if (!pressed) return;
  pressed = false;
  requestAnimationFrame(flush);
}

addEventListener("pointerdown", () => (pressed = true), true);
// A menu that the browser opens swallows the pointerup, so any later sign of life also ends the press.
for (const name of ["pointerup", "pointercancel", "contextmenu", "change", "keydown"]) addEventListener(name, release, true);
addEventListener("pointermove", (event) => event.buttons || release(), true);
addEventListener("blur", release);
