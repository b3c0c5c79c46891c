// @ts-check
// Faulted instances by flow, task and error, with one retry for a group.

import { get } from '../api.js';
import { h } from '../dom.js';
import { count, faultText, number } from '../format.js';
import { href } from '../place.js';
import { card, instanceLink, table } from './basics.js';
import { askForMatching, giveToEach } from './bulk.js';
import { command } from './buttons.js';
import { confirmation, formFor, RETRY } from './commands.js';
import { ask } from './dialog.js';
import { prose } from './prose.js';
/** @import { Query } from '../place.js' */
/** @import { Instance, Instances } from '../wire.js' */

/** @typedef {{ filter: Query, size: number, causes: Instance[][] }} FaultGroup Its newest instances are sorted into causes, the commonest first. */

const MOST_GROUPS = 5;
const MOST_CAUSES = 4;
/** The API neither filters nor counts by error, so causes are found among this many of a group's instances. */
const SAMPLE = 200;

/** Errors that differ only in their numbers and ids have one cause. @param {Instance} instance */
const causeOf = ({ error }) => (error ? `${error.status} ${error.type} ${faultText(error).slice(0, 200).replace(/\w+/g, (word) => (/\d/.test(word) ? '#' : word))}` : '');

/** @param {Query} filter */
async function getCauses(filter) {
  /** @type {Instances} */
  const { instances } = await get('instances', { ...filter, limit: String(SAMPLE) });
  /** @type {Map<string, Instance[]>} */
  const causes = new Map();
  for (const it of instances) causes.set(causeOf(it), [...(causes.get(causeOf(it)) ?? []), it]);
  return [...causes.values()].sort((a, b) => b.length - a.length);
}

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
  return Promise.all(groups.map(async (it) => ({ ...it, causes: await getCauses(it.filter) })));
}

/** @param {Instance[]} instances Those with one cause. @param {boolean} isOnlyCause */
function cause(instances, isOnlyCause) {
  const [{ id, error }] = instances;
  const text = h('span.alarm', {}, error && prose(faultText(error).slice(0, 200)));
  if (isOnlyCause) return h('div', {}, text);
  const about = h('p', {}, 'This is for those with an error like: ', text);
  const retry = () => ask(formFor(confirmation('Retry', RETRY), count(instances.length, 'instance'), about, (it, reason) => giveToEach(it, instances, reason)));
  return h('div.cause', { key: causeOf(instances[0]) }, h('span', {}, instanceLink(id, `${number(instances.length)} ×`), ' ', text), command('run', 'Retry these…', retry));
}

/** @param {FaultGroup} group */
const row = ({ filter, size, causes }) =>
  h('tr', { key: `${filter.flow} ${filter.task}` },
    h('td.text', {}, filter.flow),
    h('td.text', {}, filter.task),
    h('td.number', {}, h('a', { href: href('instances', filter) }, number(size))),
    h('td.text', {},
      causes.slice(0, MOST_CAUSES).map((it) => cause(it, causes.length === 1)),
      causes.length > MOST_CAUSES && h('p.faint', {}, `And ${count(causes.length - MOST_CAUSES, 'other error')}.`),
      size > SAMPLE && h('p.faint', {}, `Among the newest ${SAMPLE}.`)),
    h('td.number', {}, command('run', 'Retry all…', () => askForMatching(confirmation('Retry', RETRY), filter))));

/** Instances that each fail in their own way are only listed. @param {FaultGroup[]} groups */
export const faultGroups = (groups) =>
  groups.some((it) => it.size > 1) && card('Largest groups', null, table(['Flow', 'Task', 'Instances#', 'Errors', ''], groups.map(row)));
