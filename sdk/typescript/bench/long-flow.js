#!/usr/bin/env node
// Times a flow of many steps with a sleep of 1 ms after each, to show that its cost grows no faster than its length.
//
//     node bench/long-flow.js [--steps 1000,10000] [--restarts 9]
//
// It prints a line of JSON for each length and each way of waiting. It starts `penstock serve` (PENSTOCK_BIN, or the
// one on the path) on a temporary store. Run `npm run build` first.

import assert from 'node:assert/strict';
import { parseArgs } from 'node:util';

import { TestServer } from 'penstock/testing';

const { values } = parseArgs({
  options: { steps: { type: 'string', default: '1000,10000' }, restarts: { type: 'string', default: '9' } },
});

/** A runner with one slot has none to spare, so its flow pauses at every sleep. */
const MODES = [
  { mode: 'keeps its slot', slots: 8, restarts: 0 },
  { mode: 'pauses', slots: 1, restarts: 0 },
  { mode: 'pauses, and its runner restarts', slots: 1, restarts: Number(values.restarts) },
];

/**
 * @param {TestServer} server
 * @param {number} steps
 * @param {{ slots: number, restarts: number }} mode
 */
async function measure(server, steps, { slots, restarts }) {
  const stepsPerRunner = Math.ceil(steps / (restarts + 1));
  let [ran, starts] = [0, 0];

  /** @returns {Promise<import('penstock').Runner>} */
  async function startRunner() {
    const started = server.runner({ pool: 'bench', slots });
    /** @param {number} count */
    const work = (count) => {
      if (++ran % stepsPerRunner === 0 && ran < steps) runner = started.stop().then(startRunner);
      return count + 1;
    };
    started.flow('bench/long', {}, async (flow) => {
      starts++;
      let count = 0;
      while (count < steps) {
        count = await flow.step('work', () => work(count));
        await flow.sleep('nap', 1);
      }
      return count;
    });
    await started.start();
    return started;
  }

  let runner = startRunner();
  await runner;
  const began = performance.now();
  assert.deepEqual([await server.client.run('bench/long'), ran], [steps, steps]);
  const ms = performance.now() - began;
  return { seconds: Math.round(ms) / 1000, ms_per_step: Number((ms / steps).toFixed(3)), function_starts: starts };
}

for (const mode of MODES) {
  for (const steps of values.steps.split(',').map(Number)) {
    const server = await TestServer.start();
    try {
      console.log(JSON.stringify({ mode: mode.mode, steps, ...(await measure(server, steps, mode)) }));
    } finally {
      await server.stop();
    }
  }
}
