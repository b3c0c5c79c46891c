import assert from 'node:assert/strict';
import { once } from 'node:events';
import { after, test } from 'node:test';
import { inspect } from 'node:util';

import { CancelledError, Client, Failure, NotFoundError, type RunnerFunction, type Task } from 'penstock';
import { TestServer } from 'penstock/testing';
import { z } from 'zod';

import { attemptOf, faultOf, flow, until } from './support.js';

const server = await TestServer.start({ settings: { 'max.request': '1MiB' } });
after(() => server.stop());
const { client } = server;

const call = { call: 'it', with: { value: '${ .value }' } };
let pools = 0;

/** Deploys a flow that calls `run` in a pool of its own, and gives the flow's name. */
async function offer(run: RunnerFunction<{ value: number }>, task: object = call): Promise<string> {
  const pool = `pool-${++pools}`;
  await client.deploy(flow(pool, [{ step: task }]));
  await server.runner({ pool }).function('it', run).start();
  return `test/${pool}`;
}

test('a function gets its input and its task, and its result is the output', async () => {
  let seen: Task | undefined;
  const name = await offer(({ value }, task) => ((seen = task), value));
  const value = { text: 'é😀', id: 2n ** 64n + 1n, list: [null, 1.5] };
  const instance = await client.start(name, { value }, { priority: 'high' });
  assert.deepEqual(await instance.result(), value);
  assert.ok(seen?.idempotencyKey);
  assert.deepEqual([seen.instance, seen.priority, seen.attempt, seen.lastProgress], [instance.id, 'high', 1, null]);
  assert.ok(!inspect(seen).includes(seen.token));
  const copy = { ...seen };
  assert.deepEqual([copy.idempotencyKey, copy.signal, copy.token], [seen.idempotencyKey, seen.signal, undefined]);
  assert.equal(await client.run(await offer(() => undefined)), null);
});

test('a Failure is an error for catch, and the retry has the same key', async () => {
  const keys = new Set<string>();
  const type = 'https://shop.example/busy';
  const retry = { errors: { with: { type, status: 503 } }, retry: { limit: { attempt: { count: 1 } } } };
  const name = await offer(
    (_, task) => {
      keys.add(task.idempotencyKey);
      throw new Failure(`attempt ${task.attempt}`, { type, status: 503, title: 'Busy' });
    },
    { try: [{ call }], catch: retry },
  );
  const { title, detail } = await faultOf(client.run(name));
  assert.deepEqual([title, detail, keys.size], ['Busy', 'attempt 2', 1]);
});

test('retryAfter is in milliseconds', async () => {
  const fail = () => Promise.reject(new Failure('later', { retryAfter: 600_000 }));
  const instance = await client.start(await offer(fail, { try: [{ call }], catch: { retry: { delay: 'PT1S' } } }));
  const entry = await until(async () => (await instance.history()).find((it) => it.retry_at));
  assert.equal(Math.round((Date.parse(entry.retry_at ?? '') - Date.parse(entry.finished_at)) / 60_000), 10);
});

test('whatever else is thrown becomes a runtime error', async () => {
  const thrown = [new RangeError('boom', { cause: new Error('root') }), 'text', new Error('😀'.slice(1))];
  const name = await offer(({ value }) => {
    throw thrown[value] as Error;
  });
  const fault = await faultOf(client.run(name, { value: 0 }));
  assert.deepEqual([fault.type.split('/').at(-1), fault.status], ['runtime', 500]);
  assert.deepEqual([fault.title, fault.detail], ['RangeError', 'boom']);
  assert.match(fault.traceback ?? '', /functions\.test\.ts[^]*Caused by: Error: root/);
  assert.equal((await faultOf(client.run(name, { value: 1 }))).detail, 'text');
  assert.equal((await faultOf(client.run(name, { value: 2 }))).detail, '\ufffd');
});

test('a result that cannot be sent fails its own attempt alone', async () => {
  const cases: [() => unknown, RegExp][] = [
    [() => ({ ratio: NaN }), /the result\.ratio is NaN/],
    [() => new Map(), /the result is an object of the type Map/],
    [() => 'é'.repeat(600_000), /too large/],
    [() => JSON.parse('['.repeat(122) + ']'.repeat(122)) as unknown, /nest|deep/],
    [() => Promise.reject(new Failure('odd', { status: NaN })), /status is NaN/],
    [() => Promise.reject(new Failure('odd', { status: -1.5 })), /./],
  ];
  const name = await offer(({ value }) => cases[value]?.[0]() ?? 'fine');
  for (const [value, [, reason]] of cases.entries()) {
    assert.match((await faultOf(client.run(name, { value }))).detail ?? '', reason);
  }
  assert.equal(await client.run(name, { value: -1 }), 'fine');
});

test('results that do not fit one request go in several', async () => {
  const gate = new EventTarget();
  let [running, runs] = [0, 0];
  const name = await offer(
    async () => {
      runs++;
      if (++running === 4) gate.dispatchEvent(new Event('open'));
      else await once(gate, 'open');
      return 'x'.repeat(700_000);
    },
    { ...call, output: { as: 'length' } },
  );
  assert.deepEqual(await Promise.all([1, 2, 3, 4].map(() => client.run(name))), Array(4).fill(700_000));
  assert.equal(runs, 4);
});

test('a schema checks the input, converts it and gives it its type', async () => {
  await client.deploy(flow('checked', [{ step: call }]));
  const input = z.object({ value: z.object({ words: z.string().transform((text) => text.split(' ')) }) });
  const runner = server.runner({ pool: 'checked' });
  await runner.function('it', { input }, ({ value }) => (value.words satisfies string[]).length).start();
  assert.equal(await client.run('test/checked', { value: { words: 'a b c' } }), 3);
  const { type, status, detail } = await faultOf(client.run('test/checked', { value: { words: 7 } }));
  assert.deepEqual([type.split('/').at(-1), status], ['validation', 400]);
  assert.match(detail ?? '', /^input\.value\.words: /);
});

test('the latest progress is shown, and a cancel aborts the signal', async () => {
  let reason: unknown;
  const name = await offer(async (_, { progress, signal }) => {
    for (let page = 1; page <= 1000; page++) progress({ page });
    await once(signal, 'abort');
    reason = signal.reason;
    throw new Error('the error of some library');
  });
  const instance = await client.start(name);
  await until(async () => inspect((await attemptOf(instance))?.progress) === '{ page: 1000 }');
  await instance.cancel();
  await assert.rejects(instance.result(), CancelledError);
  assert.equal((await until(() => reason as Error | undefined)).name, 'AbortError');
});

test('progress above 64 KiB throws in the function', async () => {
  const name = await offer((_, task) => task.progress('x'.repeat(65_535)));
  assert.match((await faultOf(client.run(name))).detail ?? '', /may take 64 KiB/);
});

test('a deferred attempt is ended by a client that has only its token', async () => {
  const tokens = new Map<string, string>();
  const name = await offer((_, task) => {
    tokens.set(task.instance, task.token);
    for (const stage of ['asking', 'asked']) task.progress(stage);
    task.defer();
  });
  const [completed, failed] = [await client.start(name), await client.start(name)];
  for (const it of [completed, failed]) await until(async () => (await attemptOf(it))?.status === 'deferred');
  assert.equal((await attemptOf(completed))?.progress, 'asked');

  const stranger = new Client({ url: server.url, token: '' });
  await stranger.complete(tokens.get(completed.id) ?? '', { signed: true });
  await stranger.fail(tokens.get(failed.id) ?? '', new Failure('declined', { status: 402 }));
  assert.deepEqual(await completed.result(), { signed: true });
  assert.equal((await faultOf(failed.result())).status, 402);
  await assert.rejects(stranger.complete('unknown'), NotFoundError);
});
