// Runs the agent example and the benchmark adapters.

import assert from 'node:assert/strict';
import { join } from 'node:path';
import { test } from 'node:test';

import { CancelledError } from 'penstock';
import { TestServer } from 'penstock/testing';

import { ROOT, attemptOf, startNode, temporaryDirectory, until, userEnv } from './support.js';

test('the agent asks for approval, and a cancel stops its thinking', async (t) => {
  await using server = await TestServer.start({ flows: [join(ROOT, 'examples/agent/agent.yaml')] });
  const runner = startNode(t, [join(ROOT, 'examples/agent/runner.mjs')], userEnv(server));

  for (const approved of [false, true]) {
    const agent = await server.client.start<{ answer: string }>('examples/agent', { goal: 'tides', seconds: 0.1 });
    await until(async () => (await agent.get()).waiting_for.some((wait) => wait.kind === 'event'));
    assert.doesNotMatch(runner.output, /sending/);
    await agent.send({ type: 'com.example.agent.decided', data: { approved } });
    assert.equal((await agent.result()).answer, approved ? 'The report was sent.' : 'The report was not approved.');
  }
  await until(() => runner.output.includes('sending "Report: three notes on tides"'));

  const slow = await server.client.start('examples/agent', { goal: 'tides', seconds: 600 });
  await until(async () => (await attemptOf(slow))?.progress);
  await slow.cancel();
  await assert.rejects(slow.result(), CancelledError);
  await until(() => runner.output.includes('stopped thinking'));
});

for (const program of ['peer-adapter.js', 'peer-adapter-code.js']) {
  test(`the benchmark's ${program} runs every step on its runner`, async (t) => {
    const { PATH, PENSTOCK_BIN } = process.env;
    const env = { PATH, PENSTOCK_BIN, PEER_DATA: temporaryDirectory(t), PEER_SLOTS: '4' };
    const adapter = startNode(t, [join(ROOT, 'sdk/typescript/bench', program)], env);
    const ask = async (id: number, op: string, flow?: object) => {
      adapter.child.stdin.write(`${JSON.stringify({ id, op, flow })}\n`);
      return JSON.parse(await until(() => new RegExp(`^{"id":${id}.*\n`, 'm').exec(adapter.output)?.[0])) as unknown;
    };
    const flow = { key: 'a', state: { count: 0 }, steps: 3, step_ms: 0, sleep_ms: 0, wait: false, priority: 'high' };
    try {
      assert.deepEqual(await ask(1, 'run', flow), { id: 1, value: { count: 3 } });
      await ask(2, 'start', { ...flow, key: 'b', wait: true, priority: null });
      assert.deepEqual(await ask(3, 'wake', { key: 'b' }), { id: 3, value: { count: 10 } });
      assert.deepEqual(await ask(4, 'stats'), { id: 4, value: { steps: 6, peak: 1, parked: 0 } });
    } finally {
      adapter.child.stdin.end();
      assert.equal(await adapter.exited, 0, adapter.output);
    }
  });
}

test('a branch that fails before it is awaited ends no process, and a rejection outside a flow does', async (t) => {
  await using server = await TestServer.start();
  const program = `
    import { Runner } from 'penstock';
    const runner = new Runner({ pool: 'branches' });
    runner.flow('test/branches', {}, async (flow, { looks }) => {
      const billing = (async () => await flow.step('charge', () => { throw new Error('declined'); }))();
      await flow.sleep('pack', 300);
      return looks ? billing.catch((error) => error.step) : 'packed';
    });
    runner.flow('test/last-moment', {}, async (flow) => {
      await flow.step('check', () => null);
      void Promise.reject(new Error('not in order'));
    });
    process.stdin.once('data', () => Promise.reject(new Error('not of a flow')));
    await runner.run();`;
  const args = ['--input-type=module', '--eval', program];
  const runner = startNode(t, args, userEnv(server), join(ROOT, 'sdk/typescript'));
  await until(async () => (await server.client.runners()).length > 0);

  const start = (looks: boolean) => server.client.start('test/branches', { looks });
  const [heard, unheard] = [await start(true), await start(false)];

  assert.equal(await heard.result(), 'charge#1');
  await assert.rejects(unheard.result(), /declined/);
  await assert.rejects((await server.client.start('test/last-moment', {})).result(), /not in order/);
  runner.child.stdin.write('\n');
  assert.equal(await runner.exited, 1);
  assert.match(runner.output, /not of a flow/);
});
