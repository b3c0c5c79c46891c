// What an operator's retry runs again in a flow as code, besides the failed call.

import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';

import type { Flow } from 'penstock';
import { type StubTools, TestServer, testFlow } from 'penstock/testing';

import { faultOf, until } from './support.js';

const server = await TestServer.start();
after(() => server.stop());

/** A step's function that fails the first time. */
function failingOnce<Tools>(then: (tools: Tools) => unknown) {
  let tries = 0;
  return (tools: Tools) => (tries++ === 0 ? assert.fail('down') : then(tools));
}

const RIVALS: Record<string, (flow: Flow) => Promise<unknown>> = {
  sleep: (flow) => flow.sleep('rival', '1h'),
  step: (flow) => flow.step('rival', () => null),
  listen: (flow) => flow.listen('rival', 'go'),
  child: (flow) => flow.child('rival', 'test/rival'),
};

for (const replay of [false, true]) {
  for (const [kind, rival] of Object.entries(RIVALS)) {
    test(`either side can win a retried race with a ${kind} (replay: ${replay})`, async () => {
      for (const [takes, winner] of [['1m', 'own'], ['2h', null]] as const) {
        const anHour = ({ wait }: StubTools) => wait('1h');
        const run = async (flow: Flow) => {
          const output = await flow.race([flow.step('own', () => 'own'), rival(flow)]);
          await flow.sleep('after', '1d');
          return output;
        };
        const { status, output } = await testFlow(run, null, {
          replay,
          retries: 1,
          steps: { own: failingOnce(({ wait }: StubTools) => wait(takes).then(() => 'own')), rival: anHour },
          children: { 'test/rival': (_, tools) => anHour(tools) },
          events: [{ type: 'go', after: '1h' }],
        });
        assert.deepEqual([status, output], ['completed', winner]);
      }
    });
  }

  test(`a retry forgets the state that the error's handler set (replay: ${replay})`, async () => {
    const charge = failingOnce(() => null);
    const run = async (flow: Flow) => {
      await flow.setState('charging');
      try {
        await flow.step('charge', charge);
      } catch (error) {
        await flow.setState('failed');
        throw error;
      }
      await flow.setState('paid');
      await flow.sleep('after', '1d');
    };
    const { status, state } = await testFlow(run, null, { replay, retries: 1 });
    assert.deepEqual([status, state], ['completed', 'paid']);
  });
}

for (const kind of ['listen', 'child']) {
  test(`on an engine, the ${kind} that lost a race to a failure can win after a retry`, async () => {
    const { client } = server;
    const [rival, started] = [`test/rival-${kind}`, new Set<string>()];
    let isMended = false;
    const run = (flow: Flow) => {
      const own = flow.step('own', async ({ signal }) => {
        await (isMended ? sleep(60_000, null, { signal }) : until(() => kind === 'listen' || started.size > 0));
        assert.fail('down');
      });
      return flow.race([own, kind === 'child' ? flow.child('rival', rival) : flow.listen('rival', 'go')]);
    };
    await server
      .runner({ pool: kind, cachedFlows: 0 })
      .flow(`test/${kind}`, {}, run)
      .flow(rival, {}, (flow) => (started.add(flow.instance), isMended ? 'rival' : flow.sleep('long', '1d')))
      .start();
    const instance = await client.start(`test/${kind}`);
    assert.equal((await faultOf(instance.result())).detail, 'down');
    isMended = true;
    await instance.send({ type: 'go', data: 'rival' });
    await instance.retry();
    assert.equal(await instance.result(), 'rival');
  });
}
