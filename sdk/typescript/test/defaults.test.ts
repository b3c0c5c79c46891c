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

test('a value that varies and that JSON cannot carry is left as the schema makes it', async () => {
  const input = z.object({}).transform(() => ({ seen: new Set([++count]) }));
  const { output } = await testFlow((_: Flow, valid: unknown) => (valid as z.output<typeof input>).seen.size, {}, { input });
  assert.equal(output, 1);
});

test('a default that does not vary stays out of the journal', async () => {
  let key = 'hunter2';
  const input = z.object({ headers: z.unknown().default(() => ({ key, id: ++count })) });
  const seen: unknown[] = [];
  const run = async (flow: Flow, valid: unknown) => {
    seen.push((valid as z.output<typeof input>).headers);
    key = 'rotated';
    await flow.sleep('wait', '1h');
  };
  count = 0;
  await testFlow(run, {}, { input, replay: true });
  assert.deepEqual([seen[0], seen.at(-1)], [{ key: 'hunter2', id: 1 }, { key: 'rotated', id: 1 }]);
});

test('an instance that has made calls without saving defaults goes on without that', async () => {
  let isDeployed = false;
  const input = z.object({}).transform(() => (isDeployed ? { id: ++count } : {}));
  const ids: unknown[] = [];
  const run = async (flow: Flow, valid: unknown) => {
    ids.push((valid as { id?: number }).id);
    isDeployed = true;
    await flow.sleep('first', '1h');
    await flow.sleep('second', '1h');
  };
  count = 0;
  await testFlow(run, {}, { input, replay: true });
  assert.deepEqual(ids.slice(0, 3), [undefined, 1, 2]);
});
