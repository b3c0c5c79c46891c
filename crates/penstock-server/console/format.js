// @ts-check
// Numbers, times and names as people read them.

import { now } from './clock.js';
/** @import { Fault } from './wire.js' */

/** @type {[number, string][]} */
const UNITS = [[86_400, 'd'], [3600, 'h'], [60, 'm'], [1, 's']];

/** @param {number} value */
export const number = (value) => value.toLocaleString('en', { maximumFractionDigits: value < 1 ? 2 : value < 100 ? 1 : 0 });

/** In at most four characters, as in `12K`. @param {number} value */
export const compact = (value) => value.toLocaleString('en', { notation: 'compact' });

/** @param {number} amount @param {string} noun */
export const count = (amount, noun) => `${number(amount)} ${noun}${amount === 1 ? '' : 's'}`;

/** In its two largest units. @param {number} ms */
export function duration(ms) {
  if (ms < 999.5) return `${Math.max(0, Math.round(ms))}ms`;
  if (ms < 9950) return `${Number((ms / 1000).toFixed(1))}s`;
  const seconds = Math.round(ms / 1000);
  const at = UNITS.findIndex(([size]) => seconds >= size);
  const [[size, unit], next] = [UNITS[at], UNITS[at + 1]];
  const rest = next ? Math.floor((seconds % size) / next[0]) : 0;
  return `${Math.floor(seconds / size)}${unit}${rest ? ` ${rest}${next[1]}` : ''}`;
}

/** @param {string} time */
export function relative(time) {
  const ms = Math.trunc((Date.parse(time) - now()) / 1000) * 1000;
  return ms === 0 ? 'now' : ms > 0 ? `in ${duration(ms)}` : `${duration(-ms)} ago`;
}

/** @param {string | number} time */
export const clock = (time) => new Date(time).toLocaleTimeString('en-GB');

/** @param {string} time */
export const exact = (time) => new Date(time).toLocaleString(undefined, { dateStyle: 'medium', timeStyle: 'long' });

/** With the zone's name. A zone that the browser does not know gives UTC. @param {string} time @param {string} timeZone @returns {string} */
export function inZone(time, timeZone) {
  try {
    // This locale writes the year first, and the hours up to 23.
    return `${new Date(time).toLocaleString('sv', { timeZone })} ${timeZone}`;
  } catch (error) {
    if (timeZone === 'UTC') throw error;
    return inZone(time, 'UTC');
  }
}

/** The end of an id, because its beginning is its time, which neighbours share. @param {string} id */
export const shortId = (id) => `…${id.slice(-8)}`;

/** @param {string} pointer */
export const taskName = (pointer) => (pointer.split('/').at(-1) ?? '').replaceAll('~1', '/').replaceAll('~0', '~');

/** @param {Fault} fault */
export const faultText = (fault) => [fault.title, fault.detail].filter(Boolean).join(': ') || fault.type;

/** A flow's name stays as it is. @param {string} text */
export const capital = (text) => (/^\S+\//.test(text) ? text : text.charAt(0).toUpperCase() + text.slice(1));

/** @param {unknown} error */
export const message = (error) => capital(error instanceof Error ? error.message : String(error));
