// The options of a flow as code that the engine carries out.

import assert from 'node:assert/strict';
import { after, describe, test } from 'node:test';

import type { Flow } from 'penstock';
import { TestServer, testFlow } from 'penstock/testing';

import { Gate, until } from './support.js';

const server = await TestServer.start();
after(() => server.stop());
const { client } = server;
const runnerOf = (pool: string) => server.runner({ pool, log: () => undefined });
const nap = (flow: Flow) => flow.sleep('nap', '1h');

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
