// Keeps what a schema fills into a flow's input the same in every replay.
//
// The schema runs again in each replay, and a default such as a new id or the time would differ. So the values that the
// input itself lacks are saved once, and put in place of those that the schema makes later.

import { isDeepStrictEqual } from 'node:util';

import { Failure } from '../failure.js';
import { decode, encodeExactly } from '../json.js';
import { type StandardSchema, validate } from '../runner/schema.js';

/** The name of the step that saves them. */
export const DEFAULTS = 'input:defaults';

export interface Filled {
  path: string[];
  value: unknown;
  /** Whether the value is the milliseconds of a Date. */
  isDate?: true;
}

type Holder = Record<string, unknown>;

/** Gives what the schema makes of the input. `save` gives what it was given in the first run. */
export async function validateSteadily(
  schema: StandardSchema,
  input: unknown,
  save: (filled: Filled[]) => Promise<Filled[] | null>,
): Promise<unknown> {
  let valid = await validate(schema, input);
  const filled = [...findFilled(valid, input, [], [])];
  const others = filled.filter(({ value }) => !isJson(value));
  const again = others.length === 0 ? valid : await validate(schema, input);
  for (const { path, value } of others) {
    if (isDeepStrictEqual(value, valueAt(again, path))) continue;
    const detail = `input.${path.join('.')} gets a default that varies and cannot be saved; make that value in a step`;
    throw new Failure(detail, { type: 'validation', title: 'Invalid input' });
  }
  if (others.length === filled.length) return valid;
  for (const { path, value, isDate } of (await save(filled.filter((it) => isJson(it.value)))) ?? []) {
    // A rerun may have another input, whose own values count.
    if (valueAt(input, path) === undefined) valid = withValue(valid, path, isDate ? new Date(value as number) : value);
  }
  return valid;
}

function* findFilled(value: unknown, given: unknown, path: string[], parents: unknown[]): Generator<Filled, undefined, undefined> {
  if (value === undefined || typeof value === 'function' || parents.includes(value)) return;
  if (given === undefined && path.length > 0) {
    if (value instanceof Date) return yield { path, value: value.getTime(), isDate: true };
    const isPlain = Array.isArray(value) || (isHolder(value) && Object.getPrototypeOf(value) === Object.prototype);
    if (!isPlain || isJson(value)) return yield { path, value };
  } else if (!isHolder(given)) return;
  if (!isHolder(value)) return;
  for (const [key, member] of Object.entries(value)) {
    yield* findFilled(member, valueAt(given, [key]), [...path, key], [...parents, value]);
  }
}

/** Whether the journal would give the value back as it is. */
function isJson(value: unknown): boolean {
  try {
    return isDeepStrictEqual(decode(encodeExactly(value, 'the default')), value);
  } catch {
    return false;
  }
}

function isHolder(value: unknown): value is Holder {
  return typeof value === 'object' && value !== null;
}

function valueAt(root: unknown, path: string[]): unknown {
  return path.reduce((it, key) => (isHolder(it) && Object.hasOwn(it, key) ? it[key] : undefined), root);
}

function withValue(holder: unknown, [key, ...rest]: string[], value: unknown): unknown {
  if (key === undefined) return isDeepStrictEqual(holder, value) ? holder : value;
  if (!isHolder(holder)) return holder;
  const old = valueAt(holder, [key]);
  const member = withValue(old, rest, value);
  if (member === old) return holder;
  const target = Object.isFrozen(holder) ? Object.assign(Array.isArray(holder) ? [] : {}, holder) : holder;
  return Object.defineProperty(target, key, { value: member, enumerable: true, writable: true, configurable: true });
}
