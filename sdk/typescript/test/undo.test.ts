// Undo in flows as code, on a real engine and in unit tests.

import assert from 'node:assert/strict';
import { after, describe, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';

import { type CallError, Failure, type Flow, type FlowFunction, type InstanceHandle, type StepOptions } from 'penstock';
import { type StubTools, TestServer, testFlow } from 'penstock/testing';

import { faultOf, flow as yamlFlow, until } from './support.js';

const server = await TestServer.start();
after(() => server.stop());
const { client } = server;
const runnerOf = (pool: string) => server.runner({ pool, log: () => undefined });
const untilStatus = (it: InstanceHandle, status: string) => until(async () => (await it.get()).status === status);

/** Steps that note their calls and their keys. A name in `failures` fails that many times. */
class Books {
  readonly calls: string[] = [];
  readonly keys: string[] = [];

  constructor(private readonly failures: Record<string, number> = {}) {}

  act(name: string, { idempotencyKey }: { idempotencyKey: string }): string {
    this.calls.push(name);
    this.keys.push(idempotencyKey);
    if (this.calls.filter((it) => it === name).length <= (this.failures[name] ?? 0)) throw new Failure(name);
    return name;
  }

  readonly undo = (output: string, step: { idempotencyKey: string }) => new Date(this.act(`un${output}`, step));

  step(flow: Flow, name: string, options: StepOptions<string> = {}): Promise<string> {
    return flow.step(name, (step) => this.act(name, step), { undo: this.undo, ...options });
  }
}

for (const replay of [false, true]) {
  void test(`a scope undoes its own steps in reverse before the error is caught (replay: ${replay})`, async () => {
    const books = new Books({ d: 1, unb: 2 });
    const trip = async (flow: Flow) => {
      await books.step(flow, 'a');
      const booked = flow.scope(async () => {
        for (const name of 'bcd') await books.step(flow, name);
      });
      return booked.catch((error: unknown) => flow.step('other', (step) => books.act((error as CallError).step, step)));
    };
    const { output, elapsed } = await testFlow(trip, null, { replay });
    assert.deepEqual(books.calls, ['a', 'b', 'c', 'd', 'unc', 'unb', 'unb', 'unb', 'd#1']);
    assert.deepEqual([output, elapsed, new Set(books.keys).size], ['d#1', 3000, 7]);
  });

  void test(`a step in flight settles and is undone, and its branch goes no further (replay: ${replay})`, async () => {
    const books = new Books({ bad: 1 });
    const trip = (flow: Flow) => {
      const slow = books.step(flow, 'slow').then(() => books.step(flow, 'never'));
      const failing = books.step(flow, 'quick').then(() => books.step(flow, 'bad'));
      return Promise.all([slow, failing, flow.sleep('long', '1d')]);
    };
    const steps = { slow: ({ wait }: StubTools) => wait('1m').then(() => 'slow') };
    const result = await testFlow(trip, null, { replay, steps, runSteps: true, onFault: 'undo' });
    assert.deepEqual(books.calls, ['quick', 'bad', 'unslow', 'unquick']);
    assert.deepEqual([result.error?.step, result.elapsed], ['bad#1', 60_000]);
  });

  void test(`a retry does again an undone scope whose error it forgets (replay: ${replay})`, async () => {
    const books = new Books({ y: 1, w: 1 });
    const trip = async (flow: Flow) => {
      const later = (name: string, ms: number) => flow.sleep(`before ${name}`, ms).then(() => books.step(flow, name));
      const optional = flow.scope(() => books.step(flow, 'x').then(() => later('y', 2000))).catch(() => null);
      return (await Promise.all([optional, later('z', 1000).then(() => later('w', 3000))]))[0];
    };
    assert.equal((await testFlow(trip, null, { replay, onFault: 'undo', retries: 1 })).output, 'y');
    assert.deepEqual(books.calls, ['x', 'z', 'y', 'unx', 'w', 'unz', 'x', 'z', 'y', 'w']);
    assert.notEqual(books.keys[0], books.keys[6]);
  });

  void test(`a step of a handler is undone before a retry forgets it (replay: ${replay})`, async () => {
    const books = new Books({ i: 1 });
    const trip = async (flow: Flow) => {
      await books.step(flow, 'g');
      try {
        await flow.scope(() => books.step(flow, 'h').then(() => books.step(flow, 'i')));
      } catch (error) {
        await books.step(flow, 'j');
        throw error;
      }
      await flow.sleep('long', '1d');
    };
    assert.equal((await testFlow(trip, null, { replay, retries: 1, cancelAfter: '1h' })).status, 'cancelled');
    assert.deepEqual(books.calls, ['g', 'h', 'i', 'unh', 'j', 'unj', 'h', 'i', 'uni', 'unh', 'ung']);
  });

  void test(`a swallowed cancel lets no step with an undo begin (replay: ${replay})`, async () => {
    const books = new Books();
    const trip = async (flow: Flow) => {
      await books.step(flow, 'hold');
      await Promise.allSettled([flow.sleep('long', '1d')]);
      await books.step(flow, 'charge');
    };
    const { status } = await testFlow(trip, null, { replay, cancelAfter: '1h' });
    assert.deepEqual([status, books.calls], ['cancelled', ['hold', 'unhold']]);
  });

  void test(`the loser of a race ends, and is undone on a cancel (replay: ${replay})`, async () => {
    const books = new Books();
    const trip = async (flow: Flow) => {
      await flow.race([books.step(flow, 'slow'), flow.sleep('late', '1s')]);
      await flow.sleep('long', '1d');
    };
    const steps = { slow: ({ wait }: StubTools) => wait('1m').then(() => 'slow') };
    const { status } = await testFlow(trip, null, { replay, steps, runSteps: true, cancelAfter: '1h' });
    assert.deepEqual([status, books.calls], ['cancelled', ['unslow']]);
  });
}

void test('a retry does again what a scope has undone', async () => {
  const books = new Books({ c: 1 });
  const trip = async (flow: Flow) => {
    await books.step(flow, 'a');
    return flow.scope(() => books.step(flow, 'b').then(() => books.step(flow, 'c')));
  };
  assert.equal((await testFlow(trip, null, { retries: 1 })).output, 'c');
  assert.deepEqual(books.calls, ['a', 'b', 'c', 'unb', 'b', 'c']);
  assert.notEqual(books.keys[1], books.keys[4]);
});

void test('a unit test stubs undos, and a misspelt stub runs no real step', async () => {
  const books = new Books();
  const trip = (flow: Flow) => books.step(flow, 'book').then(() => Promise.reject(new Error('no')));
  const { status, steps } = await testFlow(trip, null, { steps: { book: 1, 'undo:book': null }, cancelAfter: '1h' });
  assert.deepEqual([status, steps], ['cancelled', ['book', 'undo:book']]);
  await assert.rejects(testFlow(trip, null, { steps: { bok: 1 } }), /the step `book` has no stub; .* for `bok`/);
  assert.deepEqual(books.calls, []);
});

void test('the names of undos are refused', async () => {
  for (const name of ['undo:a', 'redo:a']) {
    assert.match((await testFlow((flow) => flow.sleep(name, 1), null)).error?.message ?? '', /kept for undos/);
  }
});

void describe('on an engine', { concurrency: 5 }, () => {
  void test('onFault cancels a faulted child although no call has an undo', async () => {
    const books = new Books({ b: 2 });
    await runnerOf('bare')
      .flow('test/bare', { onFault: 'undo' }, (flow) => flow.child('ship', 'test/bare-child'))
      .flow('test/bare-child', {}, (flow) => books.step(flow, 'a').then(() => books.step(flow, 'b')))
      .start();
    const instance = await client.start('test/bare', {});
    for (const count of [1, 2]) {
      await untilStatus(instance, 'faulted');
      assert.equal(books.calls.join(''), 'abuna'.repeat(count));
      await instance.retry();
    }
    assert.equal(await instance.result(), 'b');
    assert.equal(new Set([0, 3, 6].map((at) => books.keys[at])).size, 3);
  });

  for (const started of ['skipped', 'parent']) {
    void test(`a step whose undo was skipped keeps its key (started: ${started})`, async () => {
      const books = new Books({ c: 1, una: 1 });
      const ids: string[] = [];
      await runnerOf(`keep-${started}`)
        .flow(`keep-${started}/parent`, {}, (flow) => flow.child('ship', `keep-${started}/skipped`))
        .flow(`keep-${started}/skipped`, { onFault: 'undo' }, async (flow) => {
          ids.push(flow.instance);
          for (const name of 'abc') await books.step(flow, name, { undoRetry: 1 });
        })
        .start();
      await client.start(`keep-${started}/${started}`, {});
      const instance = client.instance(await until(() => ids[0]));
      await untilStatus(instance, 'faulted');
      await instance.skip();
      await until(async () => (await instance.get()).error?.detail === 'c');
      await instance.retry();
      await instance.result();
      assert.deepEqual(books.calls, ['a', 'b', 'c', 'unb', 'una', 'a', 'b', 'c']);
      const isRepeated = books.keys.slice(5).map((key, at) => key === books.keys[at]);
      assert.deepEqual(isRepeated, [true, false, true]);
    });
  }

  void test('onFault undoes, and a retry begins at the first undone step with new keys', async () => {
    const books = new Books({ c: 1 });
    const runner = runnerOf('redo').flow('test/redo', { onFault: 'undo' }, async (flow) => {
      await books.step(flow, 'before', { undo: undefined });
      await books.step(flow, 'a');
      await books.step(flow, 'between', { undo: undefined });
      await books.step(flow, 'b');
      return books.step(flow, 'c');
    });
    await runner.start();
    const instance = await client.start('test/redo', {});
    assert.equal((await faultOf(instance.result())).detail, 'c');
    assert.deepEqual(books.calls, ['before', 'a', 'between', 'b', 'c', 'unb', 'una']);
    await instance.retry();
    assert.equal(await instance.result(), 'c');
    assert.deepEqual(books.calls.slice(7), ['a', 'between', 'b', 'c']);
    const isRepeated = books.keys.slice(7).map((key, at) => key === books.keys[at + 1]);
    assert.deepEqual(isRepeated, [false, true, false, true]);
  });

  void test('a cancel of a faulted instance undoes, and a failed undo faults it again', async () => {
    const books = new Books({ c: 9, una: 2 });
    const runner = runnerOf('faulted').flow('test/faulted', {}, async (flow) => {
      for (const name of 'abc') await books.step(flow, name, { undoRetry: { attempts: 2, delay: 0 } });
    });
    await runner.start();
    const instance = await client.start('test/faulted', {});
    await untilStatus(instance, 'faulted');
    await instance.cancel();
    await until(async () => (await instance.get()).error?.detail === 'una');
    await instance.retry();
    await untilStatus(instance, 'cancelled');
    assert.deepEqual(books.calls, ['a', 'b', 'c', 'unb', 'una', 'una', 'una']);
  });

  void test('a step that its runner has lost is repeated under its key for a cancel, and undone', async () => {
    const books = new Books();
    const trip = (flow: Flow) => {
      const run = (step: { idempotencyKey: string }) => {
        const output = books.act('a', step);
        return books.calls.length === 1 ? new Promise<string>(() => undefined) : output;
      };
      return flow.step('a', run, { undo: books.undo });
    };
    const first = runnerOf('lost').flow('test/lost', {}, trip);
    await first.start();
    const instance = await client.start('test/lost', {});
    await until(() => books.calls.length > 0);
    await first.stop({ drainTimeout: 0 });
    await instance.cancel();
    const second = runnerOf('lost').flow('test/lost', {}, trip);
    await second.start();
    await untilStatus(instance, 'cancelled');
    assert.deepEqual([books.calls, books.keys[0]], [['a', 'a', 'una'], books.keys[1]]);
  });

  void test("a cancelled flow's clean-up waits for that of its child", async () => {
    const books = new Books();
    const hold = { hold: { metadata: { penstock: { undo: 'release' } }, call: 'hold' } };
    await client.deploy(yamlFlow('child', [hold, { nap: { wait: 'PT1H' } }]));
    const runner = runnerOf('child')
      .function('hold', (_, task) => books.act('hold', task))
      .function('release', (_, task) => sleep(500).then(() => books.act('release', task)))
      .flow('test/parent', {}, (flow) => {
        const calls = [flow.sleep('nap', '1h'), flow.child('ship', 'test/child')];
        return Promise.all(calls).finally(() => flow.step('tidy', (step) => books.act('tidy', step)));
      });
    await runner.start();
    const instance = await client.start('test/parent', {});
    await until(() => books.calls.length > 0);
    await instance.cancel();
    await untilStatus(instance, 'cancelled');
    assert.deepEqual(books.calls, ['hold', 'release', 'tidy']);
  });

  void test('a child that replaces one gets new keys only for what that one undid', async () => {
    const books = new Books({ c: 1 });
    const child = { run: { workflow: { namespace: 'test', name: 'replaced', version: '1.0.0' } } };
    await client.deploy(yamlFlow('insisting', [{ insist: { try: [{ child }], catch: { retry: {} } } }]));
    const runner = runnerOf('replaced').flow('test/replaced', {}, async (flow) => {
      await books.step(flow, 'a');
      return flow.scope(() => books.step(flow, 'b').then(() => books.step(flow, 'c')));
    });
    await runner.start();
    assert.equal(await (await client.start('test/insisting', {})).result(), 'c');
    assert.deepEqual(books.calls, ['a', 'b', 'c', 'unb', 'a', 'b', 'c']);
    const isRepeated = books.keys.slice(4).map((key, at) => key === books.keys[at]);
    assert.deepEqual(isRepeated, [true, false, true]);
  });

  void test('under onFault undo, every child that has faulted is undone', async () => {
    const books = new Books({ bad: 2 });
    await runnerOf('pair')
      .flow('test/single', {}, (flow, own: string) => books.step(flow, own).then(() => books.step(flow, 'bad')))
      .flow('test/pair', { onFault: 'undo' }, async (flow) => {
        const children = ['c', 'd'].map((name) => flow.child(name, 'test/single', name));
        await Promise.allSettled(children);
        return children[0];
      })
      .start();
    await untilStatus(await client.start('test/pair', {}), 'faulted');
    assert.deepEqual(books.calls.toSorted(), ['bad', 'bad', 'c', 'd', 'unc', 'und']);
  });

  void test('a rerun of a faulted instance takes over the undos of the calls that it has copied', async () => {
    const books = new Books({ c: 1 });
    const instances: string[] = [];
    const runner = runnerOf('again').flow('test/again', {}, async (flow) => {
      instances.push(flow.instance);
      await books.step(flow, 'a');
      if (flow.instance !== instances[0]) await flow.sleep('long', '1d');
      for (const name of 'bc') await books.step(flow, name);
    });
    await runner.start();
    const instance = await client.start('test/again', {});
    await untilStatus(instance, 'faulted');
    for (const it of [instance, await instance.rerun({ from: 'b' })]) {
      await it.cancel();
      await untilStatus(it, 'cancelled');
      books.calls.push('cancelled');
    }
    assert.deepEqual(books.calls.slice(3), ['unb', 'cancelled', 'una', 'cancelled']);
  });

  void test('the loser of a race runs to its end if it has an undo, although the function returns', async () => {
    const books = new Books();
    const trip = (flow: Flow) => flow.race([books.step(flow, 'slow'), flow.sleep('late', '1s')]);
    const steps = { slow: ({ wait }: StubTools) => wait('1m').then(() => 'slow') };
    assert.equal((await testFlow(trip, null, { steps })).elapsed, 60_000);
  });

  void test('the loser of a native race that has an undo is not tried again once the function has returned', async () => {
    const books = new Books();
    const trip = (flow: Flow) => Promise.race([books.step(flow, 'slow', { retry: 5 }), flow.sleep('late', '1s')]);
    const steps = { slow: ({ wait }: StubTools) => wait('1m').then(() => Promise.reject(new Failure('late'))) };
    const { status, elapsed } = await testFlow(trip, null, { steps });
    assert.deepEqual([status, elapsed], ['completed', 60_000]);
  });

  /** Runs the old code until it waits, and cancels the instance under the new. */
  async function cancelAfterDeploy(name: string, old: FlowFunction, changed: FlowFunction) {
    const first = runnerOf(name).flow(`test/${name}`, {}, old);
    await first.start();
    const instance = await client.start(`test/${name}`, {});
    await until(async () => (await instance.get()).waiting_for.some((wait) => wait.kind === 'event'));
    await first.stop();
    await runnerOf(name).flow(`test/${name}`, {}, changed).start();
    await instance.cancel();
    return instance;
  }

  void test('a step that a deploy has added does not keep a cancel from the undos after it', async () => {
    const books = new Books();
    const old = (flow: Flow) => books.step(flow, 'book').then(() => flow.listen('go', 'go'));
    const instance = await cancelAfterDeploy('added', old, (flow) => books.step(flow, 'hold').then(() => old(flow)));
    await untilStatus(instance, 'cancelled');
    assert.deepEqual(books.calls, ['book', 'hold', 'unhold', 'unbook']);
  });

  void test('a step that a deploy has left without its undo faults a cancel', async () => {
    const books = new Books();
    const trip = (options: StepOptions<string>) => (flow: Flow) =>
      books.step(flow, 'book', options).then(() => flow.listen('go', 'go'));
    await untilStatus(await cancelAfterDeploy('dropped', trip({}), trip({ undo: undefined })), 'faulted');
  });

  void test('an undo that a deploy has removed faults a cancel until it is skipped', async () => {
    const books = new Books();
    const wait = (flow: Flow) => flow.listen('go', 'go');
    const old = (flow: Flow) => books.step(flow, 'book').then(() => wait(flow));
    const instance = await cancelAfterDeploy('removed', old, wait);
    await untilStatus(instance, 'faulted');
    assert.equal((await instance.get()).error?.title, 'The undo is not known');
    await instance.skip();
    await untilStatus(instance, 'cancelled');
    assert.deepEqual(books.calls, ['book']);
  });
});
