// @ts-check
// Things that fold open. What is folded away is not drawn, so it costs nothing.

import { h } from '../dom.js';
import { live } from '../live.js';
/** @import { Child } from '../dom.js' */

/** @type {Map<string, unknown>} What the reader has opened, lengthened or searched for on this page. */
const choices = new Map();

export const forgetChoices = () => choices.clear();

/** @template T @param {string} id @param {T} initial @returns {[T, (value: T) => void]} */
export function choice(id, initial) {
  const value = /** @type {T} */ (choices.get(id) ?? initial);
  /** @param {T} chosen */
  const choose = (chosen) => {
    if (chosen === value) return;
    choices.set(id, chosen);
    live.redraw();
  };
  return [value, choose];
}

/** @param {string} id Unique on the page. @param {Child} summary @param {() => Child} body */
export function fold(id, summary, body, isOpenAtFirst = false) {
  const [open, choose] = choice(id, isOpenAtFirst);
  const ontoggle = (/** @type {Event} */ event) => choose(/** @type {HTMLDetailsElement} */ (event.currentTarget).open);
  return h('details', { key: id, open, ontoggle }, summary, open && body());
}
