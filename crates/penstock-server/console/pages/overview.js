// @ts-check
// Why is the queue slow? The load on each level, and what there is to carry it.

import { caller, get, getUnnarrowed, isNarrowed } from '../api.js';
import { h } from '../dom.js';
import { capital, count, duration, number } from '../format.js';
import { seldom } from '../live.js';
import { card, empty, flowLink, heading, level, LEVELS, meter, nothing, table, tabs, time } from '../parts/basics.js';
import { countOf } from '../parts/bulk.js';
import { chart } from '../parts/chart.js';
import { prose } from '../parts/prose.js';
import { href } from '../place.js';
import { limitCells } from './limits.js';
/** @import { Page } from '../live.js' */
/** @import { Query } from '../place.js' */
/** @import { Activity, Advice, Host, Level, Limit } from '../wire.js' */

const WINDOWS = ['5m', '15m', '1h'];

/** How many instances have completed and faulted in the window. They are counted in the store, so for all hosts. @param {Level} priority @param {string} window */
const getEnded = (priority, window) => Promise.all(['completed', 'faulted'].map((status) => countOf({ status, priority, finished_after: window })));

/** @param {Level} priority @param {Activity} activity @param {string} window @param {number[]} ended */
function levelCard(priority, { latest }, window, [completed, faulted]) {
  // The server begins to sample a set of namespaces when it is first asked about it.
  const now = latest?.levels[priority];
  /** @param {string} name @param {string} value @param {string} status */
  const figure = (name, value, status) =>
    h('a.figure', { href: href('instances', { status, priority }) }, h('b', {}, value), h('span.faint', {}, name));
  /** @param {string} status @param {number} amount */
  const ended = (status, amount) =>
    h('a', { class: status === 'faulted' && amount > 0 ? 'alarm' : 'plain', href: href('instances', { status, priority, finished_after: window }) }, `${number(amount)} ${status}`);
  return h('section.card.load', { 'aria-label': capital(priority) },
    h('header', {},
      h('h2', {}, level(priority)),
      h('span.faint', {}, `Last ${window}: `, ended('completed', completed), ' · ', ended('faulted', faulted))),
    h('div.figures', {},
      figure('Queued', now ? number(now.queued) : '–', 'pending'),
      figure('Running', now ? number(now.running) : '–', 'running'),
      figure('Oldest wait', now?.queued ? duration(1000 * now.oldest_wait_seconds) : '–', 'pending')));
}

/** @param {Activity} activity */
function charts({ points, step_seconds }) {
  if (points.length < 2) return h('section.card', {}, empty('The charts begin in a few seconds.', 'This host has only just begun to record them.'));
  const rate = (/** @type {number} */ value) => `${number(value)}/s`;
  return h('div.columns', {},
    chart('Queue depth', points, (it) => it.queued, number),
    chart('Oldest wait', points, (it) => it.oldest_wait_seconds, (it) => duration(1000 * it)),
    chart('Throughput of this host', points, (it) => it.completed / step_seconds, rate),
    chart('Preemptions on this host', points, (it) => it.preemptions / step_seconds, rate));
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
      h('td.text', {}, it.name),
      h('td', { title: `Reads format ${it.format}` }, it.version),
      h('td.number', {}, number(it.background_workers)),
      h('td.number', {}, number(it.loaded)),
      h('td.text', {}, it.offers.length ? it.offers.map((offer) => [h('span.chip', {}, offer), ' ']) : nothing()),
      h('td', {}, time(it.joined_at))));
  const use = [`${number(background_busy)} of ${count(background, 'background worker')} busy here`, meter(background_busy, background)];
  const aside = hosts.some((it) => it.background_workers) ? h('span.usage.faint', {}, use) : h('span.alarm', {}, 'No host takes from the queue');
  return card('Hosts', aside, table(['Host', 'Version', 'Workers#', 'Loaded#', 'Offers', 'Joined'], rows));
}

/** @param {Limit[]} limits */
const limitsCard = (limits) =>
  card('Limits', h('a', { href: href('limits') }, 'Manage'),
    limits.length
      ? table(['Limit', 'State', 'In use', 'Waiting#'], limits.map((it) => h('tr', { key: it.name }, limitCells(it))))
      : h('p.padded.faint', {}, isNarrowed() ? 'No limit is granted here.' : 'There are no limits.'));

/** @param {Query} query @returns {Page} */
export function overviewPage({ window = '15m' }) {
  const getAdvice = seldom(() => get('advice'));
  const getAllEnded = seldom(() => Promise.all(LEVELS.map((it) => getEnded(it, window))), 10_000);
  return {
    title: 'Overview',
    async load() {
      /** @type {[Activity, { hosts: Host[] } | null, { limits: Limit[] }, Advice, number[][]]} */
      const [activity, cluster, { limits }, advice, ended] =
        await Promise.all([get('activity', { window }), caller.namespaces ? null : getUnnarrowed('hosts'), get('limits'), getAdvice(), getAllEnded()]);
      return () => [
        heading('Overview', 'What waits and what runs at each priority, on all hosts. Of those that have ended, only the stored are counted.', tabs('window', window, WINDOWS.map((it) => [it, it]))),
        h('div.columns.three', {}, LEVELS.map((it, at) => levelCard(it, activity, window, ended[at]))),
        charts(activity),
        cluster ? h('div.columns', {}, hostsCard(cluster.hosts, activity.workers), limitsCard(limits)) : limitsCard(limits),
        adviceCard(advice),
      ];
    },
  };
}
