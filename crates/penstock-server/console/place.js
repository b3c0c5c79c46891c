// @ts-check
// The address of a page, as in `#/instances?status=faulted`. It holds every filter, so a view can be shared.

import { escaped } from './api.js';
import { chosenNamespace } from './namespace.js';

/** @typedef {Record<string, string>} Query */
/** @typedef {{ section: string, rest: string, query: Query }} Place */

/** @param {string} text */
function unescaped(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/** @returns {Place} */
export function here() {
  const [path, ...query] = location.hash.replace(/^#\/?/, '').split('?');
  const [section = '', ...rest] = path.split('/').filter(Boolean).map(unescaped);
  return { section, rest: rest.join('/'), query: Object.fromEntries(new URLSearchParams(query.join('?'))) };
}

/** It keeps the chosen namespace, unless the query has its own. @param {string} path @param {Record<string, string | null | undefined>} query What is empty is left out. */
export function href(path, query = {}) {
  const all = { namespace: chosenNamespace(), ...query };
  const search = new URLSearchParams(Object.entries(all).flatMap(([name, value]) => (value ? [[name, value]] : [])));
  return `#/${escaped(path)}${search.size ? '?' : ''}${String(search).replaceAll('%2F', '/')}`;
}

/** This page with other filters, from its beginning. @param {Record<string, string | null>} changes */
export function refined(changes) {
  const { section, rest, query } = here();
  return href(rest ? `${section}/${rest}` : section, { ...query, cursor: null, ...changes });
}

/** @param {string} address */
export const go = (address) => location.assign(address);
