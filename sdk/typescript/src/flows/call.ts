// What steps and requests have in common: a promise that is settled from the journal, and from nowhere else.

import type { TraceContext } from '../tracing.js';
import { type CallError, type WireError, toCallError } from './errors.js';
import type { CallRecord, Journal } from './journal.js';
import type { StepFunction } from './step.js';
import type { Scope } from './undo.js';

/** A wait of less than this many milliseconds keeps the flow's slot, which costs less than pausing and resuming. */
export const SHORT_WAIT = 500;

/** What a call needs of the execution that it belongs to. */
export interface CallOwner {
  readonly journal: Journal<Call>;
  readonly environment: Environment;
  /** The attempt's key, from which those of the steps are derived. */
  readonly idempotencyKey: string;
  /** That of the latest attempt. */
  readonly trace: TraceContext;
  /** Whether the flow is to give up its slot, and so begins no step. */
  readonly isYielding: boolean;
  send(entry: string): void;
  /** Begins a request, unless that has been done. */
  begin(record: CallRecord<Call>, request: string, mayEndSoon: boolean): void;
  setActivity(call: Call, activity: Activity): void;
  /** The function takes an outcome, with which any call that it has made so far may have lost a race. */
  noteOutcome(): void;
}

/** What a unit test replaces. */
export interface Environment {
  /** Gives a function that stops the timer. */
  setTimer(ms: number, fire: () => void): () => void;
  /** Gives the function to run for the step with this name. */
  stepFunction(name: string, run: StepFunction): StepFunction;
  warn(message: string): void;
}

/**
 * - `due`: it has something to do, once the function has been given every outcome that is ready.
 * - `busy`: its step runs, or its outcome is on the way to the journal. The flow cannot pause.
 * - `brief`: it goes on in a moment. The flow pauses only if it is told to.
 * - `idle`: it waits for the engine, or has ended.
 */
export type Activity = 'due' | 'busy' | 'brief' | 'idle';

export abstract class Call {
  readonly promise: CallPromise;
  activity: Activity = 'idle';
  /** `ready` means that it has an outcome, which the function has yet to be given. */
  phase: 'open' | 'ready' | 'settled' = 'open';
  /** Its place among the calls that the function has been given outcomes of. */
  order = Infinity;
  /** Whether the function awaits its promise, or has given that a handler. */
  isAwaited = false;
  /** Whether no cancel stops it, as when the function made it after it had been told of one. */
  isCleanUp = false;
  /** Whether it has an undo, so that it must be known whether it has taken effect. */
  isUndoable = false;
  /** The innermost scope that the function made it in. */
  scope: Scope | undefined;
  #resolve!: (output: unknown) => void;
  #reject!: (error: CallError) => void;

  constructor(
    protected readonly owner: CallOwner,
    readonly record: CallRecord<Call>,
  ) {
    record.watcher = this;
    record.isMade = true;
    this.promise = new CallPromise((resolve, reject) => {
      this.#resolve = resolve;
      this.#reject = reject;
    });
    this.promise.call = this;
  }

  /** Does what is due, as far as the journal allows. */
  abstract advance(): void;
  /** The journal has a new entry for this call or for a part of it. */
  abstract onEntry(): void;
  /** Whether `cancel` must first see something to its end: a child, or a try that has an undo. */
  abstract get mustSettle(): boolean;
  /** Whether it may wait for long on something outside the flow. */
  abstract get isWait(): boolean;
  /** Makes this error the call's outcome, unless another comes first. It is repeated until the call has one. */
  abstract cancel(error: WireError): void;
  /** Gives up whatever the call still has under way. */
  abstract abandon(): void;
  /** Whether the flow waits for this call although its function has ended. */
  abstract outlives(ending: 'returned' | 'threw'): boolean;

  noteAwait(): void {
    this.isAwaited = true;
    if (this.phase === 'settled') this.owner.noteOutcome();
  }

  /** Ends the promise with the journal's outcome, or with `error`. Gives the error that it was rejected with. */
  settle(error: WireError | undefined = this.record.error): CallError | undefined {
    const { record } = this;
    // An undo needs the output later, as it was before the function could change it.
    const output = this.isUndoable ? structuredClone(record.output) : record.output;
    this.phase = 'settled';
    // A long flow keeps every record, so a record lets go of the value and of the step's closure.
    if (!this.isUndoable) record.output = null;
    if (this.activity !== 'busy') record.watcher = undefined;
    if (error === undefined) {
      this.#resolve(output);
      return undefined;
    }
    const raised = toCallError(record.id, error);
    // The function may await this promise later, and until then Node would end the process for the rejection.
    void Promise.prototype.then.call(this.promise, undefined, () => undefined);
    this.#reject(raised);
    return raised;
  }
}

/** Resolves once the function has been given the call's outcome, whatever that is. */
export async function ended(call: Call): Promise<void> {
  await Promise.prototype.then.call(call.promise, undefined, () => undefined);
}

/** A promise that leads back to its call, and notes whether anything awaits it. */
export class CallPromise extends Promise<unknown> {
  declare call: Call;

  static override get [Symbol.species](): PromiseConstructor {
    return Promise;
  }

  override then<Fulfilled = unknown, Rejected = never>(
    onFulfilled?: ((output: unknown) => Fulfilled | PromiseLike<Fulfilled>) | null,
    onRejected?: ((error: unknown) => Rejected | PromiseLike<Rejected>) | null,
  ): Promise<Fulfilled | Rejected> {
    this.call.noteAwait();
    return super.then(onFulfilled, onRejected);
  }
}
