// @ts-check
// The form that starts a flow.

import { h } from '../dom.js';
import { live } from '../live.js';
import { go, href } from '../place.js';
import { start } from '../starts.js';
import { instanceLink } from './basics.js';
import { field, tell } from './dialog.js';
import { priorityField, reasonField, requestBody } from './fields.js';
import { inputFields } from './input-fields.js';
/** @import { Form } from './dialog.js' */
/** @import { Definition } from '../wire.js' */

/** Starts an instance, and goes to it. @param {string} path @param {(key: string) => string} body @param {string} reason */
export async function startAndShow(path, body, reason) {
  const { page } = live;
  const { instance, isNew } = await start(path, body, reason);
  if (live.page !== page) return tell(['Started ', instanceLink(instance.id), '.']);
  tell(isNew ? null : 'No new instance was made: this one stands for the start.');
  go(href(`instances/${instance.id}`));
}

/** @param {Definition} definition @returns {Form} */
export function startForm({ flow, version, input_schema }) {
  const input = inputFields(input_schema);
  return {
    title: `Start ${flow} ${version}`,
    body: [
      input.body,
      field('Start key', h('input', { name: 'key', autocomplete: 'off' }), 'The same key and input give the same instance. Left empty, one is made up.'),
      priorityField('As the flow says'),
      reasonField(),
    ],
    verb: 'Start',
    use(fields) {
      const { key, priority, reason } = fields;
      const body = (/** @type {string} */ madeUp) => requestBody({ flow: `${flow}@${version}`, key: key.trim() || madeUp, priority }, { input: input.read(fields) });
      return startAndShow('instances', body, reason);
    },
  };
}
