// @ts-check
// Keeps the open page up to date.

import { caller, hasStatus, identify } from './api.js';
/** @import { Child } from './dom.js' */

/**
 * @typedef {object} Page
 * @property {string} title
 * @property {() => Promise<() => Child>} load Fetches what it shows, and gives the function that draws that.
 * @property {() => boolean} [isHeld] Whether a refresh would move something from under the reader.
 */

const PERIOD_MS = 2000;
const LONGEST_PERIOD_MS = 30_000;
/** A slow page waits this many times as long as its requests took, so that it never keeps a store busy. */
const REST = 20;

export const live = {
  /** @type {Page | null} */
  page: null,
  /** @type {(() => Child) | null} It stays that of the last page until the next has loaded, so nothing flashes. */
  view: null,
  /** @type {unknown} Why the last refresh failed. */
  error: null,
  isPaused: false,
  needsToken: false,
  redraw: () => {},
};

let timer = 0;
let latest = 0;
/** @type {Page | null} */
let shown = null;

/** @param {Page} page */
export function open(page) {
  live.page = page;
  return refresh();
}

export async function refresh() {
  const [page, turn, began] = [live.page, ++latest, performance.now()];
  clearTimeout(timer);
  let [view, error] = [page === shown ? live.view : null, /** @type {unknown} */ (null)];
  try {
    if (!caller.role) await identify();
    view = (await page?.load()) ?? null;
  } catch (failure) {
    error = failure;
  }
  if (turn !== latest) return;
  shown = page;
  Object.assign(live, { view, error, needsToken: !caller.role && hasStatus(error, 401, 403) });
  live.redraw();
  const period = Math.min(Math.max(PERIOD_MS, REST * (performance.now() - began)), LONGEST_PERIOD_MS);
  timer = setTimeout(tick, error ? PERIOD_MS : period);
}

function tick() {
  if (live.needsToken) return;
  if (!(document.hidden || live.isPaused || live.page?.isHeld?.())) return void refresh();
  live.redraw();
  timer = setTimeout(tick, PERIOD_MS / 4);
}

/** Does something that seldom gives news at most once in a while. @template T @param {() => Promise<T>} load */
export function seldom(load, periodMs = 15_000) {
  /** @type {{ value: T, at: number } | null} */
  let known = null;
  return async () => {
    if (!known || performance.now() - known.at > periodMs) known = { value: await load(), at: performance.now() };
    return known.value;
  };
}

let pointedAt = -Infinity;
addEventListener('pointermove', (event) => {
  pointedAt = event.target instanceof Element && event.target.closest('[data-rows]') ? performance.now() : -Infinity;
});

/** Whether the reader is at work in a list of rows, with the pointer, the keyboard or selected text. */
export function isAtRows() {
  const text = getSelection();
  const hasText = Boolean(text && !text.isCollapsed && text.anchorNode?.parentElement?.closest('[data-rows]'));
  return hasText || performance.now() - pointedAt < PERIOD_MS || Boolean(document.querySelector('[data-rows] :focus-visible'));
}
