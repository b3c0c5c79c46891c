// @ts-check
// The form that starts a flow.

import { h } from '../dom.js';
import { live } from '../live.js';
import { go, href } from '../place.js';
import { start } from '../starts.js';
import { instanceLink } from './basics.js';
import { field, tell } from './dialog.js';
import { jsonField, priorityField, requestBody } from './fields.js';
/** @import { Form } from './dialog.js' */
/** @import { Definition, Schema } from '../wire.js' */

/** @type {Record<string, unknown>} */
const BLANKS = { string: '', integer: 0, number: 0, boolean: false, array: [], object: {} };

/** A value of the shape that a schema asks for, to be filled in. @param {Schema | null | undefined} schema @returns {unknown} */
function blank(schema) {
  const names = new Set([...(schema?.required ?? []), ...Object.keys(schema?.properties ?? {})]);
  const fields = [...names].map((name) => [name, blank(schema?.properties?.[name]) ?? null]);
  return schema?.default ?? schema?.enum?.[0] ?? (names.size ? Object.fromEntries(fields) : BLANKS[String(schema?.type)]);
}

/** Starts an instance, and goes to it. @param {string} path @param {(key: string) => string} body */
export async function startAndShow(path, body) {
  const { page } = live;
  const { instance, isNew } = await start(path, body);
  if (live.page !== page) return tell(['Started ', instanceLink(instance.id), '.']);
  tell(isNew ? null : 'No new instance was made: this one stands for the start.');
  go(href(`instances/${instance.id}`));
}

/** @param {Definition} definition @returns {Form} */
export const startForm = ({ flow, version, input_schema }) => ({
  title: `Start ${flow} ${version}`,
  body: [
    jsonField('input', blank(input_schema) ?? {}, 'Any JSON value.'),
    field('Key', h('input', { name: 'key', autocomplete: 'off' }), 'The same key and input give the same instance. Left empty, one is made up.'),
    priorityField('As the flow says'),
  ],
  verb: 'Start',
  use: ({ input, key, priority }) =>
    startAndShow('instances', (madeUp) => requestBody({ flow: `${flow}@${version}`, key: key.trim() || madeUp, priority }, { input })),
});
