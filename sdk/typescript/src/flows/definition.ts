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
  const rest = {
    priority,
    input_schema: inputSchema,
    fairness_key: fairnessKey,
    labels,
    schedule: schedule && { ...schedule, every: interval(schedule, 'every'), after: interval(schedule, 'after') },
  };
  return { flow, version, ...rest };
}

function interval(schedule: Schedule, key: 'every' | 'after'): object | undefined {
  const duration = schedule[key];
  if (duration === undefined) return undefined;
  return { milliseconds: Math.round(toMilliseconds(duration, `\`schedule.${key}\``)) };
}
