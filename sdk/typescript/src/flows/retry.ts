// Whether a failed step is tried again, and after how long.

import { isFailure } from '../failure.js';
import { checkOptions } from '../options.js';
import { type Duration, toMilliseconds } from './duration.js';

export interface RetryPolicy {
  /** The most tries, the first included. It may be `Infinity`. */
  attempts: number;
  /** The pause after the first try. The default is a second. */
  delay?: Duration | undefined;
  /** How many times longer each pause is than the one before. The default is 2. */
  factor?: number | undefined;
  /** The longest pause, unless a Failure's `retryAfter` asks for more. The default is an hour, or a longer `delay`. */
  maxDelay?: Duration | undefined;
  /**
   * Gets what the step threw, or a timeout's Failure, and tells whether to try again. By default it always does.
   * A class of errors stands for a test of whether the error is an instance of it.
   */
  when?: ((thrown: unknown) => boolean) | ErrorClass | undefined;
}

type ErrorClass = abstract new (...args: never) => Error;

/** Gives the milliseconds until the next try, or undefined if there is none. */
export type Backoff = (failedTries: number, thrown: unknown) => number | undefined;

export function toBackoff(policy: number | RetryPolicy): Backoff {
  const given: RetryPolicy = typeof policy === 'number' ? { attempts: policy } : policy;
  checkOptions('a retry policy', given, { attempts: 1, delay: 1, factor: 1, maxDelay: 1, when: 1 });
  const { attempts, delay = 1000, factor = 2, maxDelay, when } = given;
  if (!(attempts >= 1)) throw new RangeError('`retry.attempts` must be at least 1');
  if (!(factor >= 1)) throw new RangeError('`retry.factor` must be at least 1');
  const first = toMilliseconds(delay, '`retry.delay`');
  const longest = toMilliseconds(maxDelay ?? Math.max(first, 3_600_000), '`retry.maxDelay`');

  return (failedTries, thrown) => {
    const isWanted: unknown = failedTries + 1 <= attempts && (when === undefined || (isErrorClass(when) ? thrown instanceof when : when(thrown)));
    // A promise is truthy, so every error would be retried.
    if (isWanted instanceof Promise) throw new TypeError('`retry.when` must not be async', { cause: thrown });
    if (!isWanted) return undefined;
    const asked = isFailure(thrown) ? (thrown.retryAfter ?? 0) : 0;
    return Math.max(first === 0 ? 0 : Math.min(first * factor ** (failedTries - 1), longest), asked);
  };
}

/** Called as a function, `TypeError` would give an error, which is truthy. Under Jest it may be another realm's. */
function isErrorClass(when: object): when is ErrorClass {
  const { prototype } = when as { prototype?: object };
  return prototype !== undefined && 'message' in prototype && 'name' in prototype;
}
