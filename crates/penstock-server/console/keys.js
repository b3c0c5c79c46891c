// @ts-check
// Shortcuts. Everything that they reach can be reached with Tab too.

import { h } from './dom.js';
import { ask } from './parts/dialog.js';

const HELP = [
  ['1 – 9', 'Go to a page'],
  ['/', 'Search this page, or instances'],
  ['j, k', 'Next and previous row'],
  ['Enter', 'Open the row'],
  ['x', 'Select the row'],
  ['Esc', 'Leave the field or the rows'],
  ['←, →', 'Read along a chart'],
  ['?', 'This list'],
];

/** @param {string} selector @param {ParentNode} within @returns {HTMLElement[]} */
const all = (selector, within = document) => /** @type {HTMLElement[]} */ ([...within.querySelectorAll(selector)]);

export function showKeys() {
  const rows = HELP.flatMap(([key, does]) => [h('dt', {}, h('kbd', {}, key)), h('dd', {}, does)]);
  ask({ title: 'Keyboard', body: h('dl.pairs', {}, rows) });
}

/** @param {number} by */
function move(by) {
  const rows = all('[data-rows] > *');
  const row = rows[rows.findIndex((it) => it.contains(document.activeElement)) + by];
  if (row) all('summary, a, button', row)[0]?.focus();
}

/** @param {() => Promise<void>} openInstances */
export function listenToKeys(openInstances) {
  const search = () => all('main input[type=search]')[0];
  /** @type {Record<string, () => void>} */
  const actions = {
    '/': async () => {
      if (!search()) await openInstances();
      search()?.focus();
    },
    j: () => move(1),
    k: () => move(-1),
    x: () => all('[data-rows] > :focus-within input[type=checkbox]')[0]?.click(),
    '?': showKeys,
  };
  addEventListener('keydown', (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector('dialog[open]')) return;
    if (event.key === 'Escape') return all('main')[0]?.focus({ preventScroll: true });
    if (document.activeElement?.matches('input:not([type=checkbox]), textarea, select')) return;
    const link = all('nav.sections a')[Number(event.key) - 1];
    const action = link ? () => link.click() : actions[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  });
}
