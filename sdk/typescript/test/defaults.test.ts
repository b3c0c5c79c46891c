import assert from 'node:assert/strict';
import { test } from 'node:test';

import type { Flow } from 'penstock';
import { testFlow } from 'penstock/testing';
import { z } from 'zod';

let count = 0;

test('what the schema fills in is the same in every replay', async () => {
  const line = z.object({ id: z.number().default(() => ++count) }).readonly();
  const input = z.object({ at: z.date().default(() => new Date(++count)), lines: z.array(line), big: z.bigint().default(1n) });
  const seen: unknown[] = [];
  const run = async (flow: Flow, order: unknown) => {
    seen.push(order);
    await flow.sleep('wait', '1h');
  };
  count = 0;
  const { status, steps } = await testFlow(run, { lines: [{}, { id: 70 }] }, { input, replay: true, runSteps: false });
  const order = { at: new Date(1), lines: [{ id: 2 }, { id: 70 }], big: 1n };
  assert.deepEqual([status, steps, seen[0], seen.at(-1)], ['completed', [], order, order]);
  assert.ok(seen.length > 1);
});

test('a default that varies and cannot be saved faults the instance, which names it', async () => {
  const input = z.object({ ids: z.set(z.number()).default(() => new Set([++count])) });
  const { error } = await testFlow(() => null, {}, { input });
  assert.match(error?.message ?? '', /input\.ids gets a default that varies/);
});
