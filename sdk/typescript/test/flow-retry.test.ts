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

/** A flow whose step fails this many times, and which sets the state after either outcome. */
function payment(failures: number) {
  let tries = 0;
  return async (flow: Flow) => {
    await flow.setState('charging');
    try {
      await flow.step('charge', () => (++tries > failures ? null : assert.fail(`down ${tries}`)));
    } catch (error) {
      await flow.setState((error as Error).message);
      throw error;
    }
    await flow.setState('paid');
    await flow.sleep('after', '1d');
  };
}

/** A flow that runs the branch to its end beside a step that fails once, and only then faults. */
function besideFailure<Output>(branch: (flow: Flow) => Promise<Output>) {
  const check = failingOnce(() => null);
  return async (flow: Flow) => {
    const calls = [flow.step('check', check), branch(flow)] as const;
    await Promise.allSettled(calls);
    return (await Promise.all(calls))[1];
  };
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

  test(`a retry replaces the state that the error's handler set (replay: ${replay})`, async () => {
    for (const retries of [1, 2]) {
      const { status, state } = await testFlow(payment(retries), null, { replay, retries });
      assert.deepEqual([status, state], ['completed', 'paid']);
    }
  });

  test(`a race that a branch won after a \`setState\` keeps its winner in a retry (replay: ${replay})`, async () => {
    const approval = async (flow: Flow) => {
      await flow.sleep('first', '1m');
      const ask = async () => {
        await flow.setState('asking');
        await flow.listen('answer', 'approved');
        return 'approved';
      };
      const verdict = await Promise.race([ask(), flow.sleep('deadline', '1h').then(() => 'expired')]);
      await flow.step(verdict, () => null);
      await flow.sleep('last', '3h');
      return verdict;
    };
    const events = [{ type: 'approved', after: '10m' }];
    const { output, steps } = await testFlow(besideFailure(approval), null, { replay, retries: 1, events });
    assert.deepEqual([output, steps], ['approved', ['check', 'approved', 'check']]);
  });

  test(`branches that set the state keep their own outputs in a retry (replay: ${replay})`, async () => {
    const load = async (flow: Flow, gap: string, pages: string[]) => {
      const loaded = [];
      for (const page of pages) {
        await flow.sleep(`gap ${gap}`, gap);
        await flow.setState(page);
        loaded.push(await flow.step('load', () => page));
      }
      return loaded.join();
    };
    const both = (flow: Flow) => Promise.all([load(flow, '10s', ['a', 'b', 'c']), load(flow, '100s', ['x', 'y'])]);
    const { output, state } = await testFlow(besideFailure(both), null, { replay, retries: 1 });
    assert.deepEqual([output, state], [['a,b,c', 'x,y'], 'y']);
  });
}

test("on an engine, each retry replaces the state that the error's handler set", async () => {
  await server.runner({ pool: 'payment', cachedFlows: 0 }).flow('test/payment', {}, payment(2)).start();
  const instance = await server.client.start('test/payment');
  for (const failure of ['down 1', 'down 2']) {
    assert.equal((await faultOf(instance.result())).detail, failure);
    assert.equal((await instance.state()).context, failure);
    await instance.retry();
  }
  await until(async () => (await instance.state()).context === 'paid');
});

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
