// @ts-check
// Reads JSON without rounding large integers, where the browser can, and shows it.

import { h } from './dom.js';

const MOST_SHOWN = 100_000;
const TOKEN = /("(?:[^"\\]|\\.)*":?|-?\d[\d.eE+-]*|true|false|null)/;
/** @type {((source: string) => unknown) | undefined} */
const verbatim = Reflect.get(JSON, 'rawJSON');

/** @param {string} text */
export function parse(text) {
  /** @type {(name: string, value: unknown, context?: { source: string }) => unknown} */
  const exact = (_, value, context) =>
    typeof value === 'number' && Math.abs(value) > Number.MAX_SAFE_INTEGER && verbatim && context
      ? verbatim(context.source)
      : value;
  return JSON.parse(text, /\d{16}/.test(text) ? exact : undefined);
}

/** @param {unknown} value */
export function json(value) {
  const text = JSON.stringify(value ?? null, null, 2);
  const kind = (/** @type {string} */ token) => (token.endsWith(':') ? 'name' : token[0] === '"' ? 'string' : 'atom');
  const rest = text.length > MOST_SHOWN && `\n… and ${text.length - MOST_SHOWN} more characters, which the API gives`;
  const parts = text.slice(0, MOST_SHOWN).split(TOKEN);
  return h('pre.code', { tabindex: 0 }, parts.map((it, at) => (at % 2 ? h(`span.${kind(it)}`, {}, it) : it)), rest);
}
