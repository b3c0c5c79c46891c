// The TypeScript SDK's runner for the scenario suite. Run `npm run build` in sdk/typescript first.
//
// The environment has URLS, POOL, SLOTS, LOG and PENSTOCK_TOKEN, and perhaps FUNCTIONS and DRAIN, in seconds.

import { appendFileSync, existsSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';

import { Failure, Runner } from 'penstock';

/** @import { RunnerFunction, Task } from 'penstock' */

const { URLS = '', POOL = '', SLOTS, FUNCTIONS, DRAIN, LOG = '' } = process.env;
const { pid } = process;

/** @param {object} entry */
function record(entry) {
  // JSON.stringify refuses a bigint, so its digits are written as marked text, which is then unquoted.
  const line = JSON.stringify(entry, (_, /** @type {unknown} */ it) => (typeof it === 'bigint' ? `bigint:${it}` : it));
  appendFileSync(LOG, `${line.replace(/"bigint:(-?\d+)"/g, '$1')}\n`);
}

/** @type {Record<string, RunnerFunction<never>>} */
const functions = {
  echo: (input) => input,

  /** @param {{ until: string, progress?: unknown }} input @param {Task} task */
  async hold({ until, progress }, task) {
    if (progress !== undefined && progress !== null) task.progress(progress);
    try {
      while (!existsSync(until)) await sleep(20, undefined, { signal: task.signal });
    } catch (error) {
      record({ event: 'cancelled', token: task.token });
      throw error;
    }
    return { pid };
  },

  /** @param {{ seconds: number }} input */
  block({ seconds }) {
    const end = performance.now() + seconds * 1000;
    while (performance.now() < end);
    return { pid };
  },

  /** @param {{ detail: string, status?: number, type?: string, retry_after?: number, times?: number }} input */
  fail({ detail, status, type, retry_after, times }, task) {
    if (task.attempt > (times ?? Infinity)) return task.attempt;
    throw new Failure(detail, { status, type, retryAfter: retry_after && retry_after * 1000 });
  },

  throw() {
    throw new Error('boom');
  },

  crash: () => process.kill(pid, 'SIGKILL'),
  defer: (_, task) => task.defer(),
  big: (/** @type {{ bytes: number }} */ { bytes }) => 'x'.repeat(bytes),
  unencodable: () => ({ value: NaN }),
};

const runner = new Runner({
  url: URLS.split(','),
  pool: POOL,
  slots: Number(SLOTS),
  drainTimeout: DRAIN ? Number(DRAIN) * 1000 : undefined,
});
for (const [name, run] of Object.entries(functions)) {
  if (FUNCTIONS && !FUNCTIONS.split(',').includes(name)) continue;
  runner.function(name, (/** @type {never} */ input, task) => {
    const { idempotencyKey: key, attempt, lastProgress: last_progress, token } = task;
    record({ event: 'start', function: name, input, key, attempt, last_progress, token, pid });
    return run(input, task);
  });
}
await runner.run();
