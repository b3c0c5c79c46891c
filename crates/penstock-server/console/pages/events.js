// @ts-check
// The retained events, and the instances that each reached.

import { get } from '../api.js';
import { h, submitted } from '../dom.js';
import { count, exact } from '../format.js';
import { json } from '../json.js';
import { isAtRows } from '../live.js';
import { empty, facts, heading, instanceLink, nothing, pager, time } from '../parts/basics.js';
import { go, href } from '../place.js';
/** @import { Page } from '../live.js' */
/** @import { Query } from '../place.js' */
/** @import { Event, Events } from '../wire.js' */

const FILTERS = [['type', 'Type'], ['source', 'Source'], ['id', 'Id']];

/** @param {Event} it */
function row(it) {
  const reached = it.matched.map(({ instance, consumed, started }) =>
    h('div', {}, instanceLink(instance), h('span.faint', {}, started ? ' was started by it' : consumed ? ' took it' : ' has yet to take it')));
  return h('details', { key: JSON.stringify([it.source, it.id]) },
    h('summary.event', {},
      h('code.clip', {}, it.type),
      h('span.clip', {}, it.event.subject ?? nothing()),
      h('span.clip.faint', {}, it.source),
      h('span', { class: !reached.length && 'faint' }, it.more_matched && 'over ', reached.length ? count(reached.length, 'instance') : 'none'),
      time(it.received_at)),
    h('div.particulars', {},
      facts([
        ['Received', exact(it.received_at)],
        ['Sent to', it.published ? 'Every listener that it matches' : 'Chosen instances only'],
        ['Reached', reached.length > 0 && reached],
      ], 'pairs'),
      json(it.event)));
}

/** @param {Query} query @returns {Page} */
export function eventsPage(query) {
  const onsubmit = submitted(({ type, source, id }) => go(href('events', { type: type.trim(), source: source.trim(), id: id.trim() })));
  const isFiltered = FILTERS.some(([name]) => query[name]);
  const heads = h('div.event.heads', {}, ['Type', 'Subject', 'Source', 'Reached', 'Received'].map((it) => h('span', {}, it)));
  return {
    title: 'Events',
    isHeld: () => isAtRows() || Boolean(document.querySelector('details[open]')),
    async load() {
      /** @type {Events} */
      const { events, next_cursor } = await get('events', { limit: '50', ...query });
      return () => [
        heading('Events', 'The newest first. The list holds still while one is open.'),
        h('form.filters', { role: 'search', onsubmit },
          FILTERS.map(([name, label]) => h('input', { type: 'search', name, value: query[name], placeholder: label, 'aria-label': label })),
          h('button.button', {}, 'Search'),
          isFiltered && h('a', { href: href('events') }, 'Clear')),
        h('section.card', {}, events.length
          ? h('div.scroller', {}, h('div.events', {}, heads, h('div', { 'data-rows': true }, events.map(row))))
          : isFiltered
            ? empty('No event matches.', 'Types, sources and ids must match exactly.')
            : empty('No event is retained.', 'Publish one with ', h('code', {}, 'penstock send TYPE'))),
        pager(query.cursor, next_cursor),
      ];
    },
  };
}
