// How a flow's function runs, as far as that can be seen without an engine.

import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';

import { CallError, Failure, type Flow, FlowCancelledError, type Step } from 'penstock';
import { type StubTools, testFlow } from 'penstock/testing';

const [MINUTE, HOUR, DAY] = [60_000, 3_600_000, 86_400_000];

const unreachable = (): string => assert.fail('a stub should have run');
const errorOf = (call: Promise<unknown>) => call.then(() => undefined, (error: unknown) => error as CallError);

async function order(flow: Flow, { id }: { id: string }) {
  const hold = await flow.step('reserve', unreachable);
  try {
    await flow.sleep('cool-off', '10m');
    await flow.setState({ stage: 'unpaid' });
    const cents = await flow.listen<number>('paid', 'pay.settled', { correlate: { '.subject': id }, timeout: 'P7D' });
    await flow.emit('announce', { type: 'shop.paid', data: cents });
    return await flow.child<string>('ship', 'shop/ship@1.0.0', { hold });
  } catch (error) {
    await flow.step('release', () => null);
    throw error;
  }
}

const stubs = {
  steps: { reserve: 'H-1', release: null },
  children: { 'shop/ship': ({ hold }: { hold: string }) => `sent ${hold}` },
};

for (const replay of [false, true]) {
  test(`a flow runs against stubs in virtual time, with replay: ${String(replay)}`, async () => {
    const events = [
      { type: 'pay.settled', subject: 'other', data: 1 },
      { type: 'pay.settled', subject: 'o-7', data: 3900, after: '1d2h' },
    ];
    assert.deepEqual(await testFlow(order, { id: 'o-7' }, { ...stubs, events, replay }), {
      status: 'completed',
      output: 'sent H-1',
      error: null,
      steps: ['reserve'],
      children: [{ flow: 'shop/ship@1.0.0', input: { hold: 'H-1' } }],
      emitted: [{ type: 'shop.paid', data: 3900 }],
      state: { stage: 'unpaid' },
      elapsed: DAY + 2 * HOUR,
    });
  });

  test(`a cancel is raised once, and clean-up steps run, with replay: ${String(replay)}`, async () => {
    const { status, steps, elapsed } = await testFlow(order, { id: 'o-7' }, { ...stubs, cancelAfter: '1h', replay });
    assert.deepEqual([status, steps, elapsed], ['cancelled', ['reserve', 'release'], HOUR]);
  });
}

test("a listen's timeout fires in virtual time", async () => {
  const { status, error, elapsed } = await testFlow(order, { id: 'o-7' }, stubs);
  assert.deepEqual([status, error?.type, error?.step], ['faulted', 'timeout', 'paid#1']);
  assert.equal(elapsed, 7 * DAY + 10 * MINUTE);
});

test('a test that lacks an event or a stub says so', async () => {
  await assert.rejects(testFlow((flow) => flow.listen('paid', 'pay.settled'), {}), /wait for ever at paid#1/);
  await assert.rejects(testFlow((flow) => flow.child('ship', 'shop/ship'), {}), /`shop\/ship` has no stub/);
});

test('the tries of a step share one key, and the pauses between them grow', async () => {
  const tries: [string, number][] = [];
  const charge = ({ idempotencyKey, attempt }: Step) => {
    tries.push([idempotencyKey, attempt]);
    throw new Failure('busy', { status: 503, retryAfter: attempt === 4 ? MINUTE : undefined });
  };
  const retry = { attempts: 5, delay: 100, factor: 10, maxDelay: '5s' };
  const { error, elapsed } = await testFlow((flow) => flow.step('charge', charge, { retry }), {}, { replay: true });
  const hex = createHash('sha256').update('test\ncharge#1').digest('hex');
  const key = hex.replace(/^(.{8})(.{4})(.{4})(.{4})(.{12}).*/, '$1-$2-$3-$4-$5');
  assert.deepEqual(tries, [1, 2, 3, 4, 5].map((attempt) => [key, attempt]));
  assert.deepEqual([error?.status, error?.message, elapsed], [503, 'busy', 100 + 1000 + 5000 + MINUTE]);
});

test('a step is not tried again without a policy, or if the policy declines its error', async () => {
  const run = async (flow: Flow) => {
    await errorOf(flow.step('plain', unreachable));
    await errorOf(flow.step('declined', unreachable, { retry: { attempts: 3, when: (it) => it instanceof Failure } }));
  };
  assert.deepEqual((await testFlow(run, {})).steps, ['plain', 'declined']);
});

test('the policy is asked whether to try again after a timeout', async () => {
  const asked: unknown[] = [];
  const when = (thrown: unknown) => asked.push(thrown instanceof Failure && [thrown.type, thrown.status]) === 1;
  const { error, steps } = await testFlow(
    (flow) => flow.step('slow', unreachable, { timeout: '30s', retry: { attempts: 5, when } }),
    {},
    { steps: { slow: ({ wait }) => wait('1h') } },
  );
  assert.deepEqual([error?.status, steps], [408, ['slow', 'slow']]);
  assert.deepEqual(asked, Array(2).fill(['timeout', 408]));
});

test('a try that times out is told to stop, and the next one counts', async () => {
  const { output, elapsed } = await testFlow(
    (flow) => flow.step('slow', unreachable, { timeout: '30s', retry: 2 }),
    {},
    { steps: { slow: ({ attempt, wait }) => wait(attempt === 1 ? '1h' : '2s').then(() => attempt) } },
  );
  assert.deepEqual([output, elapsed], [2, 33_000]);
});

test('a result that would not be restored as it was fails its step, by name and path', async () => {
  class Money {
    cents = 1;
  }
  const cycle: unknown[] = [];
  cycle.push(cycle);
  const cases: [unknown, string][] = [
    [{ at: new Date() }, 'result.at is an object of the type Date'],
    [[new Map()], 'result[0] is an object of the type Map'],
    [{ n: NaN }, 'result.n is NaN'],
    [{ price: new Money() }, 'result.price is an instance of Money'],
    [[1, undefined], 'result[1] is undefined'],
    [cycle, 'result[0] is a cycle'],
  ];
  for (const [value, expected] of cases) {
    const { error, steps } = await testFlow((flow) => flow.step('load', () => value, { retry: 3 }), {});
    assert.equal(error?.message, `the step \`load\` cannot be saved: ${expected}, which JSON cannot carry`);
    assert.deepEqual(steps, ['load']);
  }
});

test('a result is a copy from the journal, in which nothing is null', async () => {
  const value = { big: 2n ** 60n, absent: undefined };
  const run = async (flow: Flow) => {
    const saved = await flow.step('value', () => value);
    const nothing: null = await flow.step('nothing', () => undefined);
    return [saved === value, Object.keys(saved), saved.big, nothing];
  };
  assert.deepEqual((await testFlow(run, {})).output, [false, ['big'], 2n ** 60n, null]);
});

test('a call inside a step is refused, even after an await', async () => {
  const run = (flow: Flow) => flow.step('outer', () => sleep(1).then(() => flow.sleep('inner', 1)));
  assert.match((await testFlow(run, {})).error?.message ?? '', /`flow.sleep` was called inside the step `outer`/);
});

test('a step that makes a call is not tried again', async () => {
  const run = (flow: Flow) => flow.step('outer', () => flow.sleep('inner', 1), { retry: 3 });
  const { error, steps } = await testFlow(run, {});
  assert.deepEqual([error?.title, steps], ['TypeError', ['outer']]);
});

test('a race that is given a call in place of an array says so', async () => {
  const { error } = await testFlow((flow: Flow) => flow.race(flow.sleep('nap', 1) as never), {});
  assert.match(error?.message ?? '', /takes an array/);
});

test('a wrong name, duration, correlation or race is refused', async () => {
  const cases: [(flow: Flow) => unknown, RegExp][] = [
    [(flow) => flow.step('two\nlines', () => 1), /one line of 1 to 200 bytes/],
    [(flow) => flow.sleep('nap', 'soon'), /the duration of `nap` is `soon`/],
    [(flow) => flow.listen('paid', 'paid', { correlate: { '.subject': undefined } }), /with undefined/],
    [(flow) => flow.race([Promise.resolve()]), /use `Promise.race`/],
  ];
  for (const [run, expected] of cases) assert.match((await testFlow(run, {})).error?.message ?? '', expected);
});

test('branches go on in the order of the journal, on every replay', async () => {
  const orders: string[] = [];
  const run = async (flow: Flow) => {
    const ended: string[] = [];
    const branch = async (name: string, ms: number) => {
      for (let pass = 0; pass < 2; pass++) {
        await flow.sleep(name, ms);
        ended.push(name);
      }
    };
    const named = (name: string, ms: number) => flow.sleep(name, ms).then(() => name);
    const winner = Promise.race([named('late', 9000), named('soon', 10)]);
    await Promise.all([branch('a', 5000), branch('b', 2000), branch('c', 3000)]);
    orders.push(`${await winner} ${ended.join('')}`);
    await flow.sleep('last', '1h');
  };
  await testFlow(run, {}, { replay: true });
  assert.deepEqual(orders, Array(3).fill('soon bcbaca'));
});

test('a step that loses a race is told to stop, and a replay does not run it again', async () => {
  const run = async (flow: Flow) => {
    const slow = flow.step('slow', unreachable);
    await flow.race([slow, flow.sleep('deadline', '1m')]);
    await flow.sleep('after', '1m');
    return (await errorOf(slow))?.type;
  };
  const result = await testFlow(run, {}, { steps: { slow: ({ wait }) => wait('1h') }, replay: true });
  assert.deepEqual([result.output, result.steps, result.elapsed], ['urn:penstock:abandoned', ['slow'], 2 * MINUTE]);
});

test('a listen that loses a race gives its event back, though it had already taken it', async () => {
  const run = async (flow: Flow) => {
    const calls = [flow.listen('first', 'note'), flow.sleep('deadline', '1m')];
    await flow.sleep('busy', '1h');
    return [await flow.race(calls), await flow.listen('second', 'note')];
  };
  const { output } = await testFlow(run, {}, { events: [{ type: 'note', data: 'hello', after: '2m' }], replay: true });
  assert.deepEqual(output, [null, 'hello']);
});

test('a cancel that a step outlasts goes to the next call, and not only to a wait that lost long ago', async () => {
  let caught: unknown;
  const run = async (flow: Flow) => {
    await Promise.race([flow.sleep('short', 1), flow.sleep('stale', '1d')]);
    await flow.step('stubborn', unreachable);
    caught = await errorOf(flow.step('next', unreachable));
  };
  const steps = { stubborn: ({ wait }: StubTools) => wait(HOUR).catch(() => 'done') };
  const result = await testFlow(run, {}, { steps, cancelAfter: '1m' });
  assert.deepEqual([result.status, result.steps], ['cancelled', ['stubborn']]);
  assert.ok(caught instanceof FlowCancelledError);
});

test('an error names the step in its chain of causes, once the steps in flight are saved', async () => {
  const run = async (flow: Flow) => {
    await Promise.all([flow.step('bad', unreachable), flow.step('slow', unreachable)]).catch((cause: unknown) => {
      throw new Error('outer', { cause: new Error('inner', { cause }) });
    });
  };
  const { error, elapsed } = await testFlow(run, {}, { steps: { slow: ({ wait }) => wait('1m') }, runSteps: true });
  assert.deepEqual([error?.message, error?.step, elapsed], ['outer', 'bad#1', MINUTE]);
});

test('calls that the function does not await still end, and their failure faults the flow', async () => {
  const run = (flow: Flow, shouldFail: boolean) => {
    void flow.emit('announce', { type: 'done' });
    void flow.step('forgotten', () => (shouldFail ? unreachable() : null));
    return 'returned';
  };
  const { output, steps, emitted } = await testFlow(run, false);
  assert.deepEqual([output, steps, emitted], ['returned', ['forgotten'], [{ type: 'done' }]]);
  const { error } = await testFlow(run, true);
  assert.ok(error instanceof CallError);
  assert.equal(error.step, 'forgotten#1');
});

void test('a flow takes an event that it has emitted only by correlation', async () => {
  const echo = async (flow: Flow, correlate: Record<string, string | null>) => {
    await flow.emit('say', { type: 'said', data: 7, subject: 'it' });
    return flow.listen('hear', 'said', { correlate, timeout: '1 s' });
  };
  assert.equal((await testFlow(echo, { '.subject': 'it' })).output, 7);
  assert.equal((await testFlow(echo, {})).elapsed, 1000);
  assert.match((await testFlow(echo, { '.subject': null })).error?.message ?? '', /null/);
});

void test('`runSteps: false` runs no step even in a test without stubs', async () => {
  const charge = (flow: Flow) => flow.step('charge', () => assert.fail('it ran'));
  await assert.rejects(testFlow(charge, null, { runSteps: false }), /`charge` has no stub/);
});

void test('an async condition of a retry is refused, since it would retry every error', async () => {
  const retry = { attempts: 3, when: (() => Promise.resolve(false)) as never };
  const { steps, error } = await testFlow((flow) => flow.step('charge', () => assert.fail(), { retry }), null);
  assert.deepEqual(steps, ['charge']);
  assert.match(error?.message ?? '', /must not be async/);
});

void test('a sleep until a time that has passed ends at once', async () => {
  const { status, elapsed } = await testFlow((flow) => flow.sleep('late', -5000), null);
  assert.deepEqual([status, elapsed], ['completed', 0]);
});

void test('a replay that returns with a wait still open completes', async () => {
  let runs = 0;
  const run = (flow: Flow) => {
    assert.ok(++runs < 10, 'the flow is replayed without end');
    return Promise.race([flow.listen('answer', 'answered'), flow.sleep('deadline', '1h')]);
  };
  const { status, elapsed } = await testFlow(run, null, { replay: true });
  assert.deepEqual([status, elapsed], ['completed', HOUR]);
});

test('of a thrown object that is no error, only the name, the code and the message are saved', async () => {
  const config = { headers: { authorization: 'Bearer secret' } };
  const saved = async (thrown: unknown) => {
    const { error } = await testFlow((flow: Flow) => flow.step('call', () => Promise.reject(thrown as Error)), {});
    return [error?.title, error?.message, error?.traceback];
  };
  const named = { name: 'HttpError', code: 401, message: 'refused', config };
  assert.deepEqual(await saved(named), ['HttpError', '401: refused', undefined]);
  const keys = 'an object was thrown, with the keys [message, config]';
  assert.deepEqual(await saved({ message: config, config }), ['Error', keys, undefined]);
});

test('a bigint may be the key of a limit, and the data of an event', async () => {
  const id = 2n ** 62n + 1n;
  const { output, emitted } = await testFlow(async (flow: Flow) => {
    await flow.emit('tell', { type: 'seen', data: id });
    return flow.step('call', () => 'called', { limit: { name: 'vendor', key: id } });
  }, {});
  assert.deepEqual([output, emitted], ['called', [{ type: 'seen', data: id }]]);
});

test('an exception in a turn faults the instance, and does not end the process', async () => {
  const thrown = Object.defineProperty(new Error('outer'), 'cause', { get: () => assert.fail('unreadable') });
  const { status, error } = await testFlow(() => Promise.reject(thrown), {});
  assert.deepEqual([status, error?.message], ['faulted', 'unreadable']);
});

test('a class of errors as `retry.when` retries only its instances', async () => {
  class Busy extends Error {}
  for (const [when, error, tries] of [[TypeError, new TypeError(), 3], [TypeError, new Error(), 1], [Busy, new Busy(), 3]] as const) {
    let count = 0;
    const fail = () => (count++, Promise.reject(error));
    await testFlow((flow: Flow) => flow.step('fail', fail, { retry: { attempts: 3, when } }), {});
    assert.equal(count, tries);
  }
});
