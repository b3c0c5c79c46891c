#!/usr/bin/env node
// The peer benchmarks with their flow written as code. `adapter.js` tells how to run it.

import { serve, step } from './adapter.js';

/**
 * @typedef {import('./adapter.js').State} State
 * @param {import('penstock').Flow} flow
 * @param {{ state: State, steps: number, step_ms: number, sleep_ms: number, wait: boolean }} input
 */
async function benchFlow(flow, input) {
  let { state } = input;
  if (input.wait) state = { ...state, count: state.count + Number(await flow.listen('park', 'bench.wake')) };
  if (input.sleep_ms > 0) {
    const began = await flow.step('before', () => Date.now());
    await flow.sleep('nap', input.sleep_ms);
    state = { ...state, slept_ms: (await flow.step('after', () => Date.now())) - began };
  }
  for (let pass = 0; pass < input.steps; pass++) state = await flow.step('step', () => step(state, input.step_ms));
  return state;
}

await serve([], (runner) => runner.flow('bench/flow', {}, benchFlow));
