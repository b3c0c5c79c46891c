// The options of a flow as code that the engine carries out.

import assert from 'node:assert/strict';
import { after, describe, test } from 'node:test';

import { Client, type Flow } from 'penstock';
import { TestServer, testFlow } from 'penstock/testing';
import { z } from 'zod';

import { Gate, until } from './support.js';

const server = await TestServer.start();
after(() => server.stop());
const { client } = server;
const runnerOf = (pool: string) => server.runner({ pool, log: () => undefined });
const nap = (flow: Flow) => flow.sleep('nap', '1h');

void test('a misspelt option is refused by its name', async () => {
  // The other names make it fit each of the types.
  const texts = { pool: 'a', flow: 'a', from: '1h', type: 'a', key: 'a', name: 'a' };
  const wrong = { udno: 1, ...texts, input: z.any(), attempts: 1, timeout: 1, drainTimeout: 1 };
  const refusal = /has no option `udno`; it takes `/;
  const runner = runnerOf('misspelt');
  const nested = ['singleton', 'debounce', 'schedule', 'limit'].map((option) => ({ [option]: wrong }));
  for (const options of [wrong, ...nested]) assert.throws(() => runner.flow('test/a', options, nap), refusal);
  const shapeless: object = { singleton: '${ .a }' };
  assert.throws(() => runner.flow('test/a', shapeless, nap), /`singleton` takes an object with `key`/);
  assert.throws(() => runner.function('a', wrong, () => 1), refusal);
  assert.throws(() => server.runner(wrong), refusal);
  assert.throws(() => new Client(wrong), refusal);
  assert.throws(() => testFlow(nap, null, wrong), refusal);
  await assert.rejects(runner.stop(wrong), refusal);
  await assert.rejects(client.start('test/a', {}, wrong), refusal);
  await assert.rejects(client.run('test/a', {}, wrong), refusal);
  await assert.rejects(client.startBatch([wrong]), refusal);
  await assert.rejects(client.trigger('test/a', wrong), refusal);
  await assert.rejects(client.backfill('test/a', wrong), refusal);
  const ofSteps = [wrong, { retry: wrong }, { limit: wrong }, { undo: () => 1, undoRetry: wrong }];
  const calls = [
    ...ofSteps.map((options) => (flow: Flow) => flow.step('a', () => 1, options)),
    (flow: Flow) => flow.listen('a', 'b', wrong),
    (flow: Flow) => flow.child('a', 'test/b', {}, wrong),
    (flow: Flow) => flow.emit('a', wrong),
  ];
  for (const call of calls) assert.match((await testFlow(call, null)).error?.message ?? '', refusal);
});

void test('a unit test has the options with which a runner was given the function', async () => {
  const trip = async (flow: Flow, nights: number) => {
    await flow.step(`book ${nights}`, () => null, { undo: () => null });
    throw new Error('full');
  };
  const input = z.number().transform((it) => it + 1);
  const runner = runnerOf('offered').flow('test/trip', { onFault: 'undo', input }, trip);
  assert.deepEqual((await testFlow(trip, 1)).steps, ['book 2', 'undo:book 2']);
  runner.flow('test/trip', { version: '2.0.0', input }, trip);
  assert.throws(() => testFlow(trip, 1), /different values of `onFault`/);
  assert.deepEqual((await testFlow(trip, 1, { onFault: 'keep' })).steps, ['book 2']);
});

void describe('options of a flow', { concurrency: 5 }, () => {
  void test('a singleton skips a start for a key that has an instance', async () => {
    await runnerOf('one').flow('test/one', { singleton: { key: '${ .customer }', onConflict: 'skip' } }, nap).start();
    const start = async (customer: string) => (await client.start('test/one', { customer })).id;
    const first = await start('a');
    assert.deepEqual([(await start('a')) === first, (await start('b')) === first], [true, false]);
  });

  void test('a debounced burst runs once with the last input', async () => {
    const debounce = { key: '${ .customer }', for: 2000, atMost: '1m' };
    await runnerOf('burst').flow('test/burst', { debounce }, (_, input: { n: number }) => input.n).start();
    const first = await client.start('test/burst', { customer: 'a', n: 1 });
    const last = await client.start('test/burst', { customer: 'a', n: 2 });
    assert.deepEqual([first.id, await first.result()], [last.id, 2]);
  });

  void test("each key of a step's limit has its own permits", async () => {
    await client.request('PATCH', '/v1/limits/vendor', { body: { concurrency: 1 } });
    const gate = new Gate();
    const run = (flow: Flow, key: string) => flow.step('call', gate.pass, { limit: { name: 'vendor', key } });
    await runnerOf('keyed').flow('test/keyed', {}, run).start();
    const outputs = Promise.all(['a', 'b'].map((key) => client.run('test/keyed', key)));
    await until(() => gate.entered === 2);
    gate.open();
    assert.deepEqual(await outputs, ['passed', 'passed']);
  });

  void test('a flow waits for its limit, and has its weight', async () => {
    await client.request('PATCH', '/v1/limits/whole', { body: { concurrency: 1 } });
    const options = { limit: { name: 'whole', key: '${ .tenant }' }, fairnessKey: 'a', fairnessWeight: '${ .weight }' };
    await runnerOf('whole').flow('test/whole', options, nap).start();
    for (const [tenant, kind] of [['a', 'timer'], ['b', 'timer'], ['a', 'limit']]) {
      const instance = await client.start('test/whole', { tenant, weight: 3 });
      await until(async () => (await instance.get()).waiting_for.some((wait) => wait.kind === kind));
    }
    await assert.rejects(client.start('test/whole', { tenant: 'a', weight: -1 }), /fairnessWeight/);
  });

  void test('a scheduled run knows its time', async () => {
    const times: (Date | null)[] = [];
    const tick = (flow: Flow) => times.push(flow.scheduledAt);
    const runner = runnerOf('tick').flow('test/tick', { schedule: { cron: '* * * * * *' } }, tick);
    await runner.start();
    const scheduledAt = await until(() => times[0]);
    assert.ok(scheduledAt.getMilliseconds() === 0 && Math.abs(Date.now() - scheduledAt.getTime()) < 60_000);
    const read = (flow: Flow) => flow.scheduledAt?.getTime();
    assert.equal((await testFlow(read, null, { scheduledAt })).output, scheduledAt.getTime());
    assert.equal((await testFlow(read, null)).output, null);
  });
});
