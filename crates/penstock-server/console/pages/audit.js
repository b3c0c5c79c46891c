// @ts-check
// Who changed what, when and why.

import { get, may } from '../api.js';
import { h, submitted } from '../dom.js';
import { exact } from '../format.js';
import { isAtRows } from '../live.js';
import { empty, flowLink, heading, instanceLink, nothing, pager, table, time } from '../parts/basics.js';
import { prose } from '../parts/prose.js';
import { go, href, refined } from '../place.js';
import { wholeId } from '../search.js';
/** @import { Page } from '../live.js' */
/** @import { Query } from '../place.js' */
/** @import { AuditEntries, AuditEntry } from '../wire.js' */

const FILTERS = [
  ['actor', 'Who'], ['action', 'Action'], ['target', 'Target'], ['flow', 'Flow'], ['after', 'After, as in 7d'], ['before', 'Before, as in 2h'],
];
const ON_INSTANCES = /^(start|trigger|backfill|rerun|suspend|resume|cancel|priority|retry|migrate|skip|edit|send|attempt\..*)$/;

/** Leads to the entries that match, for those who may read them. @param {Query} filter */
export const auditLink = (filter) => may('admin') && [' · ', h('a', { href: href('audit', filter) }, 'Audit log')];

/** @param {AuditEntry} entry */
function targetOf({ action, target }) {
  if (ON_INSTANCES.test(action)) return instanceLink(target);
  if (action === 'publish') return h('a', { href: href('events', { id: target }) }, target);
  if (action === 'deploy') return h('a', { href: href(`flows/${target.split('@')[0]}`, { version: target.split('@')[1] }) }, target);
  return target;
}

/** A whole digest would crowd out the other columns. @param {string} detail */
const shortened = (detail) => detail.replace(/^(digest [0-9a-f]{12})[0-9a-f]+/, '$1…');

/** @param {string} name @param {string} value */
const narrowing = (name, value) => h('a.plain', { href: refined({ [name]: value }), title: `Show only this ${name}` }, value);

/** @param {AuditEntry} it */
const row = (it) =>
  h('tr', {},
    h('td', {}, time(it.at), h('div.faint', {}, exact(it.at))),
    h('td.text', {}, narrowing('actor', it.actor)),
    h('td.text', {}, h('b', {}, narrowing('action', it.action)), it.detail && h('div.faint', { title: it.detail }, prose(shortened(it.detail)))),
    h('td.text', {}, targetOf(it)),
    h('td.text', {}, it.flow ? flowLink(it.flow) : nothing()),
    h('td.text', {}, it.reason ?? nothing()));

/** @param {Query} query @returns {Page} */
export function auditPage(query) {
  const onsubmit = submitted((fields) => go(href('audit', Object.fromEntries(FILTERS.map(([name]) => [name, fields[name].trim()])))));
  const isFiltered = FILTERS.some(([name]) => query[name]);
  const title = heading('Audit log', 'The changes that were made through the API or the command line. The newest first.');
  /** @type {string | undefined} */
  let target;
  return {
    title: 'Audit log',
    isHeld: isAtRows,
    async load() {
      if (!may('admin')) return () => [title, h('section.card', {}, empty('The audit log needs the role “admin”.'))];
      target ??= await wholeId(query.target ?? '');
      /** @type {AuditEntries} */
      const { entries, next_cursor } = await get('audit', { limit: '50', ...query, target });
      return () => [
        title,
        h('form.filters', { role: 'search', onsubmit },
          FILTERS.map(([name, label]) => h('input', { type: 'search', name, value: query[name], placeholder: label, 'aria-label': label })),
          h('button.button', {}, 'Search'),
          isFiltered && h('a', { href: href('audit') }, 'Clear')),
        h('section.card', {}, entries.length
          ? table(['When', 'Who', 'Action', 'Target', 'Flow', 'Reason'], entries.map(row))
          : isFiltered
            ? empty('No change matches.', 'Names and ids must match exactly.')
            : empty('No change is recorded.')),
        pager(query.cursor, next_cursor),
      ];
    },
  };
}
