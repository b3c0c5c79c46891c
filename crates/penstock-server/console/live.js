// @ts-check
// Keeps the open page up to date.

import { caller, getUnnarrowed, hasStatus, identify, isOutage } from './api.js';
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
/** A request that takes longer is shown as unanswered, well before it is given up. */
const OVERDUE_MS = 5000;

export const live = {
  /** @type {Page | null} */
  page: null,
  /** @type {(() => Child) | null} It stays that of the last page until the next has loaded, so nothing flashes. */
  view: null,
  /** When the view's figures were fetched, by `Date.now()`. */
  loadedAt: 0,
  /** @type {unknown} Why the last refresh, or the last check of the server, failed. */
  error: null,
  isPaused: false,
  needsToken: false,
  redraw: () => {},
  /** Makes the open page anew, with nothing kept. */
  reset: () => {},
};

let timer = 0;
let latest = 0;
let restsUntil = 0;
/** How many changes the reader has made. Each makes what `seldom` has kept out of date. */
let changes = 0;
/** @type {Page | null} */
let shown = null;
/** @type {string | null} The token with which the open page has fetched what it keeps. */
let pageToken = null;
/** @type {number | null} Since when the server owes an answer, by `performance.now()`. */
let askedAt = null;

export const isOverdue = () => askedAt !== null && performance.now() - askedAt > OVERDUE_MS;

/** @param {Page} page */
export function open(page) {
  [live.page, pageToken] = [page, caller.token];
  return refresh();
}

/**
 * Asks the server, takes its answer unless a later request has begun, and sets the time for the next.
 * @param {() => Promise<Partial<typeof live>>} request @param {() => void} [onAnswer]
 */
async function contact(request, onAnswer) {
  const turn = ++latest;
  clearTimeout(timer);
  askedAt ??= performance.now();
  const news = await request().catch((error) => ({ error }));
  if (turn !== latest) return;
  askedAt = null;
  onAnswer?.();
  Object.assign(live, news);
  live.needsToken = !caller.role && hasStatus(live.error, 401, 403);
  live.redraw();
  timer = setTimeout(tick, PERIOD_MS);
}

export function refresh() {
  // The next to sign in may be of another team, and must not see what the page has kept.
  if (pageToken !== caller.token) live.reset();
  pageToken = caller.token;
  const [page, began] = [live.page, performance.now()];
  const load = async () => {
    if (!caller.role) await identify();
    return { view: (await page?.load()) ?? null, loadedAt: Date.now(), error: null };
  };
  return contact(load, () => {
    if (shown !== page) live.view = null;
    shown = page;
    restsUntil = performance.now() + Math.min(REST * (performance.now() - began), LONGEST_PERIOD_MS);
  });
}

export function refreshAfterChange() {
  changes++;
  return refresh();
}

/**
 * A page that holds still or rests must notice an outage, a recovery and a revoked token. The lists of hosts and of a team's
 * runners are small, and need the store. A confined token may not list the hosts.
 */
const check = () => contact(() => getUnnarrowed(caller.namespaces ? 'runners' : 'hosts').then(() => (isOutage(live.error) ? { error: null } : {})));

function tick() {
  if (live.needsToken) return;
  const isResting = live.error === null && performance.now() < restsUntil;
  if (document.hidden) timer = setTimeout(tick, PERIOD_MS / 4);
  else if (live.view && caller.role && (isResting || live.isPaused || live.page?.isHeld?.())) check();
  else refresh();
}

// Ages go on while no answer comes.
setInterval(() => document.hidden || live.needsToken || live.redraw(), 1000);

/** Does something that seldom gives news at most once in a while, and more rarely if it is slow. @template T @param {() => Promise<T>} load */
export function seldom(load, periodMs = 15_000) {
  /** @type {{ changes: number, value: T, until: number } | null} */
  let known = null;
  return async () => {
    const began = performance.now();
    if (known?.changes !== changes || began > known.until) {
      known = { changes, value: await load(), until: began + Math.max(periodMs, REST * (performance.now() - began)) };
    }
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
