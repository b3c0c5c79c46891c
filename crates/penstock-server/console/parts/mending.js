// @ts-check
// The forms that mend one instance: other input, a skip, another context, and a rerun.

import { escaped, getIfAny, send } from '../api.js';
import { h } from '../dom.js';
import { taskName } from '../format.js';
import { live } from '../live.js';
import { go, href } from '../place.js';
import { instanceLink } from './basics.js';
import { askWhenReady, tell, tellDone } from './dialog.js';
import { checkedJson, choiceField, jsonField, reasonField, requestBody } from './fields.js';
/** @import { Flow, Instance, State, Task } from '../wire.js' */
/** @import { Form } from './dialog.js' */

const HIDDEN = 'Secrets are hidden in what is filled in here, so put back any that it needs.';

/** The tasks at which it stands, without those that enclose them. @param {State} state */
const innermost = ({ tasks }) => tasks.filter(({ task }) => task && !tasks.some((other) => other.task.startsWith(`${task}/`)));

/** Asks only if it stands at several. @param {State} state */
function taskField(state) {
  const tasks = [...new Set(innermost(state).map((it) => it.task))];
  return tasks.length > 1
    ? choiceField('task', 'Task', tasks.map((it) => [it, taskName(it)]))
    : tasks.map((it) => h('p', {}, 'It stands at ', h('code', {}, taskName(it)), '.'));
}

/** @param {Instance} instance @param {State} state @returns {Form} */
export const retryForm = ({ id }, state) => ({
  title: 'Retry with other input',
  body: [
    taskField(state),
    jsonField('input', innermost(state)[0]?.input, ['The task begins again with this, before its ', h('code', {}, 'input.from'), `. ${HIDDEN}`]),
    reasonField(),
  ],
  verb: 'Retry with this input',
  async use({ task, input, reason }) {
    await send('POST', `instances/${id}/retry`, requestBody({ task, reason }, { input: checkedJson('input', input) }));
    await tellDone('Retried.');
  },
});

/** @param {Instance} instance @param {State} state @returns {Form} */
export const skipForm = ({ id }, state) => ({
  title: 'Skip the task',
  body: [taskField(state), jsonField('output', undefined, 'The task ends with this. Left empty, its input passes through.'), reasonField()],
  verb: 'Skip',
  isGrave: true,
  async use({ task, output, reason }) {
    // The task is always named, so that a repeat, or an instance that has moved on, does not skip the next one.
    await send('POST', `instances/${id}/skip`, requestBody({ task: task ?? innermost(state)[0]?.task, reason }, { output }));
    await tellDone('Skipped.');
  },
});

/** @param {Instance} instance @param {State} state @returns {Form} */
export const editForm = ({ id, status }, { context }) => ({
  title: 'Edit the context',
  body: [jsonField('context', context, ['This replaces the whole ', h('code', {}, '$context'), `. ${HIDDEN}`]), reasonField()],
  verb: 'Save',
  async use({ context, reason }) {
    await send('PATCH', `instances/${id}/state`, requestBody({ reason }, { context: checkedJson('context', context) }));
    await tellDone(`The context is replaced. ${status === 'faulted' ? 'Retry' : 'Resume'} the instance to go on.`);
  },
});

/** The tasks at which a rerun can begin, each with the names that lead to it. Those in a loop or a fork cannot. @param {Task[]} tasks @returns {string[][]} */
const rerunPoints = (tasks, prefix = '') =>
  tasks.flatMap(({ task, name, kind, lists }) => [
    [task, prefix + name],
    ...(kind === 'do' || kind === 'try' ? lists.flatMap((list) => rerunPoints(list.tasks, `${prefix}${name}/`)) : []),
  ]);

/** @param {Instance} instance @param {Task[]} tasks @param {string} [task] The pointer of the task to offer, or of one in it. */
export function askToRerun(instance, tasks, task = '') {
  /** @type {Promise<Flow | null>} An instance outlives the withdrawal of its flow. */
  const flow = getIfAny(`flows/${escaped(instance.flow)}`);
  return askWhenReady(flow.then((it) => rerunForm(instance, it?.versions ?? [], tasks, task)));
}

/** @param {Instance} instance @param {string[]} versions @param {Task[]} tasks @param {string} task @returns {Form} */
function rerunForm({ id, version: own }, versions, tasks, task) {
  const points = rerunPoints(tasks);
  return {
    title: 'Run it again',
    body: [
      h('p', {}, 'This makes a new instance, which carries out the actions from this task on again. The original stays as it is.'),
      choiceField('from', 'From the task', points, points.findLast(([pointer]) => `${task}/`.startsWith(`${pointer}/`))?.[0]),
      choiceField('version', 'On the version', [['', `${own}, as the original`], ...versions.filter((it) => it !== own).toReversed().map((it) => [it])]),
      jsonField('input', undefined, 'Left empty, the task gets the input that it last had.'),
      reasonField(),
    ],
    verb: 'Rerun',
    async use({ from, version, input, reason }) {
      const { page } = live;
      // In another version, the task may have another place in its list.
      const start = version ? { from: points.find(([pointer]) => pointer === from)?.[1], version } : { from };
      const made = await send('POST', `instances/${id}/rerun`, requestBody({ ...start, reason }, { input }));
      if (live.page === page) go(href(`instances/${made.id}`));
      else tell(['Started ', instanceLink(made.id), '.']);
    },
  };
}
