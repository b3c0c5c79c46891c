// Keeps what a schema fills into a flow's input the same in every replay.
//
// The schema runs again in each replay, and a default such as a new id or the time would differ. So the values that the
// input lacks and that vary are saved once, and put in place of those that the schema makes later. A default that does
// not vary may be a secret from the environment, and is never saved.

import { isDeepStrictEqual } from 'node:util';

import { decode, encodeExactly } from '../json.js';
import { type StandardSchema, validate } from '../runner/schema.js';

/** The name of the step that saves them. */
export const DEFAULTS = 'input:defaults';

const YEAR_SECONDS = 366 * 86_400;

export interface Filled {
  path: string[];
  value: unknown;
  /** Whether the value is the milliseconds of a Date. */
  isDate?: true;
}

export interface DefaultsStep {
  /** `missed` means that the instance has made calls without the step, whose outcome would now be out of order. */
  readonly defaultsState: 'new' | 'saved' | 'missed';
  /** Gives what it was given in the first run. */
  saveDefaults(filled: Filled[]): Promise<Filled[] | null>;
}

type Holder = Record<string, unknown>;

/** Gives what the schema makes of the input, with the saved defaults in it. */
export async function validateSteadily(schema: StandardSchema, input: unknown, step: DefaultsStep): Promise<unknown> {
  const state = step.defaultsState;
  let valid = await validate(schema, input);
  if (state === 'missed' || findFilled(valid, undefined, input).next().done === true) return valid;
  const again = await validate(schema, input);
  const filled = [...findFilled(valid, again, input)];
  const varies = (path: string[]) => !isDeepStrictEqual(valueAt(valid, path), valueAt(again, path));
  const values = filled.filter((it) => (isTime(it) || varies(it.path)) && isJson(it.value));
  if (values.length === 0 && state === 'new') return valid;
  for (const { path, value, isDate } of (await step.saveDefaults(values)) ?? []) {
    if (valueAt(input, path) === undefined) valid = withValue(valid, path, isDate ? new Date(value as number) : value);
  }
  return valid;
}

/** The innermost values that the input lacks. An object that a second validation gives again is a constant. */
function* findFilled(
  value: unknown,
  again: unknown,
  given: unknown,
  path: string[] = [],
  parents: unknown[] = [],
): Generator<Filled, undefined, undefined> {
  if (value === undefined || parents.includes(value) || (isHolder(value) && value === again)) return;
  if (given === undefined && path.length > 0) {
    if (value instanceof Date) return yield { path, value: value.getTime(), isDate: true };
    const isPlain = Array.isArray(value) || (isHolder(value) && Object.getPrototypeOf(value) === Object.prototype);
    if (!isPlain || !isHolder(again) || !isDeepStrictEqual(Object.keys(value), Object.keys(again))) {
      return yield { path, value };
    }
  } else if (!isHolder(given)) return;
  if (!isHolder(value)) return;
  for (const [key, member] of Object.entries(value)) {
    yield* findFilled(member, valueAt(again, [key]), valueAt(given, [key]), [...path, key], [...parents, value]);
  }
}

/** A reading of the clock may be the same in two validations, and still differ in a replay. */
function isTime({ value, isDate }: Filled): boolean {
  if (typeof value === 'string') return /^\d{4}-\d\d-\d\d([T ][\d:.+Z-]+)?$/.test(value);
  if (typeof value !== 'number') return false;
  return isDate ?? [value, value / 1000].some((seconds) => Math.abs(seconds - Date.now() / 1000) < YEAR_SECONDS);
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
