// @ts-check
// An instance's data as of its last checkpoint: the tasks under way with their progress, and its context.

import { h } from '../dom.js';
import { number, taskName } from '../format.js';
import { card, meter } from './basics.js';
import { fold } from './folds.js';
import { tree } from './tree.js';
/** @import { State } from '../wire.js' */

/** A parallel loop may have a thousand tasks under way. */
const MOST_TASKS = 50;

/** @param {State['tasks'][number]} it @param {number} at */
function row({ task, input, progress, attempt }, at) {
  const id = `state ${at} ${task}`;
  const summary = h('summary.padded', {},
    h('code', {}, taskName(task)), ' ',
    progress && h('span.usage.faint', {}, meter(progress.done, progress.total), `${number(progress.done)} of ${number(progress.total)}`),
    attempt && h('span.faint', {}, `${attempt.function} is ${attempt.status} ${attempt.runner ? `on ${attempt.runner}` : `in the pool ${attempt.pool}`}`));
  return fold(id, summary, () =>
    h('div.particulars', {},
      attempt?.progress != null && [h('p.faint', {}, 'Its last progress:'), tree('progress', attempt.progress, `${id} progress`)],
      input === undefined ? h('p.faint', {}, 'Its input is too large to show.') : [h('p.faint', {}, 'Its input:'), tree('task-input', input, `${id} input`)]));
}

/** @param {State} state */
export const stateCards = ({ tasks, context }) => [
  tasks.length > 0 && card('Tasks under way', tasks.length > MOST_TASKS && h('span.faint', {}, `${MOST_TASKS} of ${number(tasks.length)}`),
    h('div.state', {}, tasks.slice(0, MOST_TASKS).map(row))),
  context !== null && card('Context', null, tree('context', context)),
];
