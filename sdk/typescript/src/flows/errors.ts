// The errors that a flow's calls raise, and how they go into the journal and come out of it.

import { Failure, errorJson } from '../failure.js';

/** An error as the protocol has it. */
export interface WireError {
  type?: string;
  status?: number;
  title?: string;
  detail?: string;
  traceback?: string;
}

export const CANCELLED = {
  type: 'urn:penstock:cancelled',
  status: 499,
  title: 'Cancelled',
  detail: 'the instance was cancelled',
} satisfies WireError;

export const ABANDONED = {
  type: 'urn:penstock:abandoned',
  status: 499,
  title: 'Abandoned',
  detail: 'the call lost a race, or an error left its scope',
} satisfies WireError;

const STANDARD_PREFIX = /^https:\/\/(?:serverlessworkflow\.io|open-workflow-specification\.org)\/.*\/errors\//;
const STANDARD_STATUS: Record<string, number> = {
  configuration: 400,
  validation: 400,
  expression: 400,
  authentication: 401,
  authorization: 403,
  timeout: 408,
};

/**
 * A step or another call of a flow has failed. The error is made from the journal, so it is the same on every
 * resumption, and it is never the object that a step threw.
 */
export class CallError extends Failure {
  override name = 'CallError';
  /** The short name of a standard error, such as `timeout`, or else a URI. */
  declare readonly type: string;
  declare readonly status: number;
  /** The stack of what the step threw. */
  readonly traceback: string | undefined;

  constructor(
    /** The call's name, `#`, and its count, as in `reserve#1`. */
    readonly step: string,
    { type = 'runtime', status, title, detail, traceback }: WireError,
  ) {
    const short = type.replace(STANDARD_PREFIX, '');
    super(detail ?? title ?? short, { type: short, status: status ?? STANDARD_STATUS[short] ?? 500, title });
    this.traceback = traceback;
  }
}

/** The instance is cancelled. The flow may run clean-up steps, and should then throw this error again or return. */
export class FlowCancelledError extends CallError {
  override name = 'FlowCancelledError';
}

/** A step has made a call of its flow. No retry could mend that. */
export class NestedCallError extends TypeError {}

export function toCallError(id: string, error: WireError): CallError {
  return new (error.type === CANCELLED.type ? FlowCancelledError : CallError)(id, error);
}

/** The protocol's `error` for what a flow's function threw. Its `step` is where a `retry` goes on. */
export function flowErrorJson(thrown: unknown): string {
  if (!(thrown instanceof CallError)) return errorJson(thrown, { step: failedCall(thrown)?.step });
  return errorJson(thrown, { step: thrown.step || undefined, traceback: thrown.traceback });
}

/** The nearest error of a call among what was thrown and its causes. */
export function failedCall(thrown: unknown): CallError | undefined {
  return causes(thrown).find((cause) => cause instanceof CallError);
}

/** What was thrown and its chain of causes, which may be a circle. */
export function causes(thrown: unknown, found: unknown[] = []): unknown[] {
  if (found.includes(thrown)) return found;
  found.push(thrown);
  if (typeof thrown !== 'object' || thrown === null) return found;
  if ('cause' in thrown) causes(thrown.cause, found);
  return thrown instanceof AggregateError ? causes(thrown.errors[0], found) : found;
}
