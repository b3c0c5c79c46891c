// Namespaces, reasons and the audit log.

import assert from 'node:assert/strict';
import { test } from 'node:test';

import { CancelledError, Client, NotFoundError } from 'penstock';
import { TestServer } from 'penstock/testing';

import { flow } from './support.js';

const NAP = flow('nap', [{ nap: { wait: 'PT1H' } }]);

async function all<Item>(items: AsyncIterable<Item>): Promise<Item[]> {
  const gathered = [];
  for await (const item of items) gathered.push(item);
  return gathered;
}

test('each change is in the audit log with its reason', async () => {
  await using server = await TestServer.start();
  const { client } = server;
  const why = (action: string) => ({ reason: `${action}: 100% sure,\nžluť` });
  await client.deploy(NAP, why('deploy'));
  const instance = await client.start('test/nap');
  await instance.setPriority('low', why('priority'));
  await instance.suspend(why('suspend'));
  await instance.resume(why('resume'));
  await instance.cancel(why('cancel'));
  await assert.rejects(instance.result(), CancelledError);
  await instance.delete(why('purge'));
  await client.request('POST', '/v1/flows/test/nap/disable', why('disable'));

  const actions = ['disable', 'purge', 'cancel', 'resume', 'suspend', 'priority', 'start', 'deploy'];
  const entries = await all(client.audit({ flow: 'test/nap', after: new Date(Date.now() - 86_400_000) }));
  assert.deepEqual(
    entries.map(({ action, reason }) => [action, reason]),
    actions.map((action) => [action, action === 'start' ? null : why(action).reason]),
  );
});

test('a filter or a token narrows a client to some namespaces', async () => {
  await using server = await TestServer.start();
  const { client } = server;
  const body = { name: 'shop-ci', role: 'admin', namespaces: ['shop'] };
  const { token } = await client.request<{ token: string }>('POST', '/v1/tokens', { body });
  const team = new Client({ url: server.url, token });
  await client.deploy(NAP);
  await team.deploy(NAP.replace('"test"', '"shop"'));
  const own = await team.startBatch(Array.from({ length: 101 }, () => ({ flow: 'shop/nap' })));
  const other = await client.start('test/nap');

  const listed = await all(client.list({ namespace: 'shop' }));
  assert.deepEqual(listed.map(({ id }) => id).sort(), own.map(({ id }) => id).sort());
  assert.deepEqual([(await client.count({ namespace: 'shop,test' })).count, (await team.count()).count], [102, 101]);
  const starts = await all(client.audit({ namespace: 'shop', action: 'start' }));
  assert.deepEqual(starts.map(({ actor }) => actor), Array(101).fill('shop-ci'));
  await assert.rejects(team.instance(other.id).get(), NotFoundError);
});
