import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { test } from 'node:test';

import { Client } from 'penstock';
import { TestServer } from 'penstock/testing';

import { flow, temporaryDirectory } from './support.js';

test('a client and a runner trust the certificate in a file', async (t) => {
  const directory = temporaryDirectory(t);
  const [caFile, key] = [join(directory, 'own.crt'), join(directory, 'own.key')];
  const request = 'req -x509 -newkey ed25519 -nodes -subj /CN=own -addext subjectAltName=IP:127.0.0.1'.split(' ');
  execFileSync('openssl', [...request, '-out', caFile, '-keyout', key], { stdio: 'ignore' });
  const server = await TestServer.start({ settings: { 'tls.cert': caFile, 'tls.key': key } });
  t.after(() => server.stop());
  const { url, token } = server;

  await assert.rejects(new Client({ url, token, retryFor: 0 }).count({}), /self-signed certificate/);
  assert.throws(() => new Client({ url, caFile: key }), /own\.key has no certificate/);
  const runner = server.runner({ pool: 'double', caFile });
  runner.function('double', ({ n }: { n: number }) => n * 2);
  await runner.start();
  const client = new Client({ url, token, caFile });
  await client.deploy(flow('double', [{ it: { call: 'double', with: { n: 4 } } }]));
  assert.equal(await client.run('test/double', {}), 8);
});
