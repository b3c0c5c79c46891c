// The application's end of the worker thread in which the exchange runs.

import { Worker } from 'node:worker_threads';

import { PenstockError, UnavailableError, apiError } from '../errors.js';
import type { Attempt, ExchangeSettings, FromWorker, Outcome, ToWorker } from './messages.js';
import { workerSource } from './worker-source.js';

export interface ExchangeListener {
  onConnected(): void;
  onAttempt(attempt: Attempt): void;
  onCancel(token: string, reason: string): void;
  onLog(message: string): void;
}

export class ExchangeThread {
  /** Settles once the thread has exited. */
  readonly ended: Promise<void>;
  readonly #worker: Worker;
  #outcomes: [string, Outcome][] = [];

  constructor(settings: ExchangeSettings, listener: ExchangeListener) {
    // The application's loaders and flags, such as `--import tsx` or `--input-type`, do not apply to this code.
    const worker = new Worker(workerSource, { eval: true, execArgv: [], workerData: settings });
    this.#worker = worker;
    this.ended = new Promise<void>((resolve, reject) => {
      worker.on('message', (message: FromWorker) => {
        switch (message.kind) {
          case 'connected':
            return listener.onConnected();
          case 'attempts':
            for (const attempt of message.attempts) listener.onAttempt(attempt);
            return;
          case 'cancels':
            for (const token of message.tokens) listener.onCancel(token, message.reason);
            return;
          case 'log':
            return listener.onLog(message.message);
          case 'refused':
            return reject(apiError(message.problem));
          case 'left':
            return message.unsent === 0 ? resolve() : reject(unsentResults(message.unsent));
        }
      });
      worker.on('error', (cause) => reject(new PenstockError("the runner's worker thread failed", { cause })));
      worker.on('exit', () => reject(new PenstockError("the runner's worker thread exited")));
    }).finally(() => worker.terminate());
  }

  /** The outcomes of one turn of the event loop travel together, and so share a request. */
  end(token: string, outcome: Outcome): void {
    if (this.#outcomes.push([token, outcome]) === 1) setImmediate(() => this.#flush());
  }

  /** Progress is posted at once and throttled by the worker, because a function that blocks lets no timer fire here. */
  progress(token: string, json: string): void {
    this.#post({ kind: 'progress', token, json });
  }

  drain(timeout: number): void {
    this.#flush();
    this.#post({ kind: 'drain', timeout });
  }

  #flush(): void {
    if (this.#outcomes.length > 0) this.#post({ kind: 'ended', outcomes: this.#outcomes });
    this.#outcomes = [];
  }

  #post(message: ToWorker): void {
    this.#worker.postMessage(message);
  }
}

function unsentResults(count: number): Error {
  const message = `the runner stopped with ${count} of its results unconfirmed, so their functions may run again`;
  return new UnavailableError(message, true);
}
