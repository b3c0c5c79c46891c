// @ts-check
// The small pieces that pages are made of.

import { changed, h } from '../dom.js';
import { capital, exact, relative, shortId } from '../format.js';
import { href, refined } from '../place.js';
/** @import { Child, Children, View } from '../dom.js' */
/** @import { Instance, Level } from '../wire.js' */

/** @type {Level[]} */
export const LEVELS = ['high', 'medium', 'low'];

/** @param {string} path */
export const icon = (path) => h('svg.icon', { viewBox: '0 0 16 16', 'aria-hidden': 'true' }, h('path', { d: path }));

export const brand = () => h('a.brand', { href: href('') }, h('img', { src: 'console/icon.svg', alt: '' }), 'Penstock');

/** @param {Child} title @param {Child} about @param {Children} actions */
export const heading = (title, about, ...actions) =>
  h('header.heading', {}, h('div', {}, h('h1', {}, title), h('p.faint', {}, about)), h('div.actions', {}, actions));

/** @param {string} title @param {Child} aside @param {Children} body */
export const card = (title, aside, ...body) =>
  h('section.card', { key: title, 'aria-label': title }, h('header', {}, h('h2', {}, title), aside), body);

/** @param {Child} text @param {Children} help */
export const empty = (text, ...help) => h('div.empty', {}, h('p', {}, text), h('p.faint', {}, help));

/** @param {string} status @param {string} [text] */
export const badge = (status, text) => h('span.badge', { class: status }, h('span.dot'), text ?? capital(status));

/** An instance's status, or the cancel or suspend that is still to take effect. @param {Instance} instance */
export const statusBadge = ({ status, cancelling, suspending }) =>
  badge(status, status === 'faulted' ? undefined : cancelling ? 'Cancelling' : suspending ? 'Suspending' : undefined);

/** @param {Level} name */
export const level = (name) => h('span.level', { class: name }, h('span.bars', {}, h('i'), h('i'), h('i')), capital(name));

/** @param {string | null | undefined} at */
export const time = (at) => (at ? h('time', { datetime: at, title: exact(at) }, relative(at)) : nothing());

export const nothing = () => h('span.faint', {}, '–');

/** @param {string} id @param {Child} [text] */
export const instanceLink = (id, text) => h('a', { href: href(`instances/${id}`), title: id }, text ?? h('code', {}, shortId(id)));

/** @param {string} flow @param {string} [version] */
export const flowLink = (flow, version) => h('a', { href: href(`flows/${flow}`, { version }) }, flow);

/** Each leads to the instances that have it. @param {Record<string, string>} all */
export const labels = (all) =>
  Object.entries(all).map(([name, value]) =>
    h('a.chip', { href: href('instances', { [`label.${name}`]: value }), title: `${name}=${value}` }, `${name}=${value}`));

/** Those without a value are left out. @param {[string, Child][]} all @param {string} [layout] */
export const facts = (all, layout = 'facts') =>
  h(`dl.${layout}`, {}, all.map(([name, value]) => value && h('div', {}, h('dt', {}, name), h('dd', {}, value))));

/** Gives each cell its column's name, which is shown where a narrow table has no room for its head. @param {string[]} heads @param {View} row */
export const labelled = (heads, row) => ({
  ...row,
  children: row.children.map((cell, at) => (typeof cell === 'string' ? cell : { ...cell, props: { ...cell.props, 'data-label': heads[at]?.replace('#', '') } })),
});

/** @param {string[]} heads A head that ends in `#` is over numbers. @param {View[]} rows */
export function table(heads, rows) {
  const head = (/** @type {string} */ text) => h('th', { scope: 'col', class: text.endsWith('#') && 'number' }, text.replace('#', ''));
  return h('div.scroller', { class: heads.length > 5 && 'wide' }, h('table', {},
    h('thead', {}, h('tr', {}, heads.map(head))),
    h('tbody', { 'data-rows': true }, rows.map((row) => labelled(heads, row)))));
}

/** @param {string} label @param {string} value @param {string[][]} options Values and texts. @param {(value: string) => void} use */
export const select = (label, value, options, use) =>
  h('select', { 'aria-label': label, value, onchange: changed(use) }, options.map(([it, text]) => h('option', { key: it, value: it }, text ?? it)));

/** Links that each give one parameter a value. @param {string} name @param {string} value @param {[string, Child][]} options */
export const tabs = (name, value, options) =>
  h('nav.tabs', { 'aria-label': capital(name) },
    options.map(([it, text]) => h('a', { href: refined({ [name]: it }), 'aria-current': it === value && 'true' }, text)));

/** @param {string | undefined} cursor @param {string | null} next */
export const pager = (cursor, next) =>
  (cursor || next) && h('footer.actions', {},
    cursor && h('a.button', { href: refined({}) }, 'Newest'),
    next && h('a.button', { href: refined({ cursor: next }) }, 'Older'));

/** @param {number} used @param {number} total */
export const meter = (used, total) =>
  h('span.meter', {}, h('span', { style: { width: `${Math.min(100, (100 * used) / (total || 1))}%` } }));
