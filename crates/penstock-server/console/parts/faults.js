// @ts-check
// Faulted instances by flow, task and error, with one retry for a group.

import { get } from '../api.js';
import { h } from '../dom.js';
import { number } from '../format.js';
import { href } from '../place.js';
import { card, table } from './basics.js';
import { askForMatching } from './bulk.js';
import { command } from './buttons.js';
import { confirmation, RETRY } from './commands.js';
/** @import { Query } from '../place.js' */

/** @typedef {{ filter: Query, size: number }} Group */
/** @typedef {Group & { causes: Group[] }} FaultGroup Its causes are its commonest errors. */

const MOST_GROUPS = 5;
/** For the list of one group. */
const MOST_CAUSES = 50;

/** The largest groups within a filter, each as a filter of its own. @param {Query} filter @param {string} by @returns {Promise<Group[]>} */
async function largest(filter, by, most = MOST_GROUPS) {
  /** @type {{ groups: Record<string, number> }} */
  const { groups } = await get('instances/count', { ...filter, group_by: by });
  return Object.entries(groups).sort((a, b) => b[1] - a[1]).slice(0, most).map(([name, size]) => ({ filter: { ...filter, [by]: name }, size }));
}

/** @param {Query} filter @returns {Promise<FaultGroup[]>} */
export async function getFaultGroups(filter) {
  const byTask = await Promise.all((await largest(filter, 'flow')).map((it) => largest(it.filter, 'task')));
  const groups = byTask.flat().filter((it) => it.filter.task).sort((a, b) => b.size - a.size).slice(0, MOST_GROUPS);
  return Promise.all(groups.map(async (it) => ({ ...it, causes: await largest(it.filter, 'error', filter.task ? MOST_CAUSES : MOST_GROUPS) })));
}

/** @param {string} text @param {Query} filter */
const retryButton = (text, filter) => command('run', text, () => askForMatching(confirmation('Retry', RETRY), filter));

/** @param {Group} cause @param {boolean} isOnlyCause */
function cause({ filter, size }, isOnlyCause) {
  const text = h('span.alarm', {}, filter.error);
  if (isOnlyCause) return h('div', {}, text);
  return h('div.cause', { key: filter.error }, h('span', {}, h('a', { href: href('instances', filter) }, `${number(size)} ×`), ' ', text), retryButton('Retry these…', filter));
}

/** @param {FaultGroup} group */
function row({ filter, size, causes }) {
  const others = causes.reduce((left, it) => left - it.size, size);
  return h('tr', { key: `${filter.flow} ${filter.task}` },
    h('td.text', {}, filter.flow),
    h('td.text', {}, filter.task),
    h('td.number', {}, h('a', { href: href('instances', filter) }, number(size))),
    h('td.text', {},
      causes.map((it) => cause(it, it.size === size)),
      others > 0 && h('p', {}, h('a', { href: href('instances', filter) }, `And ${number(others)} with other errors`))),
    h('td.number', {}, retryButton('Retry all…', filter)));
}

/** Instances that each fail in their own way are only listed. @param {FaultGroup[]} groups */
export const faultGroups = (groups) =>
  groups.some((it) => it.size > 1) && card('Largest groups', null, table(['Flow', 'Task', 'Instances#', 'Errors', ''], groups.map(row)));
