// @ts-check
// Buttons that change something. Each acts once for one intent, however it is pressed.

import { may } from '../api.js';
import { h } from '../dom.js';
/** @import { Props } from '../dom.js' */
/** @import { Role } from '../wire.js' */

/** Until the work is done, the button takes no further press. @param {() => unknown} work */
const once = (work) => async (/** @type {Event} */ event) => {
  const button = /** @type {HTMLElement} */ (event.currentTarget);
  if (button.ariaDisabled) return;
  button.ariaDisabled = 'true';
  try {
    await work();
  } finally {
    button.ariaDisabled = null;
  }
};

/** Two buttons that replace each other share a `key`, so that the focus stays. @param {Role} role @param {string} text @param {() => unknown} work @param {Props} props */
export const command = (role, text, work, props = {}) =>
  h('button.button', { key: text, ...props, onclick: once(work), ...(may(role) ? {} : { disabled: true, title: `This needs the role “${role}”.` }) }, text);

/** The second click of a double click, or a key that is held, would press whatever button has taken the first one's place, or submit the dialog that it has opened. */
export function ignoreRepeatedPresses() {
  /** @param {Event} event @param {string} selector */
  const ignore = (event, selector) => {
    if (!(event.target instanceof Element && event.target.closest(selector))) return;
    event.preventDefault();
    event.stopPropagation();
  };
  addEventListener('click', (event) => event.detail > 1 && ignore(event, 'button.button'), true);
  addEventListener('keydown', (event) => event.repeat && event.key === 'Enter' && ignore(event, 'button.button, dialog input'), true);
}
