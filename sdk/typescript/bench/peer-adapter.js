#!/usr/bin/env node
// The peer benchmarks with their flow in YAML, and its steps on a runner. `adapter.js` tells how to run it.

import { serve, step } from './adapter.js';

/** @param {{ state: import('./adapter.js').State, ms: number }} input */
const run = async ({ state, ms }) => ({ state: await step(state, ms) });

await serve([new URL('flow.yaml', import.meta.url)], (runner) => runner.function('step', run));
