// A flow's options, and what the runner registers for them.

import { checkOptions } from '../options.js';
import type { Priority } from '../records.js';
import type { StandardSchema } from '../runner/schema.js';
import { validateSteadily } from './defaults.js';
import { type Duration, toMilliseconds } from './duration.js';
import { FlowCalls, type FlowFunction } from './flow.js';

export interface FlowOptions<Input = unknown> {
  /** An instance runs only on runners that have its version. The default is `1.0.0`. */
  version?: string | undefined;
  priority?: Priority | undefined;
  /** Checks the input on the runner, and gives it its type. A mismatch faults the instance. */
  input?: StandardSchema<Input> | undefined;
  /** A JSON Schema, which is registered with the flow. The engine faults an instance whose input does not fit it. */
  inputSchema?: object | undefined;
  /** Text, or an expression on the input such as `${ .tenant }`. */
  fairnessKey?: string | undefined;
  /** Each value is text, or an expression on the input. */
  labels?: Record<string, string> | undefined;
  schedule?: Schedule | undefined;
  /** `undo` undoes the flow's calls as soon as it faults. The default is `keep`, which leaves them for a `retry`. */
  onFault?: 'keep' | 'undo' | undefined;
  /** A number, or an expression on the input. */
  fairnessWeight?: number | string | undefined;
  /** The limit of which each instance needs a permit. `key` is an expression on the input. */
  limit?: string | { name: string; key: string } | undefined;
  /** One instance at a time for each `key`, which is an expression on the input. */
  singleton?: { key?: string | undefined; onConflict?: 'queue' | 'skip' | 'cancel' | undefined } | undefined;
  /** A burst of starts for one `key` makes one instance, after a quiet time of `for` and no later than `atMost`. */
  debounce?: { key?: string | undefined; for: Duration; atMost?: Duration | undefined } | undefined;
}

/** It has one of `cron`, `every`, `after` and `on`. Each key means what it does in a flow in YAML. */
export interface Schedule {
  cron?: string | undefined;
  every?: Duration | undefined;
  after?: Duration | undefined;
  on?: object | undefined;
  read?: 'data' | 'envelope' | 'raw' | undefined;
  timezone?: string | undefined;
  overlap?: 'skip' | 'allow' | 'cancel' | undefined;
  catchUp?: 'latest' | 'all' | 'none' | undefined;
  input?: unknown;
}

/** The options that the runner carries out, and not the engine. */
export type RunOptions = Pick<FlowOptions, 'input' | 'onFault'>;

const FLOW_OPTIONS = {
  version: 1,
  priority: 1,
  input: 1,
  inputSchema: 1,
  fairnessKey: 1,
  labels: 1,
  schedule: 1,
  onFault: 1,
  fairnessWeight: 1,
  limit: 1,
  singleton: 1,
  debounce: 1,
} as const;
const SCHEDULE_OPTIONS = {
  cron: 1,
  every: 1,
  after: 1,
  on: 1,
  read: 1,
  timezone: 1,
  overlap: 1,
  catchUp: 1,
  input: 1,
} as const;

const offers = new WeakMap<object, RunOptions[]>();

/** Remembers the options with which a runner offers the function, so that a unit test has them too. */
export function noteOffer(run: object, { input, onFault = 'keep' }: RunOptions): void {
  offers.set(run, [...(offers.get(run) ?? []), { input, onFault }]);
}

export function offeredOption<Name extends keyof RunOptions>(run: object, name: Name): RunOptions[Name] {
  const values = (offers.get(run) ?? []).map((options) => options[name]);
  if (new Set(values).size <= 1) return values[0];
  throw new TypeError(`the function is offered with different values of \`${name}\`, so give the test one`);
}

/** The function, as that of a flow with these options. */
export function withOptions(run: FlowFunction, { input: schema, onFault = 'keep' }: RunOptions): FlowFunction {
  if (!['keep', 'undo'].includes(onFault)) {
    throw new TypeError(`\`onFault\` is 'keep' or 'undo', not ${JSON.stringify(onFault)}`);
  }
  return (flow, input) => {
    if (!(flow instanceof FlowCalls)) throw new TypeError('only a runner or `testFlow` can call a flow');
    flow.undos.undoesOnFault = onFault === 'undo';
    if (schema === undefined) return run(flow, input);
    return validateSteadily(schema, input, flow).then((valid) => run(flow, valid));
  };
}

export function toRegistration(flow: string, options: FlowOptions): { flow: string; version: string } {
  checkOptions(`the flow \`${flow}\``, options, FLOW_OPTIONS);
  const { version = '1.0.0', priority, inputSchema, fairnessKey, labels, schedule } = options;
  const { onFault, fairnessWeight, limit, singleton, debounce } = options;
  checkOptions('`schedule`', schedule, SCHEDULE_OPTIONS);
  checkOptions('`singleton`', singleton, { key: 1, onConflict: 1 });
  checkOptions('`debounce`', debounce, { key: 1, for: 1, atMost: 1 });
  if (typeof limit !== 'string') checkOptions('`limit`', limit, { name: 1, key: 1 });
  const rest = {
    priority,
    input_schema: inputSchema,
    fairness_key: fairnessKey,
    fairness_weight: fairnessWeight,
    labels,
    limit,
    singleton,
    on_fault: onFault === 'keep' ? undefined : onFault,
    debounce: debounce && { ...debounce, ...durations('debounce', { for: debounce.for, atMost: debounce.atMost }) },
    schedule: schedule && { ...schedule, ...durations('schedule', { every: schedule.every, after: schedule.after }) },
  };
  return { flow, version, ...rest };
}

/** The durations of one option, as the engine reads them. */
function durations(option: string, all: Record<string, Duration | undefined>): object {
  const toWire = (key: string, duration: Duration) => ({
    milliseconds: Math.round(toMilliseconds(duration, `\`${option}.${key}\``)),
  });
  return Object.fromEntries(Object.entries(all).map(([key, it]) => [key, it === undefined ? it : toWire(key, it)]));
}
