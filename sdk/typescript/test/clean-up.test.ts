// What a cancel does to the parallel branches of a flow as code.

import assert from 'node:assert/strict';
import { test } from 'node:test';

import { CancelledError, type Flow } from 'penstock';
import { type StubTools, type TestFlowOptions, TestServer, testFlow } from 'penstock/testing';

import { faultOf, until } from './support.js';

const HOUR = 3_600_000;
const done = () => null;
const broken = () => assert.fail('broken');

/** Waits for the cancel, and then cleans up for as many seconds as its number. */
async function branch(flow: Flow, n: number, last: () => null = done) {
  try {
    await flow.listen(`wait ${n}`, 'never');
  } finally {
    await flow.sleep(`pause ${n}`, n * 1000);
    await flow.step(`clean ${n}`, last);
  }
}

const branches = (flow: Flow, last?: () => null) => Promise.all([branch(flow, 0), branch(flow, 1, last), branch(flow, 2)]);
const CLEANED = ['clean 0', 'clean 1', 'clean 2'];

for (const replay of [false, true]) {
  const cancel = (run: (flow: Flow) => unknown, options?: TestFlowOptions) =>
    testFlow(run, null, { replay, cancelAfter: HOUR, runSteps: true, ...options });

  test(`every branch cleans up, whether the function throws or returns (replay: ${replay})`, async () => {
    for (const run of [branches, (flow: Flow) => branches(flow).catch(done)]) {
      const { status, steps } = await cancel((flow) => run(flow));
      assert.deepEqual([status, steps], ['cancelled', CLEANED]);
    }
  });

  test(`undos follow the clean-up of every branch, in a scope too (replay: ${replay})`, async () => {
    const book = (flow: Flow) => flow.step('book', done, { undo: done }).then(() => branches(flow));
    for (const run of [book, (flow: Flow) => flow.scope(() => flow.scope(() => book(flow)))]) {
      const { status, steps } = await cancel(run);
      assert.deepEqual([status, steps], ['cancelled', ['book', ...CLEANED, 'undo:book']]);
    }
  });

  test(`a failed clean-up that Promise.all hides faults the instance (replay: ${replay})`, async () => {
    const runs = [
      (flow: Flow) => branches(flow, broken),
      (flow: Flow) => branches(flow, broken).finally(() => flow.sleep('outer', '1m')),
      (flow: Flow) => flow.scope(() => Promise.all([branch(flow, 2), branch(flow, 0), branch(flow, 1, broken)])),
      (flow: Flow) => flow.scope(() => Promise.all([branch(flow, 0), branch(flow, 1, broken)])),
    ];
    for (const run of runs) {
      const { status, error } = await cancel(run);
      assert.deepEqual([status, error?.step], ['faulted', 'clean 1#1']);
    }
  });

  test(`the function may catch the failure of its own clean-up (replay: ${replay})`, async () => {
    const run = (flow: Flow) => branches(flow).finally(() => flow.step('optional', broken).catch(done));
    assert.equal((await cancel(run)).status, 'cancelled');
  });

  test(`a branch whose step outlasts another's cancel is cancelled too (replay: ${replay})`, async () => {
    const run = (flow: Flow) => {
      const stubborn = flow.step('stubborn', done, { undo: done }).then(() => branch(flow, 1));
      return Promise.all([flow.step('willing', done), stubborn]);
    };
    const slow = ({ wait }: StubTools) => wait('2h');
    const { status, steps } = await cancel(run, { steps: { stubborn: slow, willing: slow } });
    assert.deepEqual([status, steps.slice(2)], ['cancelled', ['clean 1', 'undo:stubborn']]);
  });

  test(`a wait that lost a Promise.race does not hold up a cancel (replay: ${replay})`, async () => {
    const run = async (flow: Flow) => {
      const race = () => Promise.race([flow.listen('lost', 'never'), flow.sleep('won', 1000)]);
      await race();
      const indirect = () => Promise.race([flow.listen('late', 'never').then(done), flow.sleep('soon', 1)]);
      await Promise.all([flow.sleep('long', '1d').finally(indirect), flow.sleep('longer', '2d').finally(race)]);
    };
    const { status, elapsed } = await cancel(run);
    assert.deepEqual([status, elapsed], ['cancelled', HOUR + 1000]);
  });

  test(`an ordinary error ends the flow without the other branches (replay: ${replay})`, async () => {
    const { status, steps } = await cancel((flow) => Promise.all([branch(flow, 0), flow.step('bad', broken)]));
    assert.deepEqual([status, steps], ['faulted', ['bad']]);
  });
}

test('on an engine, a retry goes on from the failed clean-up of a branch', async () => {
  await using server = await TestServer.start();
  let tries = 0;
  const runner = server.runner({ pool: 'all', slots: 1, cachedFlows: 0 });
  await runner.flow('test/all', {}, (flow) => branches(flow, () => (tries++ === 0 ? broken() : null))).start();
  const instance = await server.client.start('test/all');
  await until(async () => (await instance.get()).waiting_for.some(({ kind }) => kind === 'event'));
  await instance.cancel();
  assert.equal((await faultOf(instance.result())).detail, 'broken');
  await instance.retry();
  await assert.rejects(instance.result(), CancelledError);
  const steps = (await instance.history()).filter(({ kind, status }) => kind === 'step' && status === 'completed');
  assert.deepEqual(steps.map(({ task }) => task.slice('/do/0/'.length)).sort(), CLEANED);
});
