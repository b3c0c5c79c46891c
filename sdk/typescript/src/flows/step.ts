// A step: its tries, the pauses between them, and the permit for each.
//
// How far a step has come is read from the journal, so it goes on alike in this process and after a replay in another.

import { createHash } from 'node:crypto';

import { messageOf } from '../errors.js';
import { Failure, errorJson } from '../failure.js';
import { encode, encodeExactly } from '../json.js';
import { checkOptions } from '../options.js';
import { ownGetter } from '../own-getter.js';
import { type TraceContext, inSpan } from '../tracing.js';
import { Call, type CallOwner, SHORT_WAIT } from './call.js';
import { type Duration, toMilliseconds } from './duration.js';
import { ABANDONED, type CallError, NestedCallError, type WireError } from './errors.js';
import { type CallRecord, announcementOf } from './journal.js';
import { type Backoff, type RetryPolicy, toBackoff } from './retry.js';
import { running } from './running.js';
import type { UndoOptions } from './undo.js';

export interface Step extends TraceContext {
  /** The same in every try, until the step is undone. Give it to the services that must not act twice. */
  readonly idempotencyKey: string;
  /** 1 at first, and higher after each failed try. */
  readonly attempt: number;
  /** Aborts on a timeout, when the flow has gone to another runner and, without an undo, on a cancel or a lost race. */
  readonly signal: AbortSignal;
}

export type StepFunction<Output = unknown> = (step: Step) => Output | PromiseLike<Output>;

/** A limit's name, or that and a key. Each key gets the limit's whole rule. */
export type Limit = string | { name: string; key: string | number | bigint };

export interface StepOptions<Output = unknown> extends UndoOptions<Output> {
  /** A policy, or just its `attempts`. By default a step is tried once. */
  retry?: number | RetryPolicy | undefined;
  /** How long each try may run. It then fails with a `timeout` error, and its signal aborts. */
  timeout?: Duration | undefined;
  /** The limit of which each try needs a permit. */
  limit?: Limit | undefined;
}

/** Options that have been checked. */
export interface StepRules {
  backoff?: Backoff | undefined;
  timeout?: number | undefined;
  /** As JSON. */
  limit?: string | undefined;
}

export function toRules({ retry, timeout, limit }: StepOptions<never>): StepRules {
  if (typeof limit !== 'string') checkOptions('`limit`', limit, { name: 1, key: 1 });
  // JSON would leave the key out, and the step would then share the permits of all that have no key.
  const key: unknown = typeof limit === 'object' ? limit.key : '';
  if (key === undefined) throw new TypeError('`limit.key` is undefined');
  return {
    backoff: retry === undefined ? undefined : toBackoff(retry),
    timeout: timeout === undefined ? undefined : toMilliseconds(timeout, '`timeout`'),
    limit: limit === undefined ? undefined : encode(limit, 'limit'),
  };
}

/** The name of the step of this flow from within which the caller runs, if there is one. */
export function enclosingStep(owner: CallOwner): string | undefined {
  const step = running.getStore();
  return step instanceof StepCall && step.belongsTo(owner) ? step.name : undefined;
}

export class StepCall extends Call {
  readonly isWait = false;
  /** The try that runs. */
  #current: Try | undefined;
  /** The number of the try whose entry is on its way to the journal, or 0. */
  #saving = 0;
  /** The number of the failed try after which this process has made the short pause. */
  #pausedAfter = 0;
  #permits = 1;
  /** Set once the step has been told to stop: the error to save if it then fails. */
  #stopError: WireError | undefined;
  #stopTimer: (() => void) | undefined;

  constructor(
    owner: CallOwner,
    record: CallRecord<Call>,
    readonly name: string,
    private readonly run: StepFunction,
    private readonly rules: StepRules,
  ) {
    super(owner, record);
  }

  /** When the try that runs began, by `performance.now`. */
  get runningSince(): number | undefined {
    return this.#current?.began;
  }

  get mustSettle(): boolean {
    return this.isUndoable && this.#announcement.hasOutcome;
  }

  belongsTo(owner: CallOwner): boolean {
    return this.owner === owner;
  }

  advance(): void {
    if (this.#hasPaused() && this.#hasPermit() && this.#isAnnounced()) this.#start();
  }

  #start(): void {
    if (this.owner.isYielding) return this.owner.setActivity(this, 'due');
    this.owner.setActivity(this, 'busy');
    void this.#try();
  }

  onEntry(): void {
    const { record } = this;
    if (record.hasOutcome || record.failedTries >= this.#saving) this.#saving = 0;
    if (this.#current !== undefined || this.#saving > 0) return;
    if (record.hasOutcome || this.phase !== 'open') this.owner.setActivity(this, 'idle');
    else if (this.activity !== 'brief') this.owner.setActivity(this, 'due');
  }

  cancel(error: WireError): void {
    if (this.mustSettle) {
      if (this.activity !== 'busy') this.#start();
      return;
    }
    this.#stop(error);
    if (this.activity === 'busy') return;
    this.owner.setActivity(this, 'busy');
    this.#save(this.record.failedTries + 1, 0, `"error":${JSON.stringify(error)}`);
  }

  abandon(): void {
    this.#stop(ABANDONED);
    if (this.activity !== 'busy') this.owner.setActivity(this, 'idle');
  }

  /** Tells the try that runs to stop, and saves nothing. */
  abort(reason: string): void {
    this.#stopTimer?.();
    this.#current?.abort(new DOMException(reason, 'AbortError'));
  }

  outlives(ending: 'returned' | 'threw'): boolean {
    return ending === 'returned' && (!this.isAwaited || this.mustSettle);
  }

  override settle(error?: WireError): CallError | undefined {
    // An operator's skip may have ended the step while it ran, or waited for a permit or for its next try.
    if (this.#current !== undefined || this.rules.limit !== undefined || this.record.failedTries > 0) this.abandon();
    return super.settle(error);
  }

  #stop(error: WireError): void {
    this.#stopError ??= error;
    if (this.#current !== undefined) return this.#current.abort(new DOMException(error.detail, 'AbortError'));
    this.#stopTimer?.();
    const pause = this.owner.journal.find(this.#pauseId);
    if (pause?.hasOutcome === false) this.#abandonPart(pause);
    this.#returnPermit();
  }

  get #pauseId(): string {
    return `${this.record.id}/pause${this.record.failedTries}`;
  }

  /** Whether the pause after the last failed try is over. If it is not, this begins it. */
  #hasPaused(): boolean {
    const { owner, record } = this;
    const { failedTries, retryIn } = record;
    if (failedTries === this.#pausedAfter || retryIn === 0) return true;
    if (retryIn * 1000 >= SHORT_WAIT) {
      return this.#hasEnded(owner.journal.record(this.#pauseId), `{"sleep":${retryIn}}`, false);
    }
    owner.setActivity(this, 'brief');
    this.#stopTimer = owner.environment.setTimer(retryIn * 1000, () => {
      this.#pausedAfter = failedTries;
      if (this.activity === 'brief') owner.setActivity(this, 'due');
    });
    return false;
  }

  #hasPermit(): boolean {
    const { limit } = this.rules;
    if (limit === undefined) return true;
    return this.#hasEnded(this.owner.journal.record(this.#permitId()), `{"permit":${limit}}`, true);
  }

  /** The journal learns of a try that has an undo before it begins, so no crash hides that it may have acted. */
  #isAnnounced(): boolean {
    return !this.isUndoable || this.#hasEnded(this.#announcement, '{"undoable":true}', true);
  }

  get #announcement(): CallRecord<Call> {
    return this.owner.journal.record(announcementOf(this.record));
  }

  /** The id of the first permit that has not been returned. */
  #permitId(): string {
    for (; ; this.#permits++) {
      const id = `${this.record.id}/permit${this.#permits}`;
      if (!this.owner.journal.find(id)?.isAbandoned) return id;
    }
  }

  #returnPermit(): void {
    const permit = this.rules.limit === undefined ? undefined : this.owner.journal.find(this.#permitId());
    if (permit !== undefined && permit.error === undefined) this.#abandonPart(permit);
  }

  /** Whether a part has ended well. One that has failed, as for an unknown limit, fails the step. */
  #hasEnded(part: CallRecord<Call>, request: string, mayEndSoon: boolean): boolean {
    part.watcher = part.hasOutcome ? undefined : this;
    if (part.error !== undefined) {
      this.owner.setActivity(this, 'busy');
      this.#save(this.record.failedTries + 1, 0, `"error":${JSON.stringify(part.error)}`);
      return false;
    }
    if (part.hasOutcome || part.isAbandoned) return true;
    this.owner.begin(part, request, mayEndSoon);
    this.owner.setActivity(this, 'idle');
    return false;
  }

  #abandonPart(part: CallRecord<Call>): void {
    part.watcher = undefined;
    if (part.isBegun && !part.isAbandoned) this.owner.send(this.owner.journal.abandon(part));
  }

  async #try(): Promise<void> {
    const { owner, record, name } = this;
    const { timeout } = this.rules;
    const redone = owner.journal.timesRedone(record.id);
    const key = redone === 0 ? owner.idempotencyKey : `${owner.idempotencyKey}/${redone}`;
    const current = (this.#current = new Try(key, record.id, record.failedTries + 1, owner.trace));
    if (timeout !== undefined) {
      this.#stopTimer = owner.environment.setTimer(timeout, () => {
        const detail = `the step \`${name}\` took more than ${timeout} ms`;
        this.#fail(current, new Failure(detail, { type: 'timeout', status: 408, title: 'Timeout' }));
        current.abort(new DOMException(detail, 'TimeoutError'));
      });
    }
    let output: unknown;
    try {
      const run = owner.environment.stepFunction(name, this.run);
      output = await inSpan(current, () => running.run(this, run, current));
    } catch (thrown) {
      return this.#fail(current, thrown);
    }
    this.#end(current, this.#outputMember(output));
  }

  /** Another try would give a value of the same kind, so one that cannot be saved fails the step for good. */
  #outputMember(output: unknown): string {
    try {
      return `"output":${encodeExactly(output, 'result')}`;
    } catch (error) {
      const detail = `the step \`${this.name}\` cannot be saved: ${messageOf(error)}`;
      return `"error":${JSON.stringify({ title: 'TypeError', detail: detail.toWellFormed() })}`;
    }
  }

  #fail(current: Try, thrown: unknown): void {
    if (this.#current !== current) return;
    if (this.#stopError !== undefined) return this.#end(current, `"error":${JSON.stringify(this.#stopError)}`);
    let pause: number | undefined;
    try {
      if (!(thrown instanceof NestedCallError)) pause = this.rules.backoff?.(current.attempt, thrown);
    } catch (mistake) {
      return this.#end(current, `"error":${errorJson(mistake)}`);
    }
    this.#end(current, `"error":${errorJson(thrown)}${pause === undefined ? '' : `,"retry_in":${pause / 1000}`}`);
  }

  #end(current: Try, members: string): void {
    // A try that has timed out may still end, while the next one runs.
    if (this.#current !== current) return;
    this.#current = undefined;
    this.#stopTimer?.();
    // The permit goes first: if a crash saves only that entry, the try is repeated and no permit is left held.
    this.#returnPermit();
    if (this.record.hasOutcome) this.owner.setActivity(this, 'idle');
    else this.#save(current.attempt, performance.now() - current.began, members);
  }

  #save(attempt: number, ms: number, members: string): void {
    this.#saving = attempt;
    this.owner.send(`{"id":${JSON.stringify(this.record.id)},"took":${Math.round(ms * 1000) / 1e6},${members}}`);
  }
}

/** The key and the signal are made on first use, since each costs more than the rest of a short step. */
class Try implements Step {
  static readonly #key = ownGetter((it: Try) => it.#makeKey());
  static readonly #signal = ownGetter((it: Try) => (it.#controller ??= new AbortController()).signal);

  declare readonly idempotencyKey: string;
  declare readonly signal: AbortSignal;
  readonly began = performance.now();
  readonly traceparent: string | null;
  readonly tracestate: string | null;
  readonly #attemptKey: string;
  readonly #id: string;
  #controller: AbortController | undefined;

  constructor(
    attemptKey: string,
    id: string,
    readonly attempt: number,
    trace: TraceContext,
  ) {
    this.traceparent = trace.traceparent;
    this.tracestate = trace.tracestate;
    this.#attemptKey = attemptKey;
    this.#id = id;
    Object.defineProperty(this, 'idempotencyKey', Try.#key);
    Object.defineProperty(this, 'signal', Try.#signal);
  }

  #makeKey(): string {
    const hex = createHash('sha256').update(`${this.#attemptKey}\n${this.#id}`).digest('hex');
    return `${hex.slice(0, 8)}-${hex.slice(8, 12)}-${hex.slice(12, 16)}-${hex.slice(16, 20)}-${hex.slice(20, 32)}`;
  }

  abort(reason: DOMException): void {
    (this.#controller ??= new AbortController()).abort(reason);
  }
}
