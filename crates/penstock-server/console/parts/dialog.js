// @ts-check
// Asks before a change, and tells how it went.

import { h, patch, submitted } from '../dom.js';
import { message } from '../format.js';
import { live, refresh } from '../live.js';
/** @import { Child } from '../dom.js' */

const SHOWN_MS = 6000;

/** @type {{ text: Child, isBad: boolean } | null} */
let told = null;
let timer = 0;

/** Bad news stays until it is dismissed. @param {Child} text */
export function tell(text, isBad = false) {
  told = text ? { text, isBad } : null;
  clearTimeout(timer);
  if (text && !isBad) timer = setTimeout(() => tell(null), SHOWN_MS);
  live.redraw();
}

export const notice = () =>
  h('div', { role: 'status' }, told && h('div.notice', { class: told.isBad && 'bad' },
    h('span', {}, told.text),
    h('button.tool', { 'aria-label': 'Dismiss', onclick: () => tell(null) }, '×')));

/** Makes a change that needs no asking. @param {string} done @param {Promise<unknown>} change */
export async function report(done, change) {
  await change.then(() => tell(done), (error) => tell(`${message(error)}.`, true));
  await refresh();
}

/**
 * Opens a form. If `use` fails, the form stays open as it was filled in, and shows why.
 * @param {{ title: string, body: Child, verb?: string, isGrave?: boolean, use?: (fields: Record<string, string>) => unknown }} form
 */
export function ask({ title, body, verb, isGrave, use }) {
  const dialog = document.body.appendChild(document.createElement('dialog'));
  const onsubmit = submitted(async (fields) => {
    draw('', true);
    try {
      await use?.(fields);
      dialog.close();
    } catch (error) {
      draw(`${message(error)}.`, false);
    }
  });
  /** @param {string} problem @param {boolean} disabled */
  const draw = (problem, disabled) =>
    patch(dialog, h('form', { onsubmit },
      h('h2', {}, title),
      h('div.fields', {}, body),
      problem && h('p.banner', { role: 'alert' }, problem),
      h('div.actions', {},
        h('button.button', { type: 'button', onclick: () => dialog.close() }, verb ? 'Back' : 'Close'),
        verb && h('button.button', { class: isGrave ? 'grave' : 'primary', disabled }, verb))));
  draw('', false);
  dialog.ariaLabel = title;
  dialog.onclose = () => dialog.remove();
  dialog.showModal();
}

/** @param {string} label @param {Child} control @param {string} [help] */
export const field = (label, control, help) => h('label.field', {}, h('span', {}, label), control, help && h('small.faint', {}, help));

/** @param {string} name @param {string} label */
export const option = (name, label) => h('label.option', {}, h('input', { type: 'checkbox', name }), label);
