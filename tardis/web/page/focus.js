// @ts-check
// When the control that has the focus leaves the page, the focus stays near it instead of falling to the body.

/** @type {{control: Element, card: HTMLElement | null} | null} */
let last = null;

addEventListener("focusin", ({ target }) => {
  if (target instanceof Element && !target.closest("dialog")) last = { control: target, card: target.closest(".card") };
});

/** Call it after each drawing. The card gets the focus, and not the next row, whose button a second Enter would press. */
export function keepFocus() {
  const isLost = document.activeElement === document.body || document.activeElement?.closest("dialog:not([open])");
  if (!last || last.control.isConnected || !isLost) return;
  const near = last.card?.isConnected ? last.card : document.querySelector("main");
  near?.setAttribute("tabindex", "-1");
  near?.focus({ preventScroll: true });
}
