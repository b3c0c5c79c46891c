// @ts-check
// The retained events, and what became of each.

import { get } from '../api.js';
import { h, submitted } from '../dom.js';
import { capital, count, exact } from '../format.js';
import { isAtRows } from '../live.js';
import { empty, facts, flowLink, heading, instanceLink, nothing, pager, time } from '../parts/basics.js';
import { fold } from '../parts/folds.js';
import { tree } from '../parts/tree.js';
import { go, href } from '../place.js';
/** @import { Page } from '../live.js' */
/** @import { Query } from '../place.js' */
/** @import { Event, Events } from '../wire.js' */

const FILTERS = [['type', 'Type'], ['source', 'Source'], ['id', 'Id']];

/** In a few words. @param {Event} event */
function outcome({ matched, more_matched, starting, published }) {
  const [started, waiting] = [matched.filter((it) => it.started).length, matched.filter((it) => !it.consumed).length];
  const taken = matched.length - started - waiting;
  const parts = [
    starting.length > 0 && `starting ${count(starting.length, 'flow')}`,
    started > 0 && `started ${count(started, 'instance')}`,
    taken > 0 && `taken by ${count(taken, 'instance')}`,
    waiting > 0 && `waiting in ${count(waiting, 'instance')}`,
    more_matched && 'and more',
  ].filter(Boolean);
  if (parts.length > 0) return h('span', {}, capital(parts.join(', ')));
  return h('span.faint', {}, published ? 'No stored instance has it' : 'Its instance has ended');
}

/** The store forgets a delivery when its instance is deleted, or ends without having taken it. @param {Event} event */
function deliveries({ matched, starting, published }) {
  const all = [
    ...starting.map((flow) => h('div', {}, flowLink(flow), h('span.faint', {}, ' is about to be started by it'))),
    ...matched.map(({ instance, consumed, started }) =>
      h('div', {}, instanceLink(instance), h('span.faint', {}, started ? ' was started by it' : consumed ? ' took it' : ' has yet to take it'))),
  ];
  if (all.length > 0) return all;
  return published
    ? 'Either nothing listened for it, or each instance that it reached has ended without taking it or has been deleted since.'
    : 'It was put in an instance’s inbox. That instance has ended without taking it, or has been deleted since.';
}

/** @param {Event} it */
function row(it) {
  const id = JSON.stringify([it.source, it.id]);
  const summary = h('summary.event', {},
    h('code.clip', {}, it.type),
    h('span.clip', {}, it.event.subject ?? nothing()),
    h('span.clip.faint', {}, it.source),
    outcome(it),
    time(it.received_at));
  return fold(id, summary, () =>
    h('div.particulars', {},
      facts([
        ['Received', exact(it.received_at)],
        ['Sent to', it.published ? 'Every listener that it matches' : 'Chosen instances only'],
        ['Outcome', deliveries(it)],
      ], 'pairs'),
      tree('event', it.event, id)));
}

/** @param {Query} query @returns {Page} */
export function eventsPage(query) {
  const onsubmit = submitted(({ type, source, id }) => go(href('events', { type: type.trim(), source: source.trim(), id: id.trim() })));
  const isFiltered = FILTERS.some(([name]) => query[name]);
  const heads = h('div.event.heads', {}, ['Type', 'Subject', 'Source', 'Outcome', 'Received'].map((it) => h('span', {}, it)));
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
          ? h('div.scroller.wide', {}, h('div.events', {}, heads, h('div', { 'data-rows': true }, events.map(row))))
          : isFiltered
            ? empty('No event matches.', 'Types, sources and ids must match exactly.')
            : empty('No event is retained.', 'Publish one with ', h('code', {}, 'penstock send TYPE'))),
        pager(query.cursor, next_cursor),
      ];
    },
  };
}
