// @ts-check
// The form that sends an instance the event that it awaits, filled in as far as its filter gives the values.

import { send } from '../api.js';
import { h } from '../dom.js';
import { isVerbatim } from '../json.js';
import { randomName } from '../starts.js';
import { tellDone } from './dialog.js';
import { checkedJson, jsonField, reasonField } from './fields.js';
/** @import { ExpectedEvent, Instance } from '../wire.js' */
/** @import { Form } from './dialog.js' */

/** @typedef {(string | number)[]} Path */

/** The steps of an expression such as `.data.items[0]["order-id"]`. Any other expression has none. @param {string} expression @returns {Path} */
function pathOf(expression) {
  const steps = [...expression.matchAll(/\.(\w+)|\.?\["([^"\\]*)"\]|\."([^"\\]*)"|\.?\[(\d{1,2})\]/gy)];
  return steps.map((step) => step[0]).join('') === expression ? steps.map((step) => step[1] ?? step[2] ?? step[3] ?? Number(step[4])) : [];
}

/** @param {unknown} value */
const entriesOf = (value) => (typeof value === 'object' && value && !isVerbatim(value) ? Object.entries(value) : []);

/** A copy with a value at a path. @param {unknown} within @param {Path} path @param {unknown} value @returns {unknown} */
function withValue(within, [step, ...rest], value) {
  if (step === undefined) return value;
  const fields = new Map(entriesOf(within));
  const changed = Object.fromEntries(fields.set(String(step), withValue(fields.get(String(step)), rest, value)));
  return typeof step === 'number' ? Object.assign([], changed) : changed;
}

/** The expressions and patterns in a filter, which are no values to send. @param {unknown} value @param {Path} path @returns {{ path: Path, test: string }[]} */
function testsIn(value, path) {
  if (typeof value !== 'string') return entriesOf(value).flatMap(([name, it]) => testsIn(it, [...path, Array.isArray(value) ? Number(name) : name]));
  const isPattern = path[0] !== 'data' && /[\\*[(|^]/.test(value);
  return value.trim().startsWith('${') || isPattern ? [{ path, test: value }] : [];
}

/** @param {Instance} instance @param {ExpectedEvent} expected @returns {Form} */
export function eventForm({ id }, { type, attributes = {}, correlations, read_from = {} }) {
  // The id stays while the form is open, so a repeat is dropped as a duplicate.
  const filter = { type: type ?? '', source: '/console', data: {}, ...attributes, id: randomName(), specversion: '1.0' };
  const tests = testsIn(filter, []);
  const keys = Object.entries(correlations).map(([name, value]) => ({ value, from: read_from[name] ?? name, path: pathOf(read_from[name] ?? '') }));
  const values = [...tests.map(({ path }) => ({ path, value: path[0] === 'data' ? null : '' })), ...keys.filter((it) => it.path.length)];
  const event = values.reduce((/** @type {unknown} */ so, { path, value }) => withValue(so, path, value), filter);
  const help = [
    'A CloudEvent.',
    tests.map(({ path, test }) => [' Fill in ', h('code', {}, path.join('.')), ' so that it matches ', h('code', {}, test), '.']),
    keys.filter((it) => !it.path.length).map(({ from, value }) => [' Change it so that ', h('code', {}, from), ' gives ', h('code', {}, JSON.stringify(value)), '.']),
  ];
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
