// How a function fails, and how anything that it throws becomes an error of the flow.

import { inspect, types } from 'node:util';

import { messageOf } from './errors.js';
import { type Duration, parseDuration } from './flows/duration.js';
import { encode } from './json.js';
import { checkOptions } from './options.js';

export interface FailureOptions {
  /** The default is that of the standard type, or 500. */
  status?: number | undefined;
  /** A URI, or the short name of a standard error such as `validation`. The default is `runtime`. */
  type?: string | undefined;
  title?: string | undefined;
  /** How long a retry should wait at least. */
  retryAfter?: Duration | undefined;
  cause?: unknown;
}

/** Fails an attempt with an error that the flow's `catch` can tell from others. */
export class Failure extends Error {
  override name = 'Failure';
  readonly status: number | undefined;
  readonly type: string | undefined;
  readonly title: string | undefined;
  /** In milliseconds. */
  readonly retryAfter: number | undefined;

  constructor(detail: string, options: FailureOptions = {}) {
    checkOptions('a Failure', options, { status: 1, type: 1, title: 1, retryAfter: 1, cause: 1 });
    // A reply's body is often given as it is, and would otherwise read `[object Object]`.
    super(typeof detail === 'object' ? text(detail) : detail, options);
    this.status = options.status;
    this.type = options.type;
    this.title = options.title;
    this.retryAfter = toPause(options.retryAfter);
  }
}

function toPause(retryAfter: unknown): number | undefined {
  if (retryAfter === undefined || retryAfter === null) return undefined;
  // A pause that was computed from a missing header or a past date must not replace the failure with another error.
  if (typeof retryAfter === 'number') return Number.isFinite(retryAfter) && retryAfter > 0 ? retryAfter : undefined;
  const ms = typeof retryAfter === 'string' ? parseDuration(retryAfter) : NaN;
  if (Number.isFinite(ms)) return ms;
  throw new TypeError(`\`retryAfter\` is ${inspect(retryAfter)}, and must be a number of milliseconds, or text such as 2s`);
}

/** An application may load two copies of this package, and a Failure of one is no instance of the other's class. */
const BRAND = Symbol.for('penstock.Failure');
Object.defineProperty(Failure.prototype, BRAND, { value: true });

export function isFailure(thrown: unknown): thrown is Failure {
  return isError(thrown) && BRAND in thrown;
}

/** The engine cuts texts further. This bound keeps a huge message from making the error too large to send. */
const MAX_TEXT = 32_768;
const MAX_CAUSES = 8;

/** The protocol's `error` for whatever was thrown. */
export function toWireError(thrown: unknown): object {
  if (!isError(thrown)) return describeValue(thrown);
  const error = { title: text(thrown.name), detail: text(thrown.message), traceback: text(traceback(thrown)) };
  if (!isFailure(thrown)) return error;
  const { type, status, title, retryAfter } = thrown;
  return { ...error, type, status, title: title && text(title), retry_after: retryAfter && retryAfter / 1000 };
}

/** An object that is thrown in place of an error often holds a request with its credentials, so it is not told whole. */
function describeValue(thrown: unknown): object {
  if (Object(thrown) !== thrown) return { title: 'Error', detail: text(thrown) };
  const { name, message, code } = thrown as Record<string, unknown>;
  const told = [code, message].filter((it) => typeof it === 'string' || typeof it === 'number').join(': ');
  const detail = told || `an object was thrown, with the keys [${Object.keys(thrown as object).join(', ')}]`;
  return { title: typeof name === 'string' ? text(name) : 'Error', detail: text(detail) };
}

/** The JSON of that error, with any further `members`. It never throws. */
export function errorJson(thrown: unknown, members?: object): string {
  try {
    return encode({ ...toWireError(thrown), ...members }, 'the failure');
  } catch (error) {
    const detail = `the function failed, and its error cannot be sent: ${messageOf(error)}`.toWellFormed();
    return JSON.stringify({ detail });
  }
}

/** Only stacks are told, since an error's other properties often hold a request with its credentials. */
function traceback(error: Error): string {
  const stacks = [];
  for (let next: unknown = error; isError(next) && stacks.length < MAX_CAUSES; next = next.cause) {
    stacks.push(next.stack ?? next.message);
  }
  return stacks.join('\nCaused by: ');
}

function text(value: unknown): string {
  return (typeof value === 'string' ? value : inspect(value)).slice(0, MAX_TEXT).toWellFormed();
}

/** An error from another realm, as under Jest, is no instance of this realm's Error. */
function isError(value: unknown): value is Error {
  return value instanceof Error || types.isNativeError(value);
}
