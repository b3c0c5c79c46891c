import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';

import * as penstock from 'penstock';
import { TestServer } from 'penstock/testing';

import { faultOf, flow, until } from './support.js';

const server = await TestServer.start();
after(() => server.stop());
const { client } = server;

const listen = { listen: { to: { one: { with: { type: 'go' } } } }, output: { as: '.[0]' } };
await client.deploy(flow('echo', [{ echo: { set: '${ . }' } }]));
await client.deploy(flow('listen', [{ hear: listen }]));
await client.deploy(flow('divide', [{ divide: { set: '${ ($context.top // 12) / .by }' } }]));

async function startWaiting(name = 'test/listen') {
  const instance = await client.start(name);
  await until(async () => (await instance.get()).status === 'waiting');
  return instance;
}

test('a start gives its result, and the same key the same instance', async () => {
  const key = 'a/b?c=d&e #é+';
  const first = await client.start('test/echo', { n: 1 }, { key, priority: 'high', fairnessKey: 'tenant' });
  assert.deepEqual(await first.result(), { n: 1 });
  assert.equal((await client.start('test/echo', { n: 1 }, { key })).id, first.id);
  await assert.rejects(client.start('test/echo', { n: 2 }, { key }), penstock.ConflictError);

  const found = [];
  for await (const it of client.list({ key })) found.push([it.id, it.priority, it.fairness_key]);
  assert.deepEqual(found, [[first.id, 'high', 'tenant']]);
});

test('an input is {} if left out, and otherwise arrives unchanged', async () => {
  assert.deepEqual(await client.run('test/echo'), {});
  for (const input of [null, false, { id: 2n ** 63n + 1n, ratio: 2 ** 60 }]) {
    assert.deepEqual(await client.run('test/echo', input), input);
  }
  await assert.rejects(client.run('test/echo', { n: NaN }), /input\.n is NaN/);
});

test('a batch starts in order, and listings and histories go past their first page', async () => {
  const labelled = { set: '${ . }', metadata: { penstock: { labels: { parity: '${ "p & \\(. % 2)" }' } } } };
  await client.deploy(flow('many', [{ echo: labelled }]));
  const numbers = [...Array(120).keys()];
  const instances = await client.startBatch(numbers.map((input) => ({ flow: 'test/many', input })));
  assert.deepEqual(await Promise.all(instances.map((it) => it.result())), numbers);

  const listed = [];
  for await (const { id } of client.list({ flow: 'test/many', createdAfter: new Date(0) })) listed.push(id);
  assert.deepEqual(listed.sort(), instances.map((it) => it.id).sort());
  const odd = await client.count({ labels: { parity: 'p & 1' } }, { groupBy: 'status' });
  assert.deepEqual(odd, { count: 60, groups: { completed: 60 } });
  assert.equal((await client.count({ flow: 'test/many', finishedBefore: new Date(1000) })).count, 0);

  const loop = { for: { in: '[range(1200)]' }, do: [{ pass: { set: '${ $item }' } }] };
  await client.deploy(flow('long', [{ loop }]));
  const long = await client.start('test/long');
  await long.result();
  assert.equal((await long.history()).filter((entry) => entry.task.endsWith('/pass')).length, 1200);
});

test('events are published, or sent to one instance', async () => {
  const [one, other] = [await startWaiting(), await startWaiting()];
  await one.send({ type: 'go', data: 'sent' });
  assert.equal(await one.result(), 'sent');
  const event = { type: 'go', data: 'published', id: 'e-1', source: '/test' };
  assert.deepEqual(await client.publish(event), { id: 'e-1', source: '/test', duplicate: false });
  assert.equal(await other.result(), 'published');
  const accepted = await client.publishBatch([event, { type: 'other' }]);
  assert.deepEqual([accepted[0]?.duplicate, accepted[1]?.duplicate], [true, false]);
});

test('an instance is suspended, resumed, raised, cancelled and deleted', async () => {
  const instance = await startWaiting();
  const result = assert.rejects(instance.result(), penstock.CancelledError);
  await instance.suspend();
  await until(async () => (await instance.get()).status === 'suspended');
  await instance.edit({ context: { note: 1 }, reason: 'a test' });
  assert.deepEqual((await instance.state()).context, { note: 1 });
  assert.notEqual((await instance.resume()).status, 'suspended');
  assert.equal((await instance.setPriority('low')).priority, 'low');
  await instance.cancel({ force: true });
  await result;
  await instance.delete();
  await assert.rejects(instance.get(), penstock.NotFoundError);
});

test('a faulted instance is retried, skipped or run again', async () => {
  const retried = await client.start('test/divide', { by: 0 });
  const skipped = await client.start('test/divide', { by: 0 });
  for (const instance of [retried, skipped]) assert.match((await faultOf(instance.result())).type, /expression$/);
  await retried.retry({ input: { by: 4 } });
  assert.equal(await retried.result(), 3);
  await skipped.skip({ output: 'skipped' });
  assert.equal(await skipped.result(), 'skipped');
  const again = await retried.rerun({ from: 'divide', input: { by: 2 }, context: { top: 10 } });
  assert.equal(await again.result(), 5);
  assert.equal((await again.get()).rerun_of, retried.id);
});

test('a migration tells its conflicts, and moves the instance once it has a map', async () => {
  await client.deploy(flow('moving', [{ hear: listen }]));
  const instance = await startWaiting('test/moving');
  await client.deploy(flow('moving', [{ renamed: listen }], '2.0.0'));
  await assert.rejects(
    instance.migrate(),
    (error) => error instanceof penstock.ConflictError && error.problem.conflicts?.[0]?.task === 'hear',
  );
  await instance.migrate({ map: { hear: 'renamed' }, dryRun: true });
  assert.equal((await instance.get()).version, '1.0.0');
  await instance.migrate({ map: { hear: 'renamed' } });
  await until(async () => (await instance.get()).version === '2.0.0');
  await instance.cancel();
});

test('a deploy tells what is wrong with a flow, and replaces a version only when asked', async () => {
  await assert.rejects(
    client.deploy(flow('bad', [{ what: { nonsense: 1 } }])),
    (error) => error instanceof penstock.InvalidError && error.problem.diagnostics?.[0]?.line === 1,
  );
  await client.deploy(flow('twice', [{ a: { set: { n: 1 } } }]));
  const other = flow('twice', [{ a: { set: { n: 2 } } }]);
  await assert.rejects(client.deploy(other), penstock.ConflictError);
  assert.equal((await client.deploy(other, { replace: true })).changed, true);
});

test('refusals have their types, and an id cannot name another route', async () => {
  await assert.rejects(client.start('test/missing'), penstock.NotFoundError);
  await assert.rejects(new penstock.Client({ url: server.url, token: 'wrong' }).count(), penstock.UnauthorizedError);
  await assert.rejects(client.count({ staus: 'faulted' } as penstock.Filter), penstock.InvalidError);
  const { id } = await client.start('test/echo');
  await assert.rejects(client.instance(`${id}/state`).get(), penstock.ApiError);
  assert.throws(() => client.instance('..'), TypeError);
  assert.throws(() => new penstock.Client('localhost:7878'), /`url` must be/);
});

test('a signal stops the wait for a result, and leaves the instance', async () => {
  const [instance, controller, reason] = [await startWaiting(), new AbortController(), new Error('enough')];
  const result = instance.result({ signal: controller.signal });
  controller.abort(reason);
  await assert.rejects(result, reason);
  assert.equal((await instance.get()).status, 'waiting');
});

test('request reaches the other routes', async () => {
  const body = { concurrency: 3 };
  assert.equal((await client.request<typeof body>('PATCH', '/v1/limits/vendor', { body })).concurrency, 3);
  await client.request('GET', '/v1/flows/test/echo', { query: { version: '1.0.0' } });
  const missing = client.request('GET', '/v1/flows/test/echo', { query: { version: '9.0.0' } });
  await assert.rejects(missing, penstock.NotFoundError);
});

test('a test server says why it cannot start, and is gone once it has stopped', async () => {
  await assert.rejects(TestServer.start({ binary: './no-such-binary' }), /set PENSTOCK_BIN/);
  await assert.rejects(TestServer.start({ settings: { nonsense: 1 } }), /nonsense/);
  const other = await TestServer.start();
  await other.stop();
  await assert.rejects(new penstock.Client({ url: other.url, retryFor: 0 }).count(), penstock.UnavailableError);
});

test('a start may wait for a time or bring an event', async () => {
  const later = await client.start('test/echo', {}, { startAt: new Date('2100-01-01T10:00:00Z') });
  assert.equal((await later.get()).start_at?.slice(0, 19), '2100-01-01T10:00:00');
  assert.equal((await (await client.start('test/echo', {}, { delay: '1h' })).get()).waiting_for[0]?.kind, 'start');
  await assert.rejects(client.start('test/echo', {}, { delay: 1, startAt: new Date() }), /not both/);
  await assert.rejects(client.start('test/echo', {}, { fairnessWeight: 0 }), /from 1 to 1000/);

  const first = await client.start('test/listen', {}, { key: 'signalled', event: { type: 'other' } });
  assert.equal(await client.run('test/listen', {}, { key: 'signalled', event: { type: 'go', data: 7 } }), 7);
  assert.equal(await first.result(), 7);
});

test('a schedule is triggered, and backfilled once', async () => {
  await client.deploy(`document: { dsl: '1.0.3', namespace: test, name: yearly, version: '1.0.0' }
schedule: { cron: '0 0 1 1 *' }
do: [it: { set: '\${ $workflow.scheduledAt.iso8601[:4] }' }]`);
  const runs = await client.backfill('test/yearly', { from: '2020-01-01', to: new Date('2021-06-01') });
  assert.deepEqual(await Promise.all(runs.map(({ id }) => client.instance(id).result())), ['2020', '2021']);
  const again = await client.backfill('test/yearly', { from: '2021-01-01', to: '2022-01-01' });
  assert.deepEqual([again[0]?.new, again[1]?.new], [false, true]);
  const [keyed] = await client.backfill('test/yearly', { from: '2021-01-01', to: '2021-01-01', key: 'again' });
  assert.equal(keyed?.new, true);
  const triggered = await client.trigger('test/yearly', { priority: 'high', key: 'once' });
  assert.equal((await client.trigger('test/yearly', { key: 'once' })).id, triggered.id);
});

test('every method refuses an unknown option', async () => {
  type Options = Required<penstock.Abortable & penstock.Explained> & { from: string; context: null; env: never; cause: null };
  const [it, event] = [await startWaiting(), { type: 'other' }];
  const wrong = { timeout: 200 } as unknown as Options;
  const methods = ['result', 'get', 'state', 'history', 'cancel', 'suspend', 'resume', 'retry', 'skip', 'migrate'] as const;
  const calls = [
    ...[...methods, ...(['rerun', 'edit', 'delete'] as const)].map((method) => () => it[method](wrong)),
    () => it.send(event, wrong),
    () => it.setPriority('low', wrong),
    () => client.startBatch([], wrong),
    () => client.list({}, wrong).next(),
    () => client.audit({}, wrong).next(),
    () => client.count({}, wrong),
    () => client.publish(event, wrong),
    () => client.deploy('', wrong),
    () => client.runners(wrong),
    () => client.complete('token', null, wrong),
    () => client.fail('token', new Error(), wrong),
    () => client.request('GET', '/v1/runners', wrong),
    () => TestServer.start(wrong),
    () => new penstock.Failure('busy', wrong),
  ];
  for (const call of calls) {
    const late = sleep(2000, undefined, { ref: false });
    await assert.rejects(async () => Promise.race([call(), late]), /has no option `timeout`/, call.toString());
  }
});

test('an event takes extension attributes, and no other unknown property', async () => {
  await client.deploy(flow('envelope', [{ hear: { ...listen, listen: { ...listen.listen, read: 'envelope' } } }]));
  const instance = await startWaiting('test/envelope');
  for (const wrong of [{ payload: 1 }, { attributes: { tenant: 'a' } }, { dataSchema: 'urn:x' }]) {
    await assert.rejects(instance.send({ type: 'go', ...wrong }), TypeError);
    await assert.rejects(client.publish({ type: 'go', ...wrong }), TypeError);
    await assert.rejects(client.start('test/echo', {}, { event: { type: 'go', ...wrong } }), TypeError);
  }
  await instance.send({ type: 'go', tenant: 'a', hops: 2, time: new Date(0), data_base64: 'AA==', absent: undefined });
  const { tenant, hops } = (await instance.result()) as penstock.CloudEvent;
  assert.deepEqual([tenant, hops], ['a', 2]);
});

test('an empty condition is refused, since it would match every instance', async () => {
  for (const filter of [{ status: [] }, { flow: '' }, { labels: { tenant: undefined } }] as unknown as penstock.Filter[]) {
    await assert.rejects(client.count(filter), TypeError);
    await assert.rejects(async () => client.list(filter).next(), TypeError);
  }
  await assert.rejects(async () => client.audit({ actor: '' }).next(), TypeError);
});

test("a failure's retryAfter is a duration", () => {
  const read = (retryAfter: unknown) => new penstock.Failure('busy', { retryAfter: retryAfter as never }).retryAfter;
  assert.deepEqual([2000, '2s', 'PT2S', null, NaN].map(read), [2000, 2000, 2000, undefined, undefined]);
  for (const wrong of ['2000', 'soon', new Date()]) assert.throws(() => read(wrong), TypeError);
});

test('a label with empty text is refused as a filter', async () => {
  await assert.rejects(async () => client.count({ labels: { tenant: '' } }), /`tenant` has no value/);
});
