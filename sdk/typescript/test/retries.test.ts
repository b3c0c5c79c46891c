import assert from 'node:assert/strict';
import { type TestContext, after, test } from 'node:test';

import { ApiError, Client, type ClientOptions, UnavailableError } from 'penstock';
import { TestServer } from 'penstock/testing';

import { Proxy, closedAddress } from './proxy.js';
import { flow, until } from './support.js';

const server = await TestServer.start();
after(() => server.stop());
const { token } = server;

const hear = { listen: { to: { one: { with: { type: 'go' } } } }, output: { as: '.[0]' } };
await server.client.deploy(flow('listen', [{ hear }]));

async function throughProxy(t: TestContext, options: ClientOptions = {}) {
  const proxy = await Proxy.start(t, server.url);
  return { proxy, client: new Client({ url: proxy.url, token, ...options }) };
}

test('a start whose reply is lost makes one instance', async (t) => {
  const { proxy, client } = await throughProxy(t);
  await server.client.deploy(flow('once', [{ echo: { set: '${ . }' } }]));
  const starts = [
    () => client.start('test/once'),
    () => client.run('test/once'),
    () => client.startBatch([{ flow: 'test/once' }, { flow: 'test/once' }]),
  ];
  for (const start of starts) {
    proxy.loseOnce();
    await start();
  }
  assert.equal(proxy.seen.length, 6);
  assert.equal((await client.count({ flow: 'test/once' })).count, 4);
});

test('an event whose reply is lost is stored once', async (t) => {
  const { proxy, client } = await throughProxy(t);
  proxy.loseOnce();
  assert.equal((await client.publish({ type: 'lost' })).duplicate, true);
  const { events } = await client.request<{ events: unknown[] }>('GET', '/v1/events', { query: { type: 'lost' } });
  assert.equal(events.length, 1);
});

test('an event that completes its instance is accepted although its reply is lost', async (t) => {
  const { proxy, client } = await throughProxy(t);
  const { id } = await server.client.start('test/listen');
  let hasCompleted = false;
  proxy.loseOnce();
  proxy.answer = () => (proxy.seen.length > 1 && !hasCompleted ? [503] : undefined);
  const sent = client.instance(id).send({ type: 'go', data: 1 });
  assert.equal(await server.client.instance(id).result(), 1);
  hasCompleted = true;
  assert.equal((await sent).duplicate, true);
});

test('a command whose reply is lost is not repeated', async (t) => {
  const { proxy, client } = await throughProxy(t);
  const original = await server.client.start('test/listen');
  await original.send({ type: 'go' });
  await original.result();
  const before = (await client.count()).count;
  proxy.loseOnce();
  await assert.rejects(client.instance(original.id).rerun({ from: 'hear' }), {
    name: 'UnavailableError',
    mayHaveApplied: true,
  });
  assert.equal((await client.count()).count, before + 1);
});

test('a command goes to the next host if the first refuses the connection', async (t) => {
  const { id } = await server.client.start('test/listen');
  await new Client({ url: [await closedAddress(t), server.url], token, retryFor: 0 }).instance(id).cancel();
  await until(async () => (await server.client.instance(id).get()).status === 'cancelled');
});

test('a read goes to the next host if the first is silent or stopping', async (t) => {
  const [silent, stopping] = [await Proxy.start(t, server.url), await Proxy.start(t, server.url)];
  silent.isStalled = true;
  stopping.answer = () => [503];
  const client = new Client({ url: [silent.url, stopping.url, server.url], token, timeout: 500 });
  assert.deepEqual(await client.request('GET', '/v1/caller'), await server.client.request('GET', '/v1/caller'));
  assert.ok(silent.seen.length > 0 && stopping.seen.length > 0);
});

test('a client that reaches no host says that nothing was done', async (t) => {
  const client = new Client({ url: await closedAddress(t), token, retryFor: 50 });
  await assert.rejects(client.start('test/listen'), { name: 'UnavailableError', mayHaveApplied: false });
});

test('a start that finds no room fails at once', async (t) => {
  const { proxy, client } = await throughProxy(t);
  proxy.answer = () => [429];
  await assert.rejects(client.start('test/listen', {}, { mode: 'foreground' }), UnavailableError);
  assert.equal(proxy.seen.length, 1);
});

test('the token does not follow a redirect', async (t) => {
  const { proxy, client } = await throughProxy(t);
  const elsewhere = await Proxy.start(t, server.url);
  proxy.answer = ({ path }) => [307, { location: elsewhere.url + path }];
  await assert.rejects(client.count(), (error) => error instanceof ApiError && error.status === 307);
  assert.deepEqual(elsewhere.seen, []);
});
