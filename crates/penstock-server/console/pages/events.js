// @ts-check
// The retained events, and what became of each.

import { get } from '../api.js';
import { h, submitted } from '../dom.js';
import { capital, count, exact, shortId } from '../format.js';
import { isAtRows } from '../live.js';
import { empty, facts, flowLink, heading, instanceLink, nothing, pager, time } from '../parts/basics.js';
import { fold } from '../parts/folds.js';
import { tree } from '../parts/tree.js';
import { go, href } from '../place.js';
/** @import { Page } from '../live.js' */
/** @import { Query } from '../place.js' */
/** @import { Delivery, Event, Events } from '../wire.js' */

const FILTERS = [['type', 'Type'], ['source', 'Source'], ['id', 'Id']];

/** What an instance did with an event. @param {Delivery} delivery */
const fateOf = ({ started, dropped, consumed }) => (started ? 'started' : dropped ? 'dropped' : consumed ? 'taken' : 'waiting');

/** For each fate, the words before a number of instances, and those after one instance. */
const FATES = {
  started: ['started', 'was started by it'],
  taken: ['taken by', 'took it'],
  waiting: ['waiting in', 'has yet to take it'],
  dropped: ['not taken by', 'ended without taking it'],
};

/** In a few words. @param {Event} event */
function outcome({ matched, more_matched, starting, published }) {
  const counts = Object.entries(FATES).map(([fate, [words]]) => {
    const { length } = matched.filter((it) => fateOf(it) === fate);
    return length > 0 && `${words} ${count(length, 'instance')}`;
  });
  const parts = [starting.length > 0 && `starting ${count(starting.length, 'flow')}`, ...counts, more_matched && 'and more'].filter(Boolean);
  if (parts.length > 0) return h('span', {}, capital(parts.join(', ')));
  return h('span.faint', {}, published ? 'Nothing listened for it' : 'Its instance had ended');
}

/** @param {Event} event */
function deliveries({ matched, starting, published }) {
  const all = [
    ...starting.map((flow) => h('div', {}, flowLink(flow), h('span.faint', {}, ' is about to be started by it'))),
    ...matched.map((it) =>
      h('div', {},
        it.deleted ? h('code', { title: it.instance }, shortId(it.instance)) : instanceLink(it.instance),
        h('span.faint', {}, ` ${FATES[fateOf(it)][1]}`, it.deleted && ', and has been deleted since'))),
  ];
  if (all.length > 0) return all;
  return published ? 'No instance has listened for it, and it has started no flow.' : 'The instance that it was sent to had ended.';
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
