// @ts-check
// Asks before a change, and tells how it went.

import { h, patch, submitted } from '../dom.js';
import { live, refreshAfterChange } from '../live.js';
import { problem } from './prose.js';
/** @import { Child } from '../dom.js' */

/**
 * @typedef {object} Form
 * @property {string} title
 * @property {Child} body
 * @property {string} [verb] Without it, the form can only be closed.
 * @property {boolean} [isGrave]
 * @property {(fields: Record<string, string>) => void | Promise<Form | void>} [use] It may give a form that follows this one.
 */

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

export function forgetNotice() {
  told = null;
}

/** @param {unknown} error */
export const tellProblem = (error) => tell(problem(error), true);

export const notice = () =>
  h('div', { role: 'status' }, told && h('div.notice', { class: told.isBad && 'bad' },
    h('span', {}, told.text),
    h('button.tool', { 'aria-label': 'Dismiss', onclick: () => tell(null) }, '×')));

/** Tells of a change that was made, and shows its effect. @param {Child} text */
export function tellDone(text) {
  tell(text);
  return refreshAfterChange();
}

/** Makes a change that needs no asking. @param {Promise<Child>} change Gives what to tell. */
export async function report(change) {
  await change.then(tell, tellProblem);
  await refreshAfterChange();
}

export function closeDialog() {
  for (const dialog of document.querySelectorAll('dialog')) dialog.close();
}

/** Opens a form, unless one is open. If `use` fails, the form stays open as it was filled in, and shows why. @param {Form} form */
export function ask({ title, body, verb, isGrave, use }) {
  if (document.querySelector('dialog[open]')) return;
  const dialog = document.body.appendChild(document.createElement('dialog'));
  let isBusy = false;
  const onsubmit = submitted(async (fields) => {
    if (isBusy) return;
    isBusy = true;
    draw(null);
    try {
      const next = await use?.(fields);
      const wasOpen = dialog.open;
      dialog.close();
      if (next && wasOpen) ask(next);
    } catch (error) {
      isBusy = false;
      if (dialog.open) draw(problem(error));
      else tellProblem(error);
    }
  });
  /** @param {Child} failure */
  const draw = (failure) =>
    patch(dialog, h('form', { onsubmit },
      h('h2', {}, title),
      h('div.fields', {}, body),
      h('footer.fields', {},
        failure && h('p.banner', { role: 'alert' }, failure),
        h('div.actions', {},
          h('button.button', { type: 'button', onclick: () => dialog.close() }, verb ? 'Back' : 'Close'),
          // A button that is `disabled` would lose the focus.
          verb && h('button.button', { class: isGrave ? 'grave' : 'primary', 'aria-disabled': isBusy && 'true' }, verb)))));
  draw(null);
  dialog.ariaLabel = title;
  dialog.onclose = () => {
    dialog.remove();
    // The button that opened the dialog may be gone.
    if (document.activeElement === document.body) document.querySelector('main')?.focus({ preventScroll: true });
  };
  dialog.showModal();
}

/** Opens a form that needs something from the server, unless the reader has left the page by then. @param {Promise<Form>} form */
export function askWhenReady(form) {
  const { page } = live;
  return form.then((it) => (live.page === page ? ask(it) : undefined), tellProblem);
}

/** @param {string} label @param {Child} control @param {Child} [help] */
export const field = (label, control, help) => h('label.field', {}, h('span', {}, label), control, help && h('small.faint', {}, help));

/** @param {string} name @param {string} label */
export const option = (name, label) => h('label.option', {}, h('input', { type: 'checkbox', name }), label);
