// @ts-check
// Finds instances, and commands many at once.

import { get, hasStatus, may } from '../api.js';
import { now } from '../clock.js';
import { h } from '../dom.js';
import { count, duration, faultText, relative, taskName } from '../format.js';
import { isAtRows, live, seldom } from '../live.js';
import { empty, heading, instanceLink, labels, level, nothing, pager, statusBadge, time } from '../parts/basics.js';
import { command } from '../parts/buttons.js';
import { askForPriority, askToCancel, giveToAll, giveToMatching, RESUME, RETRY, SUSPEND } from '../parts/commands.js';
import { ask } from '../parts/dialog.js';
import { filters } from '../parts/filters.js';
import { href, refined } from '../place.js';
/** @import { Page } from '../live.js' */
/** @import { Order } from '../parts/commands.js' */
/** @import { Query } from '../place.js' */
/** @import { Instance, Instances, Version } from '../wire.js' */

const HEADS = ['Instance', 'Flow', 'Status', 'Priority', 'At', 'Labels', 'Created'];

/** @param {Instance} instance */
function whereabouts({ error, waiting_for: [wait, ...others] }) {
  if (error) return h('span.alarm', { title: faultText(error) }, faultText(error));
  if (!wait) return nothing();
  const awaits = wait.kind === 'action' ? '' : ` ${[wait.kind, wait.limit, wait.pool, wait.until && relative(wait.until)].filter(Boolean).join(' ')}`;
  const task = taskName(wait.task);
  return [task && h('a.plain', { href: refined({ task }), title: 'Show those at this task' }, task), h('span.faint', {}, awaits, others.length > 0 && ` +${others.length}`)];
}

/** @param {Instance} it */
export const took = (it) => duration((it.finished_at ? Date.parse(it.finished_at) : now()) - Date.parse(it.created_at));

/** What was typed as a key may be an id. @param {Query} query @returns {Promise<Instances>} */
async function find(query) {
  const page = await get('instances', { limit: '50', ...query });
  if (page.instances.length || !/^[0-9a-f-]{32,36}$/i.test(query.key ?? '')) return page;
  const one = await get(`instances/${query.key}`).catch((error) => (hasStatus(error, 404) ? null : Promise.reject(error)));
  return { instances: one ? [one] : [], next_cursor: null };
}

/** @param {Query} query @returns {Page} */
export function instancesPage(query) {
  /** @type {Map<string, Instance>} */
  const selected = new Map();
  let wantsAll = false;
  /** @type {Instances | undefined} */
  let page;
  /** @type {() => Promise<{ flows: Version[] }>} */
  const getFlows = seldom(() => get('flows'));

  /** @param {Instance[]} instances @param {boolean} isOn */
  function choose(instances, isOn) {
    for (const it of instances) isOn ? selected.set(it.id, it) : selected.delete(it.id);
    wantsAll = false;
    live.redraw();
  }

  /** @param {string} label @param {Instance[]} instances */
  function checkbox(label, instances) {
    const chosen = instances.filter((it) => selected.has(it.id)).length;
    const checked = chosen === instances.length;
    const onchange = () => choose(instances, !checked);
    return h('input', { type: 'checkbox', 'aria-label': label, checked, indeterminate: chosen > 0 && !checked, disabled: !may('run'), onchange });
  }

  /** @param {Instances} shown */
  function bulk({ instances, next_cursor }) {
    const whom = wantsAll ? 'all matching instances' : count(selected.size, 'instance');
    const [targets, isAll] = [[...selected.values()], wantsAll];
    const give = (/** @type {Order} */ order) => {
      choose(targets, false);
      if (isAll) giveToMatching(order, query);
      else giveToAll(order, targets);
    };
    /** @param {string} verb @param {Order} order */
    const button = (verb, order) => {
      const body = h('p', {}, 'This is for every page of the list. It goes on if you close this tab.');
      const confirm = () => ask({ title: `${verb} ${whom}?`, body, verb, use: () => give(order) });
      const disabled = !isAll && !targets.some((it) => order.fits.includes(it.status));
      return command('run', verb, isAll ? confirm : () => give(order), { disabled });
    };
    const widen = () => {
      wantsAll = true;
      live.redraw();
    };
    const hasMore = !isAll && selected.size === instances.length && (next_cursor || query.cursor);
    return h('div.bulk', { role: 'toolbar', 'aria-label': 'Selection' },
      h('b', {}, isAll ? 'All matching instances' : `${selected.size} selected`),
      hasMore && h('button.link', { onclick: widen }, 'Select all that match'),
      button('Retry', RETRY),
      button('Suspend', SUSPEND),
      button('Resume', RESUME),
      command('run', 'Priority…', () => askForPriority(whom, give)),
      command('run', 'Cancel…', () => askToCancel(whom, give)),
      h('button.link', { onclick: () => choose(targets, false) }, 'Deselect'));
  }

  /** @param {Instance} it */
  const row = (it) =>
    h('tr', { key: it.id, class: selected.has(it.id) && 'selected' },
      h('td.pick', {}, checkbox(`Select ${it.key ?? it.id}`, [it])),
      h('td.clip', {}, instanceLink(it.id, it.key)),
      h('td.clip', {}, it.flow, h('span.faint', {}, ` ${it.version}`)),
      h('td', {}, statusBadge(it)),
      h('td', {}, level(it.priority)),
      h('td.clip', {}, it.finished_at && !it.error ? h('span.faint', {}, `took ${took(it)}`) : whereabouts(it)),
      h('td.clip', {}, labels(it.labels)),
      h('td', {}, time(it.created_at)));

  /** @param {Instance[]} instances */
  const list = (instances) =>
    h('div.scroller', {}, h('table.instances', {},
      h('thead', {}, h('tr', {}, h('th.pick', {}, checkbox('Select all', instances)), HEADS.map((it) => h('th', { scope: 'col' }, it)))),
      h('tbody', { 'data-rows': true }, instances.map(row))));

  const none = Object.keys(query).length
    ? empty('No instance matches.', 'Keys and labels must match exactly.')
    : empty('There are no instances yet.', h('a', { href: href('flows') }, 'Start a flow'));

  return {
    title: 'Instances',
    isHeld: () => selected.size > 0 || isAtRows(),
    async load() {
      const [found, { flows }] = await Promise.all([find(query), getFlows()]);
      // A row may have been selected while the request was under way.
      const shown = (page = page && selected.size ? page : found);
      return () => [
        heading('Instances', 'The newest first. The list holds still while you select or point at rows.'),
        filters(query, flows),
        h('section.card', {}, shown.instances.length ? list(shown.instances) : none),
        pager(query.cursor, shown.next_cursor),
        selected.size > 0 && bulk(shown),
      ];
    },
  };
}
