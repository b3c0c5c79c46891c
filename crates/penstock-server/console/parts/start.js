// @ts-check
// The form that starts a flow.

import { send } from '../api.js';
import { h } from '../dom.js';
import { capital, message } from '../format.js';
import { go, href } from '../place.js';
import { LEVELS } from './basics.js';
import { ask, field, tell } from './dialog.js';
/** @import { Definition, Schema } from '../wire.js' */

/** @type {Record<string, unknown>} */
const BLANKS = { string: '', integer: 0, number: 0, boolean: false, array: [], object: {} };

/** A value of the shape that a schema asks for, to be filled in. @param {Schema | null | undefined} schema @returns {unknown} */
function blank(schema) {
  const names = new Set([...(schema?.required ?? []), ...Object.keys(schema?.properties ?? {})]);
  const fields = [...names].map((name) => [name, blank(schema?.properties?.[name]) ?? null]);
  return schema?.default ?? schema?.enum?.[0] ?? (names.size ? Object.fromEntries(fields) : BLANKS[String(schema?.type)]);
}

/** @param {Definition} definition */
export function askToStart({ flow, version, input_schema }) {
  const example = JSON.stringify(blank(input_schema) ?? {}, null, 2);
  const levels = [h('option', { value: '' }, 'As the flow says'), LEVELS.map((it) => h('option', { value: it }, capital(it)))];
  ask({
    title: `Start ${flow} ${version}`,
    body: [
      field('Input', h('textarea', { name: 'input', rows: 9, spellcheck: 'false', value: example }), 'Any JSON value.'),
      field('Key', h('input', { name: 'key', autocomplete: 'off' }), 'Optional. The same key and input give the same instance.'),
      field('Priority', h('select', { name: 'priority' }, levels)),
    ],
    verb: 'Start',
    async use({ input, key, priority }) {
      const text = input.trim() || '{}';
      try {
        JSON.parse(text);
      } catch (error) {
        throw new Error(`the input is not JSON. ${message(error)}`);
      }
      const rest = JSON.stringify({ flow: `${flow}@${version}`, key: key.trim() || undefined, priority: priority || undefined });
      // The input goes as it was typed, so that no number is rounded.
      const { id } = await send('POST', 'instances', `{"input":${text},${rest.slice(1)}`);
      tell(null);
      go(href(`instances/${id}`));
    },
  });
}
