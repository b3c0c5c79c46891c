// @ts-check
// Faulted instances by flow and task, with one retry for a group.

import { get } from '../api.js';
import { h } from '../dom.js';
import { faultText, number } from '../format.js';
import { href } from '../place.js';
import { card, table } from './basics.js';
import { askForMatching } from './bulk.js';
import { command } from './buttons.js';
import { confirmation, RETRY } from './commands.js';
import { prose } from './prose.js';
/** @import { Query } from '../place.js' */
/** @import { Fault } from '../wire.js' */

/** @typedef {{ filter: Query, size: number, error: Fault | undefined }} FaultGroup */

const MOST_GROUPS = 5;

/** The largest groups within a filter, each as a filter of its own. @param {Query} filter @param {string} by */
async function largest(filter, by) {
  /** @type {{ groups: Record<string, number> }} */
  const { groups } = await get('instances/count', { ...filter, group_by: by });
  return Object.entries(groups).sort((a, b) => b[1] - a[1]).slice(0, MOST_GROUPS).map(([name, size]) => ({ filter: { ...filter, [by]: name }, size }));
}

/** @param {Query} filter @returns {Promise<FaultGroup[]>} */
export async function getFaultGroups(filter) {
  const byTask = await Promise.all((await largest(filter, 'flow')).map((it) => largest(it.filter, 'task')));
  const groups = byTask.flat().filter((it) => it.filter.task).sort((a, b) => b.size - a.size).slice(0, MOST_GROUPS);
  return Promise.all(groups.map(async (it) => ({ ...it, error: (await get('instances', { ...it.filter, limit: '1' })).instances[0]?.error })));
}

/** @param {FaultGroup} group */
const row = ({ filter, size, error }) =>
  h('tr', { key: `${filter.flow} ${filter.task}` },
    h('td.text', {}, filter.flow),
    h('td.text', {}, filter.task),
    h('td.number', {}, h('a', { href: href('instances', filter) }, number(size))),
    h('td.text.alarm', {}, error && prose(faultText(error).slice(0, 200))),
    h('td.number', {}, command('run', 'Retry all…', () => askForMatching(confirmation('Retry', RETRY), filter))));

/** Instances that each fail in their own way are only listed. @param {FaultGroup[]} groups */
export const faultGroups = (groups) =>
  groups.some((it) => it.size > 1) && card('Largest groups', null, table(['Flow', 'Task', 'Instances#', 'Newest error', ''], groups.map(row)));
