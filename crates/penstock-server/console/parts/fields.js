// @ts-check
// Fields that take JSON or a map of tasks, and the request bodies that are made of them.

import { h } from '../dom.js';
import { capital } from '../format.js';
import { LEVELS } from './basics.js';
import { field } from './dialog.js';
/** @import { Child } from '../dom.js' */

/** @param {string} name @param {unknown} value Undefined leaves it empty. @param {Child} help */
export const jsonField = (name, value, help) =>
  field(capital(name), h('textarea', { name, rows: 9, spellcheck: 'false', value: JSON.stringify(value, null, 2) ?? '' }), help);

/** @param {string} name @param {string} label @param {string[][]} options Values and texts. @param {string} [value] */
export const choiceField = (name, label, options, value = options[0]?.[0]) =>
  field(label, h('select', { name, value }, options.map(([it, text]) => h('option', { value: it }, text ?? it))));

/** @param {string} [unchosen] The text of a first choice that names no priority. @param {string} [value] */
export const priorityField = (unchosen, value) =>
  choiceField('priority', 'Priority', [...(unchosen ? [['', unchosen]] : []), ...LEVELS.map((it) => [it, capital(it)])], value);

/** The server takes 1,000 bytes, and a character that the browser counts has at most three. */
const LONGEST_REASON = 333;

export const reasonField = () =>
  field('Reason', h('input', { name: 'reason', autocomplete: 'off', maxlength: LONGEST_REASON }), 'Optional. It goes into the audit log, with your name.');

export const mapField = () => field('Renamed tasks', h('input', { name: 'map', autocomplete: 'off' }), 'Optional. As in approve=review, pay=charge.');

/** @param {string} text What was typed in a `mapField`. */
export function taskMap(text) {
  const pairs = text.split(',').filter((it) => it.trim()).map((it) => it.split('=').map((name) => name.trim()));
  if (pairs.some((it) => it.length !== 2 || it.includes(''))) throw new Error('write each renamed task as OLD=NEW, with commas between them');
  return Object.fromEntries(pairs);
}

/** Gives the text back if it is JSON. Of the parser's complaint, only the place is of use to a reader. @param {string} name @param {string} text */
export function checkedJson(name, text) {
  try {
    JSON.parse(text);
    return text;
  } catch (error) {
    const [, line, column] = /line (\d+) column (\d+)/.exec(String(error)) ?? [];
    const place = line ? ` at line ${line}, column ${column}` : '';
    throw new Error(`the ${name} is not JSON${place}. Put names and text in double quotes, and check the commas and brackets`);
  }
}

/**
 * A request's body. Fields that are empty are left out.
 * @param {Record<string, unknown>} values
 * @param {Record<string, string>} typed JSON, which goes as it was typed, so that no number is rounded.
 */
export function requestBody(values, typed = {}) {
  const members = [
    ...Object.entries(values).flatMap(([name, value]) => (value === undefined || value === '' ? [] : `"${name}":${JSON.stringify(value)}`)),
    ...Object.entries(typed).flatMap(([name, text]) => (text.trim() ? `"${name}":${checkedJson(name, text)}` : [])),
  ];
  return `{${members.join(',')}}`;
}
