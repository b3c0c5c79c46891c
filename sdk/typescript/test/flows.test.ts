// Flows as code against a real engine. Each test has a pool and a flow of its own, so that they can run side by side.

import assert from 'node:assert/strict';
import { once } from 'node:events';
import { after, describe, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';

import {
  CallError,
  CancelledError,
  Failure,
  type Flow,
  FlowCancelledError,
  type FlowFunction,
  type FlowOptions,
  type InstanceHandle,
  type RunnerOptions,
  type Step,
  UnauthorizedError,
} from 'penstock';
import { TestServer } from 'penstock/testing';
import { z } from 'zod';

import { Proxy } from './proxy.js';
import { Gate, attemptOf, faultOf, flow as yamlFlow, startNode, until, userEnv } from './support.js';

const server = await TestServer.start({ settings: { 'runners.lease': '3s', 'max.request': '1MiB' } });
after(() => server.stop());
const { client } = server;
const quiet = () => undefined;
const typeOf = (error: unknown) => (error as CallError).type;

/** Starts a runner for the pool `name`, with the flow `test/NAME`. */
async function serve<Input>(
  name: string,
  run: FlowFunction<Input>,
  options: FlowOptions<Input> = {},
  runnerOptions: Partial<RunnerOptions> = {},
) {
  const runner = server.runner({ pool: name, log: quiet, ...runnerOptions }).flow(`test/${name}`, options, run);
  await runner.start();
  return runner;
}

/** Steps that give their own names, and note that they ran. */
class Trace {
  readonly ran: string[] = [];

  step(flow: Flow, name: string): Promise<string> {
    return flow.step(name, () => (this.ran.push(name), name));
  }
}

/** Waits until the flow has given up its slot, and waits for a request of this kind. */
function untilPaused(instance: InstanceHandle, kind = 'event'): Promise<unknown> {
  return until(async () => {
    const isWaiting = (await instance.get()).waiting_for.some((wait) => wait.kind === kind);
    return isWaiting && (await attemptOf(instance))?.status !== 'running';
  });
}

const read = <Body>(instance: InstanceHandle, what: string) =>
  client.request<Body>('GET', `/v1/instances/${instance.id}/${what}`);

/** With one slot a flow pauses at every wait, and with no cache every resumption is a replay. */
const PAUSING = { slots: 1 };
const REPLAYING = { slots: 1, cachedFlows: 0 };

void describe('flows as code', { concurrency: 6 }, () => {
  test('after a runner is killed, only the step in flight runs again, under its key', async (t) => {
    const program = `
      import { Runner } from 'penstock';
      await new Runner({ pool: 'killed' }).flow('test/killed', {}, async (flow) => {
        await flow.step('first', () => 'from the dead runner');
        await flow.step('second', (step) => new Promise(() => console.log('key', step.idempotencyKey)));
      }).run();`;
    const first = startNode(t, ['--input-type=module', '--eval', program], userEnv(server));
    await until(() => first.output.includes('serves the pool'));
    const instance = await client.start('test/killed');
    const key = await until(() => /key (\S+)\n/.exec(first.output)?.[1]);
    first.child.kill('SIGKILL');
    await serve('killed', async (flow) => [
      await flow.step('first', () => 'repeated'),
      await flow.step('second', (step) => step.idempotencyKey),
    ]);
    assert.deepEqual(await instance.result(), ['from the dead runner', key]);
  });

  test('a schedule starts the flow', async () => {
    const inputs: unknown[] = [];
    const schedule = { every: '1s', input: { region: 'eu' } };
    await serve('scheduled', (flow, input) => flow.step('note', () => inputs.push(input)), { schedule });
    await until(() => inputs.length > 0);
    await client.request('POST', '/v1/schedules/test/scheduled/pause');
    assert.deepEqual(inputs[0], { region: 'eu' });
  });

  test('history, timeline and explanation show steps and waits by name', async () => {
    const gate = new Gate();
    await serve('shown', async (flow) => {
      await flow.step('reserve', () => 'H-1');
      await flow.setState({ stage: 'packing' });
      await flow.step('pack', gate.pass);
      await flow.listen('collected', 'shown.collected');
    });
    const instance = await client.start('test/shown');
    const explanation = async () => JSON.stringify(await read(instance, 'explanation'));
    assert.deepEqual(await until(async () => (await attemptOf(instance))?.progress), { steps: ['pack'] });
    assert.match(await explanation(), /pack/);
    assert.deepEqual((await instance.state()).context, { stage: 'packing' });
    gate.open();
    await untilPaused(instance);
    assert.match(await explanation(), /collected/);
    await instance.send({ type: 'shown.collected' });
    await instance.result();
    const history = await instance.history();
    const names = history.map(({ task }) => task.replace('/do/0/', '')).filter((name) => name !== 'shown');
    assert.deepEqual(names, ['reserve', 'setState', 'pack', 'collected']);
    assert.equal(history[0]?.output, 'H-1');
    assert.match(JSON.stringify(await read(instance, 'timeline')), /reserve.*pack/);
  });

  test('a step is tried again after a short pause and after a long one, under one key', async () => {
    const keys: string[] = [];
    const charge = ({ idempotencyKey, attempt, signal }: Step) => {
      keys.push(idempotencyKey);
      if (attempt === 1) return once(signal, 'abort');
      if (attempt === 2) throw new Failure('busy', { status: 503, retryAfter: 600 });
      return attempt;
    };
    const options = { timeout: 50, retry: { attempts: 3, delay: 10 } };
    await serve('tries', (flow) => flow.step<unknown>('charge', charge, options), {}, REPLAYING);
    const instance = await client.start('test/tries');
    assert.equal(await instance.result(), 3);
    assert.deepEqual(keys, Array(3).fill(keys[0]));
    const failures = (await instance.history()).filter(({ status }) => status === 'retrying');
    assert.deepEqual(failures.map(({ error }) => error?.status), [408, 503]);
  });

  test('a paused function goes on without a replay, unless it was evicted', async () => {
    for (const [name, options, expected] of [['cached', PAUSING, 1], ['evicted', REPLAYING, 4]] as const) {
      const trace = new Trace();
      let starts = 0;
      const run = async (flow: Flow) => {
        starts++;
        for (let pass = 0; pass < 3; pass++) await trace.step(flow, 'work').then(() => flow.sleep('nap', 1));
      };
      await serve(name, run, {}, options);
      await client.run(`test/${name}`);
      assert.deepEqual([starts, trace.ran.length], [expected, 3]);
    }
  });

  test('steps may be added, removed and reordered under a live instance', async () => {
    const trace = new Trace();
    const code = (names: string[]) => async (flow: Flow) => {
      const results = [];
      for (const name of names) results.push(await trace.step(flow, name));
      await flow.listen('go', 'changed.go');
      return results;
    };
    const old = await serve('changed', code(['a', 'removed', 'b']), {}, PAUSING);
    const instance = await client.start('test/changed');
    await untilPaused(instance);
    await old.stop();
    await serve('changed', code(['b', 'added', 'a']));
    await instance.send({ type: 'changed.go' });
    assert.deepEqual(await instance.result(), ['b', 'added', 'a']);
    assert.deepEqual(trace.ran, ['a', 'removed', 'b', 'added']);
  });

  test('steps run side by side, and a race and an error are the same on every replay', async () => {
    const [gate, seen] = [new Gate(), new Set<string>()];
    const run = async (flow: Flow) => {
      const [slow, fast] = [flow.step('slow', gate.pass), flow.step('fast', () => 'fast')];
      const winner = await Promise.race([slow, fast]);
      await Promise.all([slow, flow.step('open', () => gate.open())]);
      const error: unknown = await flow.step('bad', () => JSON.parse('{') as null).catch((it: unknown) => it);
      assert.ok(error instanceof CallError);
      seen.add([winner, error.step, error.type, error.status, error.title].join());
      await flow.sleep('nap', 1);
      return winner;
    };
    await serve('parallel', run, {}, REPLAYING);
    assert.equal(await client.run('test/parallel'), 'fast');
    assert.deepEqual([[...seen], gate.entered], [['fast,bad#1,runtime,500,SyntaxError'], 1]);
  });

  test("a race cancels the child that loses, and gives a losing listen's event to the next", async () => {
    const gate = new Gate();
    await serve('loser', (flow) => flow.sleep('nap', '1d'));
    const run = async (flow: Flow) => {
      const calls = [flow.sleep('deadline', 1), flow.listen('first', 'race.note'), flow.child('slow', 'test/loser')];
      await calls[0];
      await flow.step('busy', gate.pass);
      await flow.race(calls);
      return flow.listen('second', 'race.note');
    };
    await serve('race', run, {}, REPLAYING);
    const instance = await client.start('test/race');
    await until(() => gate.entered);
    await instance.send({ type: 'race.note', data: 'hello' });
    await until(async () => (await instance.history()).some(({ task }) => task.endsWith('/first')));
    gate.open();
    assert.equal(await instance.result(), 'hello');
    await until(async () => (await client.count({ flow: 'test/loser', status: 'cancelled' })).count);
  });

  test('a listen takes a correlated event that came earlier, and may time out', async () => {
    const gate = new Gate();
    await serve('early', async (flow, { id }: { id: string }) => {
      await flow.step('busy', gate.pass);
      await flow.emit('announce', { type: 'early.echo', subject: id, data: 'echo' });
      const correlate = { '.subject': id };
      const paid = await flow.listen('paid', 'early.paid', { correlate });
      const echo = await flow.listen<{ subject: string }>('echo', 'early.echo', { correlate, envelope: true });
      const late = flow.listen('late', 'early.paid', { correlate, timeout: 20 });
      return [paid, echo.subject, await late.catch(typeOf)];
    });
    const instance = await client.start('test/early', { id: 'o-7' });
    await client.publishBatch(['o-6', 'o-7'].map((subject) => ({ type: 'early.paid', subject, data: subject })));
    gate.open();
    assert.deepEqual(await instance.result(), ['o-7', 'o-7', 'timeout']);
  });

  test('a low flow yields its slot to a high one, and no catch or finally fires', async () => {
    const log: string[] = [];
    const run = async (flow: Flow, { isHigh }: { isHigh: boolean }) => {
      if (isHigh) return flow.step('urgent', () => log.push('high'));
      log.push('low began');
      try {
        while (await flow.step('bulk', () => sleep(5, !log.includes('high'))));
      } catch {
        log.push('catch');
      } finally {
        log.push('finally');
      }
      return 0;
    };
    await serve('yield', run, { priority: 'low' }, PAUSING);
    const low = await client.start('test/yield', { isHigh: false });
    await until(() => log.length);
    await client.run('test/yield', { isHigh: true }, { priority: 'high' });
    await low.result();
    assert.deepEqual(log, ['low began', 'high', 'finally']);
    assert.equal((await low.get()).priority, 'low');
  });

  test('a suspended flow begins no step until it is resumed', async () => {
    let [steps, isDone, finallies] = [0, false, 0];
    await serve('suspended', async (flow) => {
      try {
        while (await flow.step('work', () => sleep(5, (steps++, !isDone))));
      } finally {
        finallies++;
      }
    });
    const instance = await client.start('test/suspended');
    await until(() => steps);
    await instance.suspend();
    await until(async () => (await instance.get()).status === 'suspended');
    await until(async () => (await client.runners()).some((it) => it.pool === 'suspended' && it.running === 0));
    const before = steps;
    assert.equal(finallies, 0);
    isDone = true;
    await instance.resume();
    await instance.result();
    assert.deepEqual([steps - before, finallies], [1, 1]);
  });

  test('a drain saves the step in flight, and another runner goes on after it', async () => {
    const [gate, trace] = [new Gate(), new Trace()];
    const run = async (flow: Flow) => [await flow.step('slow', gate.pass), await trace.step(flow, 'next')];
    const first = await serve('drained', run);
    const instance = await client.start('test/drained');
    await until(() => gate.entered);
    const stopped = first.stop();
    gate.open();
    await stopped;
    assert.deepEqual(trace.ran, []);
    await serve('drained', run);
    assert.deepEqual([await instance.result(), gate.entered], [['passed', 'next'], 1]);
  });

  for (const at of ['step', 'listen']) {
    test(`a cancel at a ${at} is raised in the function, whose clean-up steps run`, async () => {
      const trace = new Trace();
      const hang = ({ signal }: Step) => (trace.ran.push('hang'), sleep(1e6, null, { signal }));
      const run = async (flow: Flow) => {
        try {
          await (at === 'step' ? flow.step('hang', hang) : flow.listen('hang', 'never'));
        } catch (error) {
          if (error instanceof FlowCancelledError) await trace.step(flow, `undo ${error.step}`);
          throw error;
        } finally {
          await flow.sleep('cool-off', 1);
          await trace.step(flow, 'release');
        }
      };
      await serve(`cancel-${at}`, run, {}, REPLAYING);
      const instance = await client.start(`test/cancel-${at}`);
      await (at === 'step' ? until(() => trace.ran.pop()) : untilPaused(instance));
      await instance.cancel();
      await assert.rejects(instance.result(), CancelledError);
      assert.deepEqual(trace.ran, ['undo hang#1', 'release']);
    });
  }

  test('a cancel that a step outlasts is raised at the next call, which never begins', async () => {
    const trace = new Trace();
    const stubborn = ({ signal }: Step) => (trace.ran.push('began'), once(signal, 'abort').then(() => 'done'));
    const run = async (flow: Flow) => {
      const result = await flow.step('stubborn', stubborn);
      await flow.child('next', 'test/none').catch((error: unknown) => {
        return trace.step(flow, `${result}, then ${(error as CallError).name}`);
      });
    };
    await serve('outlasted', run);
    const instance = await client.start('test/outlasted');
    await until(() => trace.ran.pop());
    await instance.cancel();
    await assert.rejects(instance.result(), CancelledError);
    assert.deepEqual(trace.ran, ['done, then FlowCancelledError']);
  });

  test('a cancel ends a pause between tries and a child, and a failed clean-up faults the instance', async () => {
    await serve('doomed', (flow) => flow.sleep('nap', '1d'));
    const run = async (flow: Flow) => {
      const ends = await Promise.allSettled([
        flow.step('flaky', () => assert.fail('busy'), { retry: { attempts: 2, delay: '1h' } }),
        flow.child('slow', 'test/doomed'),
      ]);
      const names = ends.map((end) => end.status === 'rejected' && (end.reason as Error).name);
      await flow.step('undo', () => assert.fail(names.join()));
    };
    await serve('bad-clean-up', run, {}, REPLAYING);
    const instance = await client.start('test/bad-clean-up');
    await untilPaused(instance, 'timer');
    await instance.cancel();
    assert.equal((await faultOf(instance.result())).detail, 'FlowCancelledError,FlowCancelledError');
    await until(async () => (await client.count({ flow: 'test/doomed', status: 'cancelled' })).count);
  });

  test('a forced cancel stops the step, and runs no more of the function', async () => {
    const log: string[] = [];
    await serve('forced', async (flow) => {
      const hang = ({ signal }: Step) => (log.push('began'), once(signal, 'abort').then(() => log.push('aborted')));
      await flow.step('hang', hang).finally(() => log.push('finally'));
    });
    const instance = await client.start('test/forced');
    await until(() => log.length);
    await instance.cancel({ force: true });
    await until(async () => (await client.runners()).some((it) => it.pool === 'forced' && it.running === 0));
    await until(() => log.includes('aborted'));
    assert.deepEqual(log, ['began', 'aborted']);
  });

  test('a retry goes on from the failed step with mended code, under the same key', async () => {
    const [trace, keys] = [new Trace(), [] as string[]];
    const code = (charge: () => string) => async (flow: Flow) => {
      await trace.step(flow, 'reserve');
      return flow.step('charge', (step) => (keys.push(step.idempotencyKey), charge())).catch((cause: unknown) => {
        throw new Failure('the order failed', { status: 402, cause });
      });
    };
    const broken = await serve('mended', code(() => assert.fail('a bug')));
    const instance = await client.start('test/mended');
    const fault = await faultOf(instance.result());
    assert.deepEqual([fault.status, fault.instance], [402, '/do/0/charge']);
    await broken.stop();
    await serve('mended', code(() => 'charged'));
    await instance.retry();
    assert.equal(await instance.result(), 'charged');
    assert.deepEqual([trace.ran, keys], [['reserve'], [keys[0], keys[0]]]);
  });

  test('a retry starts a function over that was kept in memory, and keeps its open listen', async () => {
    const code = (isMended: boolean) => async (flow: Flow) => {
      const approval = flow.listen('approval', 'stale.approved');
      const check = () => (isMended ? 'checked' : assert.fail('a bug'));
      await flow.listen('go', 'stale.go');
      const checked = await flow.step('check', check);
      return [checked, await approval];
    };
    // The first runner keeps the paused function, and its one slot is taken while the second runner faults.
    const gate = new Gate();
    const first = server.runner({ pool: 'stale', ...PAUSING }).flow('test/stale', {}, code(true));
    await first.flow('test/stale-hog', {}, (flow) => flow.step('hog', gate.pass)).start();
    const instance = await client.start('test/stale');
    await untilPaused(instance);
    await client.start('test/stale-hog');
    await until(() => gate.entered);
    const second = await serve('stale', code(false));
    await instance.send({ type: 'stale.go' });
    await faultOf(instance.result());
    await second.stop();
    gate.open();
    await instance.retry();
    await instance.send({ type: 'stale.approved', data: 'yes' });
    assert.deepEqual(await instance.result(), ['checked', 'yes']);
  });

  test('a replay reads a long journal in pages', async () => {
    let ran = 0;
    const run = async (flow: Flow) => {
      const counts = await Promise.all(Array.from({ length: 2500 }, () => flow.step('count', () => ++ran)));
      await flow.sleep('nap', 1);
      return counts.every((count, index) => count === index + 1);
    };
    await serve('paged', run, {}, REPLAYING);
    assert.deepEqual([await client.run('test/paged'), ran], [true, 2500]);
  });

  test('a skip ends a failed step, and then a wait', async () => {
    const run = async (flow: Flow) => [
      await flow.step('charge', () => assert.fail('a bug')),
      await flow.listen('approval', 'never'),
    ];
    await serve('skipped', run, {}, PAUSING);
    const instance = await client.start('test/skipped');
    assert.match((await faultOf(instance.result())).traceback ?? '', /flows\.test\.ts/);
    await instance.skip({ output: 'by hand' });
    await untilPaused(instance);
    await instance.skip({ output: 'approved' });
    assert.deepEqual(await instance.result(), ['by hand', 'approved']);
  });

  test('a rerun keeps the outcomes before its step, and gives the later steps new keys', async () => {
    const key = (step: Step) => step.idempotencyKey;
    await serve('rerun', async (flow) => {
      const first = [await flow.step('first', key), await flow.listen('go', 'rerun.go')];
      return [...first, await flow.step('second', key)];
    });
    const instance = await client.start<string[]>('test/rerun');
    await instance.send({ type: 'rerun.go', data: 'went' });
    const [first, , second] = await instance.result();
    const again = await (await instance.rerun({ from: 'second' })).result();
    assert.deepEqual(again.slice(0, 2), [first, 'went']);
    assert.notEqual(again[2], second);
  });

  test('an instance waits for a runner with its version, until it is migrated', async () => {
    const code = (version: string) => async (flow: Flow) => [
      await flow.step('before', () => version),
      await flow.listen('go', 'pinned.go').then(() => flow.step('after', () => version)),
    ];
    const old = await serve('pinned', code('old'), { version: '1.0.0' }, PAUSING);
    const instance = await client.start('test/pinned');
    await untilPaused(instance);
    await old.stop();
    await serve('pinned', code('new'), { version: '2.0.0' });
    await instance.send({ type: 'pinned.go' });
    await until(async () => (await attemptOf(instance))?.status === 'waiting');
    const later = await client.start('test/pinned');
    await later.send({ type: 'pinned.go' });
    assert.deepEqual(await later.result(), ['new', 'new']);
    assert.equal((await attemptOf(instance))?.function, 'test/pinned@1.0.0');
    await instance.migrate({ version: '2.0.0' });
    assert.deepEqual(await instance.result(), ['old', 'new']);
  });

  test('a flow in YAML calls one as code, which calls one in YAML', async () => {
    await client.deploy(yamlFlow('inner', [{ double: { set: '${ .n * 2 }' } }]));
    await serve('middle', async (flow, input) => {
      const missing = await flow.child('missing', 'test/none').catch(typeOf);
      return [await flow.child('double', 'test/inner', input), missing];
    });
    const workflow = { namespace: 'test', name: 'middle', version: '1.0.0', input: { n: '${ .n + 1 }' } };
    await client.deploy(yamlFlow('outer', [{ middle: { run: { workflow } } }]));
    assert.deepEqual(await client.run('test/outer', { n: 20 }), [42, 'configuration']);
  });

  test('a child may time out, or outlive its parent', async () => {
    await serve('lasting', (flow) => flow.sleep('nap', '1d'));
    await serve('parent', async (flow) => [
      await flow.child('late', 'test/lasting', {}, { timeout: 20 }).catch(typeOf),
      await flow.child('free', 'test/lasting', {}, { await: false }),
    ]);
    assert.deepEqual(await client.run('test/parent'), ['timeout', null]);
    const statuses = async () => (await client.count({ flow: 'test/lasting' }, { groupBy: 'status' })).groups;
    await until(async () => isDeepStrictEqual(await statuses(), { cancelled: 1, waiting: 1 }));
  });

  test('a JSON Schema and a Standard Schema check the input, and labels and a fairness key apply', async () => {
    await serve('checked', (_, { tenant }) => tenant.toUpperCase(), {
      input: z.object({ tenant: z.string().min(2) }),
      inputSchema: z.toJSONSchema(z.strictObject({ tenant: z.string() })),
      fairnessKey: '${ .tenant }',
      labels: { tenant: '${ .tenant }' },
    });
    const { type, detail = '' } = await faultOf(client.run('test/checked', { tenant: 'acme', extra: 1 }));
    assert.match(`${type} ${detail}`, /\/validation .*extra/);
    assert.match((await faultOf(client.run('test/checked', { tenant: 'a' }))).detail ?? '', /^input\.tenant: /);
    const instance = await client.start('test/checked', { tenant: 'acme' });
    assert.equal(await instance.result(), 'ACME');
    const { labels, fairness_key } = await instance.get();
    assert.deepEqual([labels, fairness_key], [{ tenant: 'acme' }, 'acme']);
  });

  test("a runner registers flows within its token's rights, and stops if one is refused", async () => {
    const body = { name: 'rights', role: 'runner', pools: ['rights'] };
    const { token } = await client.request<{ token: string }>('POST', '/v1/tokens', { body });
    await serve('rights', () => 'served', {}, { token });
    assert.equal(await client.run('test/rights'), 'served');

    await serve('owned', quiet);
    await client.deploy(yamlFlow('in-yaml', [{ nothing: { set: {} } }]));
    await assert.rejects(serve('other-pool', quiet, {}, { token }), UnauthorizedError);
    for (const name of ['owned', 'in-yaml']) {
      await assert.rejects(serve(name, quiet, { version: '2.0.0' }, { token, pool: 'rights' }), UnauthorizedError);
    }
    await assert.rejects(serve('bad-cron', quiet, { schedule: { cron: 'often' } }), /cron/);
  });

  test('a limit holds across instances, each try takes a permit, and an unknown limit fails the step', async () => {
    await client.request('PATCH', '/v1/limits/vendor', { body: { concurrency: 1 } });
    let [running, peak] = [0, 0];
    const push = async ({ attempt }: Step) => {
      peak = Math.max(peak, ++running);
      await sleep(10);
      running--;
      if (attempt === 1) throw new Error('busy');
      return attempt;
    };
    const retry = { attempts: 2, delay: 0 };
    await serve('limited', (flow, { limit }: { limit: string }) => flow.step('push', push, { limit, retry }));
    const outputs = await Promise.all([1, 2, 3].map(() => client.run('test/limited', { limit: 'vendor' })));
    assert.deepEqual([outputs, peak], [[2, 2, 2], 1]);
    assert.match((await faultOf(client.run('test/limited', { limit: 'unknown' }))).detail ?? '', /unknown/);
  });

  test('a value that is too large fails its own call, and many large ones go in several requests', async () => {
    const messageOf = (error: unknown) => (error as CallError).message;
    const run = async (flow: Flow) => {
      const parts = await Promise.all([1, 2, 3].map(() => flow.step('part', () => 'x'.repeat(400_000))));
      const step = await flow.step('huge', () => parts.join()).catch(messageOf);
      return [step, await flow.child('heavy', 'test/large', parts).catch(messageOf)];
    };
    await serve('large', run, {}, REPLAYING);
    const [step, child] = await client.run<string[]>('test/large');
    assert.match(step ?? '', /the step `huge` takes \d+ bytes, which is too large/);
    assert.match(child ?? '', /the call `heavy` takes \d+ bytes, which is too large/);
  });

  test('lost replies repeat the registration and the entries, and no step', async (t) => {
    const [proxy, trace] = [await Proxy.start(t, server.url), new Trace()];
    const toLose = new Set(['"version"', '"id":"a#1"', '"id":"nap#1"', '"id":"b#1"']);
    proxy.loses = ({ body }) => [...toLose].some((text) => body.includes(text) && toLose.delete(text));
    const run = async (flow: Flow) => [
      await trace.step(flow, 'a'),
      await flow.sleep('nap', 1),
      await trace.step(flow, 'b'),
    ];
    await serve('lossy', run, {}, { ...PAUSING, url: proxy.url });
    const instance = await client.start('test/lossy');
    assert.deepEqual([await instance.result(), trace.ran, toLose.size], [['a', null, 'b'], ['a', 'b'], 0]);
    assert.equal((await instance.history()).filter(({ kind }) => kind === 'step').length, 2);
  });

  test('a paused function that goes on by itself asks for its attempt back', async () => {
    const gate = new Gate();
    const branch = (flow: Flow) => gate.pass().then(() => flow.step('it', () => 7));
    const run = (flow: Flow) => Promise.race([flow.listen('never', 'never'), branch(flow)]);
    await serve('woken', run, {}, PAUSING);
    const instance = await client.start('test/woken');
    await untilPaused(instance);
    gate.open();
    assert.equal(await instance.result(), 7);
  });
});

test('a spread of a step has its key and its signal', async () => {
  const isWhole = (step: Step, copy = { ...step }) => copy.idempotencyKey === step.idempotencyKey && copy.signal === step.signal;
  await server.runner({ pool: 'spread' }).flow('test/spread', {}, (flow) => flow.step('copy', isWhole)).start();
  assert.equal(await client.run('test/spread'), true);
});
