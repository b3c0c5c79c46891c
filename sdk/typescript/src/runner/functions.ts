// Runs a function for an attempt, and turns whatever comes of it into an outcome.

import { Failure, errorJson, isFailure } from '../failure.js';
import { encode } from '../json.js';
import { inSpan } from '../tracing.js';
import { type Attempt, DEFERRED, type Outcome } from './messages.js';
import type { RunningTask, Task } from './task.js';

/** What it returns, or resolves to, is the task's output. */
export type RunnerFunction<Input = unknown> = (input: Input, task: Task) => unknown;

/** Never rejects. */
export async function runFunction(
  functions: ReadonlyMap<string, RunnerFunction>,
  attempt: Attempt,
  task: RunningTask,
): Promise<Outcome> {
  let output: unknown;
  try {
    const run = functions.get(attempt.function);
    if (run === undefined) throw new Failure(`this runner has no \`${attempt.function}\``, { type: 'configuration' });
    output = await inSpan(task, () => run(attempt.input, task));
  } catch (thrown) {
    // Libraries throw errors of many types on an abort, so only a Failure counts as a result after one.
    return task.hasSeenAbort && !isFailure(thrown) ? null : failed(thrown);
  }
  if (task.isDeferred) return DEFERRED;
  try {
    return `"output":${encode(output, 'the result')}`;
  } catch (error) {
    return failed(error);
  }
}

function failed(thrown: unknown): Outcome {
  return `"error":${errorJson(thrown)}`;
}
