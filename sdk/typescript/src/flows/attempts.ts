// The attempts of flows that a runner holds, and the paused functions that it keeps between them.

import { MAX_DELAY } from '../hosts.js';
import { encode } from '../json.js';
import type { Attempt, JournalPage, Outcome } from '../runner/messages.js';
import type { ExchangeThread } from '../runner/thread.js';
import { PausedCache } from './cache.js';
import { type Environment, SHORT_WAIT } from './call.js';
import { Execution, type Slot } from './execution.js';
import type { FlowFunction } from './flow.js';

/** A step that has run for this many milliseconds is named in the attempt's progress. */
const LONG_STEP = 1000;
const PROGRESS_CHECK = 250;
/** This many names of the greatest length, with every character escaped, fit in the 64 KiB of a progress. */
const MAX_NAMES = 100;
const NO_STEPS = '{"steps":[]}';

const REAL: Omit<Environment, 'warn'> = {
  setTimer(ms, fire) {
    const timer = setTimeout(fire, Math.min(ms, MAX_DELAY));
    return () => clearTimeout(timer);
  },
  stepFunction: (_, run) => run,
};

export class FlowAttempts {
  readonly held = new Map<string, FlowAttempt>();
  readonly paused: PausedCache<Execution>;
  /** For each flow that keeps its slot through a wait, the function that makes it pause. */
  readonly lingering = new Set<() => void>();
  readonly #environment: Environment;
  #isDraining = false;
  /** One timer looks for long steps, so that a step needs none of its own. */
  #progressTimer: NodeJS.Timeout | undefined;

  constructor(
    readonly thread: ExchangeThread,
    cacheSize: number,
    /** Whether the runner has no slot left for ordinary work. */
    readonly isFull: () => boolean,
    warn: Environment['warn'],
  ) {
    this.#environment = { ...REAL, warn };
    this.paused = new PausedCache(cacheSize);
  }

  accept(attempt: Attempt, run: FlowFunction): void {
    const length = attempt.journal ?? 0;
    const key = `${attempt.instance} ${attempt.function} ${attempt.idempotency_key}`;
    const cached = this.paused.take(key);
    const execution = cached && cached.journal.seen <= length ? cached : new Execution(run, attempt, this.#environment);
    const held = new FlowAttempt(this, attempt, key, execution);
    this.held.set(attempt.token, held);
    this.thread.follow(attempt.token, execution.journal.seen);
    execution.trace = { traceparent: attempt.traceparent ?? null, tracestate: attempt.tracestate ?? null };
    execution.resume(held, length);
    if (this.#isDraining) execution.yield();
    this.#progressTimer ??= setInterval(() => this.#reportProgress(), PROGRESS_CHECK).unref();
  }

  take(page: JournalPage): void {
    this.held.get(page.token)?.execution.take(page);
  }

  forget(token: string, reason: string): void {
    this.held.get(token)?.execution.forget(reason);
  }

  /** Pauses the flows that only wait, if their slots may be wanted. */
  makeRoom(): void {
    if (this.lingering.size > 0 && this.isFull()) for (const release of this.lingering) release();
  }

  drain(): void {
    this.#isDraining = true;
    for (const { execution } of this.held.values()) execution.yield();
  }

  close(): void {
    for (const token of this.held.keys()) this.forget(token, 'the runner has stopped');
    this.paused.clear();
  }

  #reportProgress(): void {
    for (const attempt of this.held.values()) attempt.reportProgress();
    if (this.held.size > 0) return;
    clearInterval(this.#progressTimer);
    this.#progressTimer = undefined;
  }
}

class FlowAttempt implements Slot {
  readonly #token: string;
  /** The JSON of the progress that the engine has. */
  #progress: string;

  constructor(
    private readonly all: FlowAttempts,
    { token, last_progress }: Attempt,
    private readonly cacheKey: string,
    readonly execution: Execution,
  ) {
    this.#token = token;
    this.#progress = last_progress ? encode(last_progress, 'the progress') : NO_STEPS;
  }

  get isWanted(): boolean {
    return this.all.isFull();
  }

  send(entry: string): void {
    this.all.thread.append(this.#token, entry);
  }

  end(outcome: Outcome): void {
    this.all.held.delete(this.#token);
    this.all.thread.end(this.#token, outcome);
  }

  pause(seen?: number): void {
    if (this.#progress !== NO_STEPS) this.reportProgress();
    this.all.held.delete(this.#token);
    this.all.paused.put(this.cacheKey, this.execution, this.execution.journal.seen);
    this.all.thread.pause(this.#token, seen);
  }

  wake(): void {
    this.all.thread.pause(this.#token, undefined);
  }

  linger(release: () => void): () => void {
    const timer = setTimeout(release, SHORT_WAIT);
    this.all.lingering.add(release);
    return () => {
      clearTimeout(timer);
      this.all.lingering.delete(release);
    };
  }

  reportProgress(): void {
    const steps = this.execution.stepsRunningSince(performance.now() - LONG_STEP).slice(0, MAX_NAMES);
    const json = steps.length === 0 ? NO_STEPS : JSON.stringify({ steps });
    if (json !== this.#progress) this.all.thread.progress(this.#token, (this.#progress = json));
  }
}
