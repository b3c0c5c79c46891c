// @ts-check
// The fields for a flow's input. An object's schema gives a field for each property, and any other input is typed as JSON.

import { h } from '../dom.js';
import { field } from './dialog.js';
import { checkedJson, jsonField } from './fields.js';
/** @import { Child } from '../dom.js' */
/** @import { Schema } from '../wire.js' */

/** @typedef {{ name: string, fieldName: string, schema: Schema, isRequired: boolean }} Property */

/** @type {Record<string, unknown>} */
const BLANKS = { string: '', integer: 0, number: 0, boolean: false, array: [], object: {} };
const JSON_NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$/;

/** @param {Schema | null | undefined} schema @returns {Property[]} */
function propertiesOf(schema) {
  const [required, described] = [schema?.required ?? [], new Map(Object.entries(schema?.properties ?? {}))];
  // A schema may be `true` or `false`, which spreads to one with no keywords.
  return [...new Set([...required, ...described.keys()])].map((name) =>
    ({ name, fieldName: `input.${name}`, schema: { ...described.get(name) }, isRequired: required.includes(name) }));
}

/** A value of the shape that a schema asks for, to be filled in. @param {Schema | null | undefined} schema @returns {unknown} */
function blank(schema) {
  const members = propertiesOf(schema).map((it) => [it.name, blank(it.schema) ?? null]);
  return schema?.default ?? schema?.enum?.[0] ?? (members.length ? Object.fromEntries(members) : BLANKS[String(schema?.type)]);
}

/** @param {Schema} schema @returns {'choice' | 'text' | 'number' | 'json'} */
function kindOf({ type, enum: values }) {
  if (values || type === 'boolean') return 'choice';
  return type === 'string' ? 'text' : type === 'number' || type === 'integer' ? 'number' : 'json';
}

/** @param {Property} property */
function control({ fieldName: name, schema, isRequired }) {
  const preset = JSON.stringify(schema.default) ?? '';
  const option = (/** @type {unknown} */ it) => h('option', { value: JSON.stringify(it) }, typeof it === 'string' ? it : JSON.stringify(it));
  switch (kindOf(schema)) {
    case 'choice': return h('select', { name, value: preset }, h('option', { value: '' }, isRequired ? 'Choose' : 'Left out'), (schema.enum ?? [true, false]).map(option));
    case 'text': return h('input', { name, autocomplete: 'off', value: typeof schema.default === 'string' ? schema.default : '' });
    // A field of the type `number` would round a long number, and give letters as empty text.
    case 'number': return h('input', { name, autocomplete: 'off', value: preset });
    case 'json': return h('textarea', { name, rows: 3, spellcheck: 'false', value: JSON.stringify(isRequired ? blank(schema) : schema.default, null, 2) ?? '' });
  }
}

/** @param {Property} property */
function propertyField(property) {
  const { name, schema, isRequired } = property;
  const form = { choice: '', text: '', number: schema.type === 'integer' ? 'A whole number.' : 'A number.', json: 'JSON.' }[kindOf(schema)];
  return field(schema.title ?? name, control(property), [!isRequired && 'Optional.', form, schema.description].filter(Boolean).join(' '));
}

/** The JSON of what was typed for a property, or nothing if it is left out. @param {Property} property @param {string} typed */
function member({ name, schema, isRequired }, typed) {
  const [kind, label] = [kindOf(schema), `field “${schema.title ?? name}”`];
  const text = kind === 'text' ? typed : typed.trim();
  if (!text && isRequired) throw new Error(`the ${label} must be filled in`);
  if (!text) return [];
  if (kind === 'number' && !JSON_NUMBER.test(text)) throw new Error(`the ${label} must be a number, as in 12 or 0.5`);
  if (schema.type === 'integer' && !Number.isInteger(Number(text))) throw new Error(`the ${label} must be a whole number`);
  return `${JSON.stringify(name)}:${kind === 'text' ? JSON.stringify(text) : checkedJson(label, text)}`;
}

/** `read` gives the input as JSON text, so that no number is rounded. @param {Schema | null} schema @returns {{ body: Child, read: (fields: Record<string, string>) => string }} */
export function inputFields(schema) {
  const properties = propertiesOf(schema);
  if (properties.length === 0) return { body: jsonField('input', blank(schema) ?? {}, 'Any JSON value.'), read: ({ input }) => input };
  return {
    body: h('fieldset.fields', {},
      h('legend', {}, 'Input'),
      properties.map(propertyField),
      h('details', {}, h('summary.link', {}, 'Give the whole input as JSON'), jsonField('input', undefined, 'If you fill this in, the fields above are not used.'))),
    read: (fields) => fields.input.trim() || `{${properties.flatMap((it) => member(it, fields[it.fieldName])).join(',')}}`,
  };
}
