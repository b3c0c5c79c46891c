// Traces pass from a client, through the engine, into functions and steps, with OpenTelemetry's own SDK.

import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { test } from 'node:test';
import { setImmediate as nextTurn } from 'node:timers/promises';

import { ROOT_CONTEXT, type SpanContext, context, createTraceState, trace } from '@opentelemetry/api';
import { NodeTracerProvider, type ReadableSpan } from '@opentelemetry/sdk-trace-node';
import type { TraceContext } from 'penstock';
import { TestServer } from 'penstock/testing';

import { flow, until } from './support.js';

new NodeTracerProvider().register();
const tracer = trace.getTracer('test');

const traceState = createTraceState('a=1,b=2');
const CALLER = { traceId: 'ab'.repeat(16), spanId: 'cd'.repeat(8), traceFlags: 1, traceState };
const asCaller = <Result>(run: () => Result) => context.with(trace.setSpanContext(ROOT_CONTEXT, CALLER), run);
const headersOf = (span: SpanContext) => [`00-${span.traceId}-${span.spanId}-01`, span.traceState?.serialize()];

/** What a task or a step says of its trace, and where a span that is opened in it belongs. */
async function observe({ traceparent, tracestate }: TraceContext) {
  await nextTurn();
  const { parentSpanContext } = tracer.startSpan('own') as unknown as ReadableSpan;
  return { given: [traceparent, tracestate], parent: parentSpanContext ? headersOf(parentSpanContext) : null };
}

test("a function is in the trace of its start's active span", async (t) => {
  await using server = await TestServer.start();
  const { client } = server;
  await client.deploy(flow('observe', [{ work: { call: 'observe' } }]));
  await client.deploy(flow('touch', [{ work: { call: 'touch', metadata: { penstock: { pool: 'observe' } } } }]));
  const runner = server.runner({ pool: 'observe' }).function('observe', (_, task) => observe(task));
  runner.function('touch', () => {
    const span = trace.getActiveSpan()?.setAttribute('a', 1).addEvent('b');
    span?.end();
    const state = span?.spanContext().traceState;
    return [span?.isRecording(), state?.get('b'), state?.set('b', '3').serialize(), state?.unset('a').serialize()];
  });
  await runner.start();
  const expected = { given: headersOf(CALLER), parent: headersOf(CALLER) };

  await t.test('for every kind of start', async () => {
    assert.deepEqual(await asCaller(() => client.run('test/observe')), expected);
    assert.deepEqual(await (await asCaller(() => client.start('test/observe'))).result(), expected);
    const [instance] = await asCaller(() => client.startBatch([{ flow: 'test/observe' }]));
    assert.deepEqual(await instance?.result(), expected);
  });

  await t.test('unless the start names another', async () => {
    const traceparent = `00-${'1'.repeat(32)}-${'2'.repeat(16)}-01`;
    const output = await asCaller(() => client.run<typeof expected>('test/observe', {}, { traceparent }));
    assert.deepEqual(output.given, [traceparent, null]);
  });

  await t.test('and in none if the start has none', async () => {
    assert.deepEqual(await client.run('test/observe'), { given: [null, null], parent: null });
  });

  await t.test("and may use the attempt's span like any other", async () => {
    assert.deepEqual(await asCaller(() => client.run('test/touch')), [false, '2', 'b=3,a=1', 'b=2']);
  });
});

test('the spans of a step are under the attempt that runs it', async (t) => {
  const sent: Buffer[] = [];
  const collector = createServer((request, response) => {
    request.on('data', (chunk: Buffer) => sent.push(chunk)).on('end', () => response.end());
  });
  await once(collector.listen(0, '127.0.0.1'), 'listening');
  t.after(() => collector.close());
  const endpoint = `http://127.0.0.1:${(collector.address() as AddressInfo).port}`;
  const env = { OTEL_EXPORTER_OTLP_ENDPOINT: endpoint, OTEL_BSP_SCHEDULE_DELAY: '10' };
  await using server = await TestServer.start({ env });
  // With one slot, a flow pauses for any wait.
  const runner = server.runner({ pool: 'shop', slots: 1 }).flow('test/paused', {}, async (flow) => {
    const before = await flow.step('before', observe);
    await flow.sleep('pause', 100);
    return [before, await flow.step('after', observe)];
  });
  await runner.start();

  const steps = await asCaller(() => server.client.run<Awaited<ReturnType<typeof observe>>[]>('test/paused'));
  for (const { given, parent } of steps) {
    const [, traceId, spanId = ''] = given[0]?.split('-') ?? [];
    assert.deepEqual([parent, traceId, given[1]], [given, CALLER.traceId, 'a=1,b=2']);
    await until(() => Buffer.concat(sent).includes(spanId, 0, 'hex'));
  }
  assert.notDeepEqual(steps[0]?.given, steps[1]?.given);
});
