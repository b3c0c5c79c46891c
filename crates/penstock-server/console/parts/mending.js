// @ts-check
// The forms that mend one instance: other input, a skip, another context, a rerun, and the event that it awaits.

import { send } from '../api.js';
import { h } from '../dom.js';
import { taskName } from '../format.js';
import { live } from '../live.js';
import { go, href } from '../place.js';
import { randomName } from '../starts.js';
import { instanceLink } from './basics.js';
import { tell, tellDone } from './dialog.js';
import { checkedJson, choiceField, jsonField, reasonField, requestBody } from './fields.js';
/** @import { ExpectedEvent, Instance, State, Task } from '../wire.js' */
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

/** @param {Instance} instance @param {Task[]} tasks @param {string} [task] The pointer of the task to offer, or of one in it. @returns {Form} */
export function rerunForm({ id }, tasks, task = '') {
  const points = rerunPoints(tasks);
  return {
    title: 'Run it again',
    body: [
      h('p', {}, 'This makes a new instance, which carries out the actions from this task on again. The original stays as it is.'),
      choiceField('from', 'From the task', points, points.findLast(([pointer]) => `${task}/`.startsWith(`${pointer}/`))?.[0]),
      jsonField('input', undefined, 'Left empty, the task gets the input that it last had.'),
      reasonField(),
    ],
    verb: 'Rerun',
    async use({ from, input, reason }) {
      const { page } = live;
      const made = await send('POST', `instances/${id}/rerun`, requestBody({ from, reason }, { input }));
      if (live.page === page) go(href(`instances/${made.id}`));
      else tell(['Started ', instanceLink(made.id), '.']);
    },
  };
}

/** The names in an expression such as `.data.order.id` or `.data["order-id"]`. Any other expression has none. @param {string} expression */
function pathOf(expression) {
  const steps = [...expression.matchAll(/\.(\w+)|\.?\["([^"\\]*)"\]|\."([^"\\]*)"/gy)];
  return steps.map((step) => step[0]).join('') === expression ? steps.map((step) => step[1] ?? step[2] ?? step[3]) : [];
}

/** A copy with a value at a path. @param {unknown} within @param {string[]} path @param {unknown} value @returns {unknown} */
function withValue(within, [name, ...rest], value) {
  if (name === undefined) return value;
  const fields = new Map(Object.entries(typeof within === 'object' ? (within ?? {}) : {}));
  return Object.fromEntries(fields.set(name, withValue(fields.get(name), rest, value)));
}

/** @param {Instance} instance @param {ExpectedEvent} expected @returns {Form} */
export function eventForm({ id }, { type, attributes = {}, correlations, read_from = {} }) {
  const keys = Object.entries(correlations).map(([name, value]) => ({ value, from: read_from[name] ?? name, path: pathOf(read_from[name] ?? '') }));
  // The id stays while the form is open, so a repeat is dropped as a duplicate.
  const plain = { type: type ?? '', source: '/console', data: {}, ...attributes, id: randomName(), specversion: '1.0' };
  const event = keys.reduce((/** @type {unknown} */ so, { path, value }) => (path.length ? withValue(so, path, value) : so), plain);
  const left = keys.filter((it) => !it.path.length).map(({ from, value }) => [' Change it so that ', h('code', {}, from), ' gives ', h('code', {}, JSON.stringify(value)), '.']);
  const help = ['A CloudEvent.', left];
  return {
    title: 'Send an event to this instance',
    body: [jsonField('event', event, help), reasonField()],
    verb: 'Send',
    async use(fields) {
      await send('POST', `instances/${id}/events`, checkedJson('event', fields.event), fields.reason);
      await tellDone('The event is in its inbox. The instance takes it if it matches.');
    },
  };
}
