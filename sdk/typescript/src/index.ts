export type { Abortable, ClientOptions, Explained, RequestOptions } from './client/api.js';
export { type BackfillOptions, Client, type Start, type StartOptions } from './client/client.js';
export type { CloudEvent } from './client/events.js';
export type { AuditFilter, Filter } from './client/filter.js';
export type { InstanceHandle, MigrateOptions, RerunOptions, RetryOptions, SkipOptions } from './client/handle.js';
export {
  ApiError,
  CancelledError,
  ConflictError,
  FaultedError,
  InvalidError,
  NotFoundError,
  PenstockError,
  UnauthorizedError,
  UnavailableError,
} from './errors.js';
export { Failure, type FailureOptions } from './failure.js';
export type { FlowOptions, Schedule } from './flows/definition.js';
export type { Duration } from './flows/duration.js';
export { CallError, FlowCancelledError } from './flows/errors.js';
export type { ChildOptions, EmittedEvent, Flow, FlowFunction, ListenOptions, Saved } from './flows/flow.js';
export type { RetryPolicy } from './flows/retry.js';
export type { Limit, Step, StepFunction, StepOptions } from './flows/step.js';
export type { UndoOptions } from './flows/undo.js';
export type * from './records.js';
export type { RunnerFunction } from './runner/functions.js';
export { Runner, type RunnerOptions } from './runner/runner.js';
export type { StandardSchema } from './runner/schema.js';
export type { Task } from './runner/task.js';
export type { TraceContext } from './tracing.js';
