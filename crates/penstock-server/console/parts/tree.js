// @ts-check
// Shows JSON as a tree that folds, wraps, searches and downloads. What it draws at first is bounded, whatever the value's size.

import { changed, h } from '../dom.js';
import { count, number } from '../format.js';
import { isVerbatim } from '../json.js';
import { choice, fold } from './folds.js';
/** @import { Child } from '../dom.js' */

const MEMBERS_AT_ONCE = 100;
const LETTERS_AT_ONCE = 500;
const MOST_MATCHES = 100;
/** A value of up to this many parts is shown wholly open. Of a larger one, only the top is. */
const SMALL = 40;

/** @param {unknown} value @returns {value is Record<string, unknown>} */
const isContainer = (value) => typeof value === 'object' && value !== null && !isVerbatim(value);

/** @param {unknown} value */
function isSmall(value) {
  const found = [value];
  for (const it of found) {
    if (isContainer(it)) found.push(...Object.values(it).slice(0, SMALL));
    if (found.length > SMALL) return false;
  }
  return true;
}

/** @param {string} id @param {unknown} value @param {number} from Where to begin in a long text. */
function leaf(id, value, from = 0) {
  if (typeof value !== 'string') return h('span.atom', {}, JSON.stringify(value));
  const [shown, show] = choice(`${id} letters`, LETTERS_AT_ONCE);
  const rest = value.length - from - shown;
  return [
    h('span.string', {}, from > 0 && '…', JSON.stringify(value.slice(from, from + shown))),
    rest > 0 && [' ', h('button.link', { onclick: () => show(shown * 4) }, `… ${count(rest, 'more character')}`)],
  ];
}

/** @param {string} id @param {string | null} name @param {unknown} value @param {boolean} isOpen @returns {Child} */
function member(id, name, value, isOpen) {
  const label = name !== null && h('span.name', {}, `${name.slice(0, LETTERS_AT_ONCE)}: `);
  if (!isContainer(value)) return h('div', {}, label, leaf(id, value));
  const isList = Array.isArray(value);
  const size = isList ? value.length : Object.keys(value).length;
  if (size === 0) return h('div', {}, label, isList ? '[]' : '{}');
  const body = () => {
    const [shown, show] = choice(`${id} members`, MEMBERS_AT_ONCE);
    const members = isList ? Object.entries(value.slice(0, shown)) : Object.entries(value).slice(0, shown);
    const areOpen = isSmall(value);
    return h('div.members', {},
      members.map(([key, it], at) => member(`${id}/${at}`, isList ? key : JSON.stringify(key), it, areOpen)),
      size > shown && h('button.link', { onclick: () => show(shown * 2) }, `… ${number(size - shown)} more`));
  };
  return fold(id, h('summary', {}, label, h('span.faint', {}, isList ? `[${count(size, 'item')}]` : `{${count(size, 'field')}}`)), body, isOpen);
}

/** The parts whose name or value has the text, each with its path. @param {string} id @param {unknown} root @param {string} wanted In lower case. */
function matches(id, root, wanted) {
  /** @type {Child[]} */
  const found = [];
  /** @param {string} path @param {string} name @param {unknown} value */
  const visit = (path, name, value) => {
    const at = isContainer(value) ? -1 : (typeof value === 'string' ? value : JSON.stringify(value)).toLowerCase().indexOf(wanted);
    if (at >= 0) found.push(h('div', {}, h('span.name', {}, `${path || '.'}: `), leaf(`${id} ${path}`, value, at < LETTERS_AT_ONCE / 2 ? 0 : at - 40)));
    else if (name.toLowerCase().includes(wanted)) found.push(member(`${id} ${path}`, path, value, false));
    else if (isContainer(value)) {
      for (const [key, it] of Object.entries(value)) {
        if (found.length >= MOST_MATCHES) return;
        if (Array.isArray(value)) visit(`${path}[${key}]`, '', it);
        else visit(`${path}${/^\w+$/.test(key) ? `.${key}` : `[${JSON.stringify(key)}]`}`, key, it);
      }
    }
  };
  visit('', '', root);
  return found.length ? [found, found.length >= MOST_MATCHES && h('p.faint', {}, `Only the first ${MOST_MATCHES} are shown.`)] : h('p.faint', {}, 'Nothing matches.');
}

/** @param {string} name @param {unknown} value */
function download(name, value) {
  const href = URL.createObjectURL(new Blob([JSON.stringify(value, null, 2)], { type: 'application/json' }));
  Object.assign(document.createElement('a'), { href, download: `${name}.json` }).click();
  // The browser reads the address after the click has returned.
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** @param {string} name What the data is, as in `input`. @param {unknown} data @param {string} id Unique on the page. */
export function tree(name, data, id = name) {
  const value = data ?? null;
  const [text, search] = choice(`${id} search`, '');
  const wanted = text.trim().toLowerCase();
  return h('div.tree', {},
    h('div.actions', {},
      h('input', { type: 'search', name: `find-${name}`, value: text, placeholder: 'Find', 'aria-label': `Find in the ${name}`, oninput: changed(search) }),
      h('button.link', { onclick: () => download(name, value), 'aria-label': `Download the ${name}` }, 'Download')),
    h('div.code', { tabindex: 0 }, wanted ? matches(`${id} match`, value, wanted) : member(`${id} tree`, null, value, true)));
}
