import assert from 'node:assert/strict';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { after, test } from 'node:test';

import { Runner, UnauthorizedError, UnavailableError } from 'penstock';
import { TestServer } from 'penstock/testing';

import { Proxy, closedAddress } from './proxy.js';
import { Gate, attemptOf, flow, startNode, temporaryDirectory, until, userEnv } from './support.js';

const server = await TestServer.start({ settings: { 'runners.lease': '3s' } });
after(() => server.stop());
const { client } = server;
const quiet = () => undefined;

/** Deploys a flow that calls the function `it` of the pool with its name. */
async function deploy(pool: string): Promise<string> {
  return (await client.deploy(flow(pool, [{ step: { call: 'it', with: { n: '${ .n }' } } }]))).flow;
}

test('a runner is listed while it serves, and runs no more than its slots', async () => {
  const [name, gate] = [await deploy('slots'), new Gate()];
  const runner = server.runner({ pool: 'slots', slots: 3 }).function('it', gate.pass);
  await runner.start();
  const results = Promise.all(Array.from({ length: 20 }, () => client.run(name, {}, { priority: 'high' })));
  const listed = await until(async () => (await client.runners()).find((it) => it.running === 3));
  assert.deepEqual([listed.id, listed.pool, listed.functions, listed.slots], [runner.id, 'slots', ['it'], 3]);
  await until(async () => (await client.count({ flow: name, status: 'waiting' })).count === 20 && gate.entered >= 3);
  assert.equal(gate.entered, 3);
  gate.open();
  assert.deepEqual(await results, Array(20).fill('passed'));
  assert.equal(gate.entered, 20);
  await runner.stop();
  assert.ok(!(await client.runners()).some((it) => it.id === runner.id));
});

test('a function that blocks the event loop keeps its lease, and its progress is sent', async (t) => {
  const [name, flag] = [await deploy('blocking'), join(temporaryDirectory(t), 'flag')];
  const program = `
    import { existsSync } from 'node:fs';
    import { Runner } from 'penstock';
    await new Runner({ pool: 'blocking' }).function('it', (_, task) => {
      task.progress('first');
      task.progress('blocking');
      while (!existsSync(process.argv[1])) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 20);
      return task.attempt;
    }).run();`;
  startNode(t, ['--input-type=module', '--eval', program, flag], userEnv(server));
  const instance = await client.start(name);
  await until(async () => (await attemptOf(instance))?.progress === 'blocking');
  const seenAt = async () => Date.parse((await client.runners()).find((it) => it.pool === 'blocking')?.seen_at ?? '');
  const first = await seenAt();
  await until(async () => (await seenAt()) > first + 3000);
  writeFileSync(flag, '');
  assert.equal(await instance.result(), 1);
});

test('a drain takes no more work, and waits for the running function', async (t) => {
  const [name, gate, proxy] = [await deploy('drain'), new Gate(), await Proxy.start(t, server.url)];
  const runner = server.runner({ pool: 'drain', url: proxy.url }).function('it', gate.pass);
  await runner.start();
  const running = await client.start(name);
  await until(() => gate.entered);
  const stopped = runner.stop();
  await until(() => proxy.seen.some(({ body }) => body.includes('"free":0')));
  const later = await client.start(name);
  await until(() => attemptOf(later));
  gate.open();
  await stopped;
  assert.equal(await running.result(), 'passed');
  assert.deepEqual([gate.entered, (await attemptOf(later))?.status], [1, 'waiting']);
});

test('a function that outlasts the drain goes to another runner, whatever it returns on the abort', async () => {
  const name = await deploy('overdue');
  let hasAborted = false;
  const first = server.runner({ pool: 'overdue', drainTimeout: 0, log: quiet }).function('it', async (_, task) => {
    task.progress('half');
    await once(task.signal, 'abort');
    hasAborted = true;
    return 'half the work';
  });
  await first.start();
  const instance = await client.start(name);
  await until(async () => (await attemptOf(instance))?.progress);
  await first.stop();
  assert.ok(hasAborted);
  const second = server.runner({ pool: 'overdue' });
  await second.function('it', (_, task) => [task.attempt, task.lastProgress]).start();
  assert.deepEqual(await instance.result(), [1, 'half']);
});

test('SIGTERM drains, and a second signal gives the work back', async (t) => {
  const [name, proxy] = [await deploy('signals'), await Proxy.start(t, server.url)];
  const program = `
    import { setTimeout as sleep } from 'node:timers/promises';
    import { Runner } from 'penstock';
    const runner = new Runner({ pool: 'signals', url: process.argv[1], drainTimeout: Infinity });
    await runner.function('it', (_, { signal }) => sleep(1e9, undefined, { signal })).run();`;
  const runner = startNode(t, ['--input-type=module', '--eval', program, proxy.url], userEnv(server));
  const instance = await client.start(name);
  await until(() => proxy.seen.some(({ body }) => body.includes('"held":["')));
  runner.child.kill('SIGTERM');
  await until(() => proxy.seen.some(({ body }) => body.includes('"free":0')));
  assert.equal((await attemptOf(instance))?.status, 'running');
  runner.child.kill('SIGINT');
  assert.equal(await runner.exited, 0, runner.output);
  await until(async () => (await attemptOf(instance))?.status === 'waiting');
});

test('a lost reply neither loses an attempt nor repeats a function', async (t) => {
  const [name, proxy] = [await deploy('lossy'), await Proxy.start(t, server.url)];
  let runs = 0;
  const runner = server.runner({ pool: 'lossy', url: proxy.url, log: quiet });
  await runner.function('it', (_, task) => [++runs, task.attempt]).start();

  const attempt = proxy.loseOnce((_, reply) => reply.includes('idempotency_key'));
  assert.deepEqual(await client.run(name), [1, 1]);
  assert.ok(attempt.isLost);
  proxy.loseOnce(({ body }) => body.includes('"output":[2,1]'));
  assert.deepEqual(await client.run(name), [2, 1]);
  await until(() => proxy.seen.filter(({ body }) => body.includes('"output":[2,1]')).length === 2);
  await runner.stop();
  assert.equal(runs, 2);
});

test('a runner passes over hosts that are down or silent, and logs no token and no input', async (t) => {
  const [name, gate, proxy] = [await deploy('moving'), new Gate(), await Proxy.start(t, server.url)];
  const lines: string[] = [];
  let token = '';
  const url = [await closedAddress(t), proxy.url, server.url];
  const runner = server.runner({ pool: 'moving', url, log: (line) => lines.push(line) });
  await runner.function('it', (_, task) => ((token = task.token), gate.pass())).start();
  const instance = await client.start(name, { n: 'private' });
  await until(() => gate.entered);
  proxy.isStalled = true;
  gate.open();
  assert.equal(await instance.result(), 'passed');
  await until(() => lines.includes(`connected to ${server.url}`));
  assert.match(lines.join('\n'), /ECONNREFUSED[^]*no reply in time/);
  for (const secret of [server.token, token, 'private']) assert.ok(!lines.join().includes(secret));
});

test('a runner that stops with results that no host has taken says so', async (t) => {
  const [name, gate, proxy] = [await deploy('cut-off'), new Gate(), await Proxy.start(t, server.url)];
  const runner = server.runner({ pool: 'cut-off', url: proxy.url, log: quiet }).function('it', gate.pass);
  await runner.start();
  await client.start(name);
  await until(() => gate.entered);
  proxy.answer = () => [503];
  gate.open();
  await until(() => proxy.seen.some(({ body }) => body.includes('"output"')));
  await assert.rejects(runner.stop({ drainTimeout: 0 }), UnavailableError);
});

test('a runner that has reached no host can be stopped', async (t) => {
  const runner = new Runner({ url: await closedAddress(t), pool: 'none', log: quiet }).function('it', quiet);
  await assert.doesNotReject(Promise.all([runner.start(), runner.stop()]));
});

test('a runner that is refused stops with the reason', async () => {
  const runner = server.runner({ pool: 'refused', token: 'wrong' }).function('it', quiet);
  await assert.rejects(runner.run(), UnauthorizedError);
});

test('mistakes in setting a runner up are refused at once', async () => {
  assert.throws(() => server.runner({ pool: 'p', slots: 0 }), /`slots`/);
  const runner = server.runner({ pool: 'p' });
  await assert.rejects(runner.start(), /at least one function/);
  assert.throws(() => runner.function('it', quiet).function('it', quiet), /already has/);
  await runner.start();
  assert.throws(() => runner.function('late', quiet), /before the runner starts/);
  await assert.rejects(runner.start(), /already been started/);
});
