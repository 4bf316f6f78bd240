// @ts-check
// Dragging with a mouse or a pen; a finger scrolls. The page is not drawn while a button is down, so this changes it directly.

const THRESHOLD = 5;
/** The canvas scrolls while the pointer is this near to its border. */
const BORDER = 32;

/**
 * @typedef {object} Drag
 * @property {string} carries What the styles take it for: "step", "function", "resource" or "edge". An edge is drawn as a line.
 * @property {string} [label]
 * @property {string} targets A selector.
 * @property {(target: DOMStringMap) => void} drop Gets the data attributes of the target.
 */

/** @type {(tag: string) => SVGElement} */
const svg = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);

/**
 * What follows the pointer.
 * @param {Drag} drag
 * @param {Element} source
 * @returns {[Element, (x: number, y: number) => void]}
 */
function follower({ carries, label }, source) {
  if (carries !== "edge") {
    const chip = Object.assign(document.createElement("div"), { className: "dragged", textContent: label });
    return [chip, (x, y) => (chip.style.translate = `${x + 12}px ${y + 10}px`)];
  }
  const [sheet, line] = [svg("svg"), svg("path")];
  sheet.classList.add("dragged-edge");
  sheet.append(line);
  const move = (/** @type {number} */ x, /** @type {number} */ y) => {
    const { left, width, bottom } = source.getBoundingClientRect();
    line.setAttribute("d", `M${left + width / 2} ${bottom}C${left + width / 2} ${bottom + 40} ${x} ${y - 40} ${x} ${y}`);
  };
  return [sheet, move];
}

/** @type {(x: number, y: number) => void} */
function scrollNearBorder(x, y) {
  const canvas = document.querySelector(".canvas");
  const { left, right, top, bottom } = canvas?.getBoundingClientRect() ?? new DOMRect();
  if (x < left || x > right || y < top || y > bottom) return;
  canvas?.scrollBy(8 * (Number(x > right - BORDER) - Number(x < left + BORDER)), 8 * (Number(y > bottom - BORDER) - Number(y < top + BORDER)));
}

/**
 * Call it on pointerdown. A press that does not move stays a click.
 * @param {PointerEvent} press
 * @param {Drag} drag
 */
export function beginDrag(press, drag) {
  if (press.button !== 0 || press.pointerType === "touch") return;
  const source = /** @type {Element} */ (press.currentTarget);
  const [shown, move] = follower(drag, source);
  const listening = new AbortController();
  const options = { signal: listening.signal, capture: true };
  let { clientX: x, clientY: y } = press;
  /** @type {HTMLElement | null | undefined} */
  let target;

  const aim = () => {
    target?.removeAttribute("data-over");
    target = document.elementFromPoint(x, y)?.closest(drag.targets);
    if (target === source) target = null;
    target?.setAttribute("data-over", "");
    move(x, y);
  };
  const eachFrame = () => {
    if (listening.signal.aborted) return;
    scrollNearBorder(x, y);
    aim();
    requestAnimationFrame(eachFrame);
  };
  const end = () => {
    listening.abort();
    shown.remove();
    target?.removeAttribute("data-over");
    delete document.body.dataset.dragging;
  };
  const onMove = (/** @type {PointerEvent} */ event) => {
    [x, y] = [event.clientX, event.clientY];
    if (shown.isConnected || Math.hypot(x - press.clientX, y - press.clientY) < THRESHOLD) return;
    document.body.append(shown);
    document.body.dataset.dragging = drag.carries;
    eachFrame();
  };
  const onRelease = () => {
    if (!shown.isConnected) return end();
    aim();
    end();
    // The browser follows the release with a click on whatever holds both ends of the drag.
    addEventListener("click", swallow, true);
    setTimeout(() => removeEventListener("click", swallow, true));
    if (target) drag.drop(target.dataset);
  };
  addEventListener("pointermove", onMove, options);
  addEventListener("pointerup", onRelease, options);
  addEventListener("pointercancel", end, options);
  addEventListener("keydown", ({ key }) => key === "Escape" && end(), options);
}

/** @type {(event: Event) => void} */
const swallow = (event) => event.stopPropagation();
addEventListener("pointerdown", () => removeEventListener("click", swallow, true), true);
