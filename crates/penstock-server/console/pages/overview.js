// @ts-check
// Why is the queue slow? The load on each level, and what there is to carry it.

import { get } from '../api.js';
import { h } from '../dom.js';
import { capital, count, duration, number } from '../format.js';
import { seldom } from '../live.js';
import { card, empty, flowLink, heading, level, LEVELS, meter, nothing, table, tabs, time } from '../parts/basics.js';
import { chart } from '../parts/chart.js';
import { prose } from '../parts/prose.js';
import { href } from '../place.js';
import { limitCells } from './limits.js';
/** @import { Page } from '../live.js' */
/** @import { Query } from '../place.js' */
/** @import { Activity, Advice, Host, Level, Limit, Load } from '../wire.js' */

const WINDOWS = ['5m', '15m', '1h'];

/** @param {Level} priority @param {Activity} activity @param {string} window */
function levelCard(priority, { points, latest }, window) {
  const now = latest?.levels[priority];
  const sum = (/** @type {keyof Load} */ name) => points.reduce((sum, point) => sum + point.levels[priority][name], 0);
  /** @param {string} name @param {string} value @param {string} status */
  const figure = (name, value, status) =>
    h('a.figure', { href: href('instances', { status, priority }) }, h('b', {}, value), h('span.faint', {}, name));
  const faulted = `${number(sum('faulted'))} faulted`;
  return h('section.card.load', { 'aria-label': capital(priority) },
    h('header', {},
      h('h2', {}, level(priority)),
      h('span.faint', { title: `In the last ${window}` },
        `${number(sum('completed'))} completed · `,
        sum('faulted') ? h('a.alarm', { href: href('instances', { status: 'faulted', priority }) }, faulted) : faulted)),
    h('div.figures', {},
      figure('Queued', number(now?.queued ?? 0), 'pending'),
      figure('Running', number(now?.running ?? 0), 'running'),
      figure('Oldest wait', now?.queued ? duration(1000 * now.oldest_wait_seconds) : '–', 'pending')));
}

/** @param {Activity} activity */
function charts({ points, step_seconds }) {
  if (points.length < 2) return h('section.card', {}, empty('The charts begin in a few seconds.', 'This host has only just started.'));
  const rate = (/** @type {number} */ value) => `${number(value)}/s`;
  return h('div.columns', {},
    chart('Queue depth', points, (it) => it.queued, number),
    chart('Oldest wait', points, (it) => it.oldest_wait_seconds, (it) => duration(1000 * it)),
    chart('Throughput', points, (it) => it.completed / step_seconds, rate),
    chart('Preemptions', points, (it) => it.preemptions / step_seconds, rate));
}

/** @param {Advice} all */
function adviceCard({ advice, silenced }) {
  const pieces = advice.map((it) =>
    h('article.advice', { key: `${it.code} ${it.flow}` },
      h('h3', {}, prose(capital(it.title)), ' ', h('code.chip', {}, it.code), ' ', it.flow && flowLink(it.flow)),
      h('p', {}, prose(capital(it.evidence))),
      h('p.faint', {}, prose(capital(it.remedy)))));
  const aside = silenced.length > 0 && h('span.faint', {}, `Silenced: ${silenced.join(', ')}`);
  return card('Advice', aside, pieces.length ? pieces : h('p.padded.faint', {}, 'Nothing in the settings or the recent load calls for a change.'));
}

/** @param {Host[]} hosts @param {Activity['workers']} workers */
function hostsCard(hosts, { background, background_busy }) {
  const rows = hosts.map((it) =>
    h('tr', { key: `${it.name} ${it.joined_at}` },
      h('td', {}, it.name),
      h('td.number', {}, number(it.background_workers)),
      h('td.number', {}, number(it.loaded)),
      h('td', {}, it.offers.length ? it.offers.map((offer) => h('span.chip', {}, offer)) : nothing()),
      h('td', {}, time(it.joined_at))));
  const use = [`${number(background_busy)} of ${count(background, 'background worker')} busy here`, meter(background_busy, background)];
  const aside = hosts.some((it) => it.background_workers) ? h('span.usage.faint', {}, use) : h('span.alarm', {}, 'No host takes from the queue');
  return card('Hosts', aside, table(['Host', 'Workers#', 'Loaded#', 'Offers', 'Joined'], rows));
}

/** @param {Limit[]} limits */
const limitsCard = (limits) =>
  card('Limits', h('a', { href: href('limits') }, 'Manage'),
    limits.length
      ? table(['Limit', 'State', 'In use', 'Waiting#'], limits.map((it) => h('tr', { key: it.name }, limitCells(it))))
      : h('p.padded.faint', {}, 'There are no limits.'));

/** @param {Query} query @returns {Page} */
export function overviewPage({ window = '15m' }) {
  const getAdvice = seldom(() => get('advice'));
  return {
    title: 'Overview',
    async load() {
      /** @type {[Activity, { hosts: Host[] }, { limits: Limit[] }, Advice]} */
      const [activity, { hosts }, { limits }, advice] = await Promise.all([get('activity', { window }), get('hosts'), get('limits'), getAdvice()]);
      return () => [
        heading('Overview', 'What waits and what runs at each priority.', tabs('window', window, WINDOWS.map((it) => [it, it]))),
        h('div.columns.three', {}, LEVELS.map((it) => levelCard(it, activity, window))),
        charts(activity),
        h('div.columns', {}, hostsCard(hosts, activity.workers), limitsCard(limits)),
        adviceCard(advice),
      ];
    },
  };
}
