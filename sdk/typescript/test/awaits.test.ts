// What becomes of the calls that are open when a flow's function returns.

import assert from 'node:assert/strict';
import { test } from 'node:test';

import type { Flow } from 'penstock';
import { testFlow } from 'penstock/testing';

const charge = (flow: Flow) => flow.step('charge', () => 1);

async function branch(flow: Flow): Promise<void> {
  await charge(flow);
  await flow.step('ship', () => 2);
}

const forgetful: Record<string, (flow: Flow) => unknown> = {
  'a branch': (flow) => branch(flow),
  'a step with a handler': (flow) => charge(flow).catch(() => undefined),
  'a Promise.all': (flow) => Promise.all([charge(flow), charge(flow)]),
  'a scope': (flow) => flow.scope(() => branch(flow)),
  'a child': (flow) => flow.child('charge', 'shop/charge'),
};

for (const replay of [false, true]) {
  for (const [what, forget] of Object.entries(forgetful)) {
    test(`${what} that an early return leaves is logged, with replay: ${String(replay)}`, async (context) => {
      const warn = context.mock.method(process, 'emitWarning', () => undefined);
      const run = async (flow: Flow, isCached: boolean) => {
        await flow.race([flow.sleep('first', '1h'), flow.listen('early', 'never')]);
        const work = forget(flow);
        return isCached ? 'cached' : await work;
      };
      const { output } = await testFlow(run, true, { replay, children: { 'shop/charge': null } });
      assert.equal(output, 'cached');
      assert.match(String(warn.mock.calls[0]?.arguments[0]), /without waiting for charge#1/);
    });
  }

  test(`a step may lose a race to a promise that has settled, with replay: ${String(replay)}`, async (context) => {
    context.mock.method(process, 'emitWarning', () => undefined);
    const run = async (flow: Flow) => {
      const stop = flow.sleep('stop', '1m').then(() => 'stopped');
      await flow.sleep('later', '1h');
      return Promise.race([stop, charge(flow)]);
    };
    assert.equal((await testFlow(run, {}, { replay })).output, 'stopped');
  });

  test(`the loser of a race is not taken for a missing await, with replay: ${String(replay)}`, async (context) => {
    const warn = context.mock.method(process, 'emitWarning', () => undefined);
    const late = (flow: Flow) => Promise.race([branch(flow), flow.sleep('now', 0)]).then(() => 'done');
    const decided = async (flow: Flow) => {
      const stop = flow.sleep('stop', '1m');
      await flow.sleep('later', '1h');
      await Promise.race([stop, branch(flow)]);
      return 'done';
    };
    for (const run of [late, decided]) assert.equal((await testFlow(run, {}, { replay })).output, 'done');
    assert.equal(warn.mock.callCount(), 0);
  });
}

test('a wait that nothing has awaited gives a warning', async (context) => {
  const warn = context.mock.method(process, 'emitWarning', () => undefined);
  const { output } = await testFlow((flow: Flow) => (void flow.sleep('cool-off', '1h'), charge(flow)), {});
  assert.equal(output, 1);
  assert.match(String(warn.mock.calls[0]?.arguments[0]), /without waiting for cool-off#1/);
});
