// What a function knows of its attempt, and can tell of it.

import { encode } from '../json.js';
import { ownGetter } from '../own-getter.js';
import type { Priority } from '../records.js';
import type { TraceContext } from '../tracing.js';
import type { Attempt } from './messages.js';

export interface Task extends TraceContext {
  /** The same in every attempt of this action. Give it to the services that must not act twice. */
  readonly idempotencyKey: string;
  /** 1 at first, and higher after a retry or a runner's death. */
  readonly attempt: number;
  /** The last stored progress of a runner that died or gave this attempt back. It is null in a flow's own retry. */
  readonly lastProgress: unknown;
  /** Aborts when the function is to stop. Stop by throwing, since a value that is returned counts as a result. */
  readonly signal: AbortSignal;
  /** Whoever has this token can end the attempt, so treat it as a secret. */
  readonly token: string;
  /** The id of the instance. */
  readonly instance: string;
  readonly priority: Priority;
  /** Reports up to 64 KiB of JSON. Call it as often as you like: the latest value is sent, five times a second. */
  readonly progress: (value: unknown) => void;
  /** Leaves the attempt open when the function returns, for `client.complete` or `client.fail` to end by its token. */
  readonly defer: () => void;
}

const MAX_PROGRESS_BYTES = 64 << 10;

/** Its token and its input are in a private field, so that neither shows when a task is logged or spread. */
export class RunningTask implements Task {
  static readonly #signal = ownGetter((it: RunningTask) => it.#makeSignal());

  readonly idempotencyKey: string;
  readonly attempt: number;
  readonly lastProgress: unknown;
  readonly instance: string;
  readonly priority: Priority;
  readonly traceparent: string | null;
  readonly tracestate: string | null;
  declare readonly signal: AbortSignal;
  isDeferred = false;
  readonly #attempt: Attempt;
  readonly #report: (token: string, json: string) => void;
  /** Made on first use, since it costs more than the rest of a short attempt. */
  #controller: AbortController | undefined;
  #abortReason: DOMException | undefined;

  constructor(attempt: Attempt, report: (token: string, json: string) => void) {
    this.#attempt = attempt;
    this.#report = report;
    this.idempotencyKey = attempt.idempotency_key;
    this.attempt = attempt.attempt;
    this.lastProgress = attempt.last_progress ?? null;
    this.instance = attempt.instance;
    this.priority = attempt.priority;
    this.traceparent = attempt.traceparent ?? null;
    this.tracestate = attempt.tracestate ?? null;
    Object.defineProperty(this, 'signal', RunningTask.#signal);
  }

  get token(): string {
    return this.#attempt.token;
  }

  #makeSignal(): AbortSignal {
    this.#controller ??= new AbortController();
    if (this.#abortReason !== undefined) this.#controller.abort(this.#abortReason);
    return this.#controller.signal;
  }

  /** Whether the function has a signal that has aborted. */
  get hasSeenAbort(): boolean {
    return this.#controller?.signal.aborted ?? false;
  }

  // These two are bound, so that a function may destructure its task or pass `task.progress` as a callback.
  readonly progress = (value: unknown): void => {
    const json = encode(value, 'the progress');
    const bytes = Buffer.byteLength(json);
    if (bytes > MAX_PROGRESS_BYTES) throw new RangeError(`the progress takes ${bytes} bytes, and may take 64 KiB`);
    this.#report(this.token, json);
  };

  readonly defer = (): void => {
    this.isDeferred = true;
  };

  abort(reason: string): void {
    this.#abortReason ??= new DOMException(reason, 'AbortError');
    this.#controller?.abort(this.#abortReason);
  }
}
