// A flow's options, and what the runner registers for them.

import type { Priority } from '../records.js';
import type { StandardSchema } from '../runner/schema.js';
import { type Duration, toMilliseconds } from './duration.js';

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

export function toRegistration(flow: string, options: FlowOptions): { flow: string; version: string } {
  const { version = '1.0.0', priority, inputSchema, fairnessKey, labels, schedule } = options;
  const { onFault, fairnessWeight, limit, singleton, debounce } = options;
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
