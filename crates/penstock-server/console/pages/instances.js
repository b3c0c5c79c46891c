// @ts-check
// Finds instances, and commands many at once.

import { get, may } from '../api.js';
import { now } from '../clock.js';
import { h } from '../dom.js';
import { count, duration, faultText, relative, taskName } from '../format.js';
import { isAtRows, live, seldom } from '../live.js';
import { empty, heading, instanceLink, labelled, labels, level, nothing, pager, statusBadge, time } from '../parts/basics.js';
import { askForMatching, conditions, giveToEach } from '../parts/bulk.js';
import { command } from '../parts/buttons.js';
import { CANCEL, confirmation, formFor, PRIORITY, RESUME, RETRY, SUSPEND } from '../parts/commands.js';
import { ask } from '../parts/dialog.js';
import { faultGroups, getFaultGroups } from '../parts/faults.js';
import { filters } from '../parts/filters.js';
import { prose } from '../parts/prose.js';
import { href, refined } from '../place.js';
import { searchFor } from '../search.js';
/** @import { Page } from '../live.js' */
/** @import { Command, Prompt } from '../parts/commands.js' */
/** @import { Query } from '../place.js' */
/** @import { Instance, Instances, Version } from '../wire.js' */

const HEADS = ['Instance', 'Flow', 'Status', 'Priority', 'At', 'Labels', 'Created'];

/** @param {Instance} instance */
function whereabouts({ error, waiting_for: [wait, ...others] }) {
  if (error) return h('span.alarm', { title: faultText(error) }, prose(faultText(error)));
  if (!wait) return nothing();
  if (wait.behind) return ['Behind ', instanceLink(wait.behind)];
  if (wait.kind === 'start' || wait.kind === 'debounce') return [wait.kind === 'start' ? 'Starts ' : 'Debounced, starts ', time(wait.until)];
  const awaits = wait.kind === 'action' ? '' : ` ${[wait.kind, wait.limit, wait.pool, wait.until && relative(wait.until)].filter(Boolean).join(' ')}`;
  const task = taskName(wait.task);
  return [task && h('a.plain', { href: refined({ task }), title: 'Show those at this task' }, task), h('span.faint', {}, awaits, others.length > 0 && ` +${others.length}`)];
}

/** @param {Instance} it */
export const took = (it) => duration((it.finished_at ? Date.parse(it.finished_at) : now()) - Date.parse(it.created_at));

/** @param {Query} query @returns {Page} */
export function instancesPage(query) {
  /** @type {Map<string, Instance>} */
  const selected = new Map();
  let wantsAll = false;
  /** @type {Instances | undefined} */
  let page;
  /** @type {() => Promise<{ flows: Version[] }>} */
  const getFlows = seldom(() => get('flows'));
  const find = searchFor(query);
  const getGroups = seldom(async () => (query.status === 'faulted' && !query.key ? getFaultGroups(conditions(query)) : []));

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
  function bulk({ instances }) {
    const [targets, isAll] = [[...selected.values()], wantsAll];
    const deselect = () => choose(targets, false);
    /** @param {Command} it @param {string} [reason] */
    const give = (it, reason) => {
      deselect();
      return giveToEach(it, targets, reason);
    };
    /** @param {Prompt} prompt */
    const askFirst = (prompt) => (isAll ? askForMatching(prompt, query, deselect) : ask(formFor(prompt, count(targets.length, 'instance'), null, give)));
    /** @param {string} verb @param {Command} it */
    const button = (verb, it) =>
      command('run', verb, () => (isAll ? askFirst(confirmation(verb, it)) : give(it)), { disabled: !isAll && !targets.some(it.fits) });
    const widen = () => {
      wantsAll = true;
      live.redraw();
    };
    // What was found by its id does not match the filter's `key`.
    const mayWiden = !isAll && selected.size === instances.length && (!query.key || instances[0].key === query.key);
    return h('div.bulk', { role: 'toolbar', 'aria-label': 'Selection' },
      h('b', {}, isAll ? 'All matching instances' : `${selected.size} selected`),
      mayWiden && h('button.link', { onclick: widen }, 'Select all that match'),
      button('Retry', RETRY),
      button('Suspend', SUSPEND),
      button('Resume', RESUME),
      command('run', 'Priority…', () => askFirst(PRIORITY)),
      command('run', 'Cancel…', () => askFirst(CANCEL)),
      h('button.link', { onclick: deselect }, 'Deselect'));
  }

  /** @param {Instance} it */
  const row = (it) =>
    h('tr', { key: it.id, class: selected.has(it.id) && 'selected' },
      h('td.pick', {}, checkbox(`Select ${it.key ?? it.id}`, [it])),
      h('td.clip', {}, instanceLink(it.id, it.key)),
      h('td.clip', { title: it.flow }, it.flow, h('span.faint', {}, ` ${it.version}`)),
      h('td', {}, statusBadge(it)),
      h('td', {}, level(it.priority)),
      h('td.clip', {}, it.finished_at && !it.error ? h('span.faint', {}, `took ${took(it)}`) : whereabouts(it)),
      h('td.clip', {}, labels(it.labels)),
      h('td', {}, time(it.created_at)));

  /** @param {Instance[]} instances */
  const list = (instances) =>
    h('div.scroller.wide', {}, h('table.instances', {},
      h('thead', {}, h('tr', {}, h('th.pick', {}, checkbox('Select all', instances)), HEADS.map((it) => h('th', { scope: 'col' }, it)))),
      h('tbody', { 'data-rows': true }, instances.map((it) => labelled(['', ...HEADS], row(it))))));

  function none() {
    if (Object.keys(query).length) return empty('No instance matches.', 'Every filter applies, and keys and labels must match exactly.');
    return empty('There are no instances yet.', h('a', { href: href('flows') }, 'Start a flow'));
  }

  return {
    title: 'Instances',
    isHeld: () => selected.size > 0 || isAtRows(),
    async load() {
      const [found, { flows }, groups] = await Promise.all([find(), getFlows(), getGroups()]);
      // A row may have been selected while the request was under way.
      const shown = (page = page && selected.size ? page : found);
      return () => [
        heading('Instances', 'The newest first. The list holds still while you select or point at rows.'),
        filters(query, flows),
        faultGroups(groups),
        h('section.card', {}, shown.instances.length ? list(shown.instances) : none()),
        pager(query.cursor, shown.next_cursor),
        selected.size > 0 && bulk(shown),
      ];
    },
  };
}
