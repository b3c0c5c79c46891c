// Lets a benchmark harness drive Penstock beside other engines, with every step in a TypeScript runner.
//
// It reads one JSON request per line of stdin, serves them concurrently, and answers on stdout in any order. It starts
// `penstock serve` (PENSTOCK_BIN, or the one on the path) with default durability, on DATABASE_URL or a store in
// PEER_DATA. PEER_SLOTS, unless it is 0, is the number of the runner's slots. Run `npm run build` first.

import { EventEmitter, once } from 'node:events';
import { resolve } from 'node:path';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';

import { TestServer } from 'penstock/testing';

/**
 * @typedef {{ count: number, slept_ms?: number }} State
 * @typedef {{ key: string, priority: import('penstock').Priority | null, wait: boolean }} Flow
 * @typedef {{ id: number, op: string, flow: Flow }} Request
 */

/** More than any workload has in flight, so it stands for no limit. */
const AMPLE_SLOTS = 256;

const counts = { steps: 0, running: 0, peak: 0 };
const gate = new EventEmitter();
const opened = once(gate, 'open');

/**
 * The work of one step.
 * @param {State} state
 * @param {number} ms
 */
export async function step(state, ms) {
  counts.peak = Math.max(counts.peak, ++counts.running);
  if (ms > 0) await opened.then(() => sleep(ms));
  counts.running--;
  counts.steps++;
  return { ...state, count: state.count + 1 };
}

/**
 * Serves the harness until stdin ends.
 * @param {URL[]} flows The files to deploy.
 * @param {(runner: import('penstock').Runner) => void} offer Gives the runner its functions or flows.
 */
export async function serve(flows, offer) {
  const { DATABASE_URL, PEER_DATA, PEER_SLOTS } = process.env;
  if (!PEER_DATA) throw new Error('PEER_DATA must name a directory');
  const env = { PENSTOCK_STORE: DATABASE_URL ?? resolve(PEER_DATA, 'penstock.db') };
  const server = await TestServer.start({ flows, env });
  const runner = server.runner({ pool: 'bench', slots: Number(PEER_SLOTS) || AMPLE_SLOTS });
  offer(runner);
  await runner.start();

  const operations = operationsOf(server.client);
  /** @type {(line: string) => Request} */
  const parse = JSON.parse;
  for await (const line of createInterface(process.stdin)) void answer(operations, parse(line));
  await server.stop();
  // Calls that still await results would otherwise go on trying to reach the server.
  process.exit();
}

/**
 * @param {import('penstock').Client} client
 * @returns {Record<string, (flow: Flow) => unknown>}
 */
function operationsOf(client) {
  /** @type {Map<string, import('penstock').InstanceHandle<State>>} */
  const started = new Map();
  let hasWaiters = false;

  /** @param {Flow} flow */
  function take({ key }) {
    const instance = started.get(key);
    if (instance === undefined) throw new Error('no such flow was started');
    started.delete(key);
    return instance;
  }

  return {
    run: ({ key, priority, ...input }) => client.run('bench/flow', input, { key, priority: priority ?? undefined }),
    async start({ key, priority, ...input }) {
      hasWaiters ||= input.wait;
      started.set(key, await client.start('bench/flow', input, { key, priority: priority ?? undefined }));
    },
    result: (flow) => take(flow).result(),
    async wake(flow) {
      const instance = take(flow);
      const [result] = await Promise.all([instance.result(), instance.send({ type: 'bench.wake', data: 7 })]);
      return result;
    },
    open: () => void gate.emit('open'),
    async stats() {
      const parked = hasWaiters ? (await client.count({ status: 'waiting' })).count : 0;
      return { steps: counts.steps, peak: counts.peak, parked };
    },
  };
}

/**
 * @param {ReturnType<typeof operationsOf>} operations
 * @param {Request} request
 */
async function answer(operations, { id, op, flow }) {
  let reply;
  try {
    const operation = operations[op];
    if (operation === undefined) throw new Error(`\`${op}\` is not supported`);
    reply = { id, value: await operation(flow) };
  } catch (error) {
    reply = { id, error: String(error) };
  }
  process.stdout.write(`${JSON.stringify(reply)}\n`);
}
