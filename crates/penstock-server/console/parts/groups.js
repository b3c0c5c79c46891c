// @ts-check
// The instances that an operation has skipped, and why; and in a dry run those that it would move.

import { h } from '../dom.js';
import { capital, number } from '../format.js';
import { instanceLink } from './basics.js';
import { prose } from './prose.js';
/** @import { Group } from '../wire.js' */

/** @param {Group} group */
const item = ({ count, tasks, reason, conflicts, examples }) =>
  h('li', {},
    h('b', {}, number(count)), tasks.length > 0 && ` at ${tasks.join(', ')}`,
    examples.length > 0 && [count > 1 ? ' (such as ' : ' (', instanceLink(examples[0]), ')'],
    reason === null ? ' would move.' : [' skipped: ', prose(reason), '.'],
    conflicts.map(({ problem, remedy }) => h('p.faint', {}, prose(`${capital(problem)}: ${remedy.replace('--map ', '')}.`))));

/** @param {Group[]} groups */
export const groupList = (groups) => groups.length > 0 && h('ul.groups', {}, groups.map(item));
