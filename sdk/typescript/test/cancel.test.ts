// What a cancel does to the parallel branches of a flow as code.

import assert from 'node:assert/strict';
import { test } from 'node:test';

import type { Flow } from 'penstock';
import { testFlow } from 'penstock/testing';

/** Runs up to `free` jobs at once, and starts a queued one whenever another has ended, as `p-limit` does. */
function limiter(free: number) {
  const queue: (() => void)[] = [];
  return async (job: () => Promise<void>) => {
    if (free-- <= 0) await new Promise<void>((resolve) => queue.push(resolve));
    try {
      await job();
    } finally {
      free++;
      queue.shift()?.();
    }
  };
}

for (const replay of [false, true]) {
  test(`the queued items of a limited batch do not start after a cancel (replay: ${replay})`, async () => {
    const run = (flow: Flow) => {
      const limit = limiter(2);
      const charge = async (n: number) => {
        await flow.step(`charge ${n}`, () => null);
        await flow.sleep(`rest ${n}`, '2h');
      };
      return Promise.all([0, 1, 2, 3, 4, 5].map((n) => limit(() => charge(n))));
    };
    const { status, steps } = await testFlow(run, null, { replay, cancelAfter: '1h' });
    assert.deepEqual([status, steps], ['cancelled', ['charge 0', 'charge 1']]);
  });

  test(`every branch of a \`Promise.allSettled\` cleans up after a cancel (replay: ${replay})`, async () => {
    const hold = async (flow: Flow, room: number) => {
      try {
        await flow.listen(`leave ${room}`, 'left');
      } finally {
        await flow.sleep(`air ${room}`, `${room}h`);
        await flow.step(`release ${room}`, () => null);
      }
    };
    const run = async (flow: Flow) => {
      const results = await Promise.allSettled([1, 2, 3].map((room) => hold(flow, room)));
      for (const result of results) if (result.status === 'rejected') throw result.reason;
    };
    const { status, steps } = await testFlow(run, null, { replay, cancelAfter: '1h' });
    assert.deepEqual([status, steps], ['cancelled', ['release 1', 'release 2', 'release 3']]);
  });
}
