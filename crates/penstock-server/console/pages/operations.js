// @ts-check
// The latest commands on all the instances that match a filter, and how far each has come.

import { get, send } from '../api.js';
import { h } from '../dom.js';
import { capital, number } from '../format.js';
import { badge, empty, heading, meter, table, time } from '../parts/basics.js';
import { filterChips } from '../parts/bulk.js';
import { command } from '../parts/buttons.js';
import { report } from '../parts/dialog.js';
import { groupList } from '../parts/groups.js';
/** @import { Page } from '../live.js' */
/** @import { Operation } from '../wire.js' */

/** @param {Operation['filter']} filter */
function chips({ labels, ...others }) {
  const all = [...Object.entries(others), ...Object.entries(labels).map(([name, value]) => [`label.${name}`, value])];
  return filterChips(Object.fromEntries(all.filter(([, value]) => value)));
}

/** @param {Operation} it */
function row(it) {
  const stop = () => report(send('DELETE', `operations/${it.id}`).then(() => 'Stopped. What it has done stays done.'));
  return h('tr', { key: it.id },
    h('td.text', {}, h('b', {}, capital(it.command)), it.version && ` to ${it.version}`, it.dry_run && h('span.faint', {}, ' (dry run)')),
    h('td', {}, badge(it.status)),
    h('td', {}, h('span.usage', {}, meter(it.done + it.skipped, it.total), `${number(it.done)} of ${number(it.total)}`)),
    h('td.text', {}, chips(it.filter), groupList(it.groups)),
    h('td.text', {}, it.actor, it.reason && h('span.faint', {}, `: ${it.reason}`)),
    h('td', {}, time(it.created_at)),
    h('td.number', {}, !it.finished_at && command('run', 'Stop', stop)));
}

/** @returns {Page} */
export const operationsPage = () => ({
  title: 'Operations',
  async load() {
    /** @type {{ operations: Operation[] }} */
    const { operations } = await get('operations');
    return () => [
      heading('Operations', 'Commands on all the instances that match a filter. The newest first.'),
      h('section.card', {}, operations.length
        ? table(['Command', 'Status', 'Done', 'Instances', 'By', 'Began', ''], operations.map(row))
        : empty('There are no operations.', 'To make one, select all the rows on Instances, and then all that match.')),
    ];
  },
});
