// The application's end of the worker thread in which the exchange runs.

import { Worker } from 'node:worker_threads';

import { PenstockError, UnavailableError, apiError } from '../errors.js';
import type { Attempt, ExchangeSettings, FromWorker, JournalPage, News, Outcome, ToWorker } from './messages.js';
import { workerSource } from './worker-source.js';

export interface ExchangeListener {
  onConnected(): void;
  onAttempt(attempt: Attempt): void;
  onPage(page: JournalPage): void;
  onCancel(token: string, reason: string): void;
  onLog(message: string): void;
}

export class ExchangeThread {
  /** Settles once the thread has exited. */
  readonly ended: Promise<void>;
  readonly #worker: Worker;
  #news: Omit<News, 'deliveries'> | undefined;
  #deliveries = 0;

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
            return this.#countDelivery();
          case 'pages':
            for (const page of message.pages) listener.onPage(page);
            return this.#countDelivery();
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

  end(token: string, outcome: Outcome): void {
    this.#gathered().outcomes.push([token, outcome]);
  }

  /** Asks for the entries of a flow's journal that follow the first `seen`. */
  follow(token: string, seen: number): void {
    this.#gathered().follows.push([token, seen]);
  }

  append(token: string, entry: string): void {
    this.#gathered().entries.push([token, entry]);
  }

  pause(token: string, seen: number | undefined): void {
    this.#gathered().pauses.push([token, seen]);
  }

  /** Progress is posted at once and throttled by the worker, because a function that blocks lets no timer fire here. */
  progress(token: string, json: string): void {
    this.#post({ kind: 'progress', token, json });
  }

  drain(timeout: number): void {
    this.#flush();
    this.#post({ kind: 'drain', timeout });
  }

  /** The worker waits for this turn's news, so that is posted even if it is empty. */
  #countDelivery(): void {
    this.#deliveries++;
    this.#gathered();
  }

  /** The news of one turn of the event loop travels together, and so shares a request. */
  #gathered(): Omit<News, 'deliveries'> {
    if (this.#news === undefined) setImmediate(() => this.#flush());
    return (this.#news ??= { follows: [], entries: [], outcomes: [], pauses: [] });
  }

  #flush(): void {
    if (this.#news !== undefined) this.#post({ kind: 'news', deliveries: this.#deliveries, ...this.#news });
    this.#news = undefined;
  }

  #post(message: ToWorker): void {
    this.#worker.postMessage(message);
  }
}

function unsentResults(count: number): Error {
  const message = `the runner stopped with ${count} of its results unconfirmed, so their functions may run again`;
  return new UnavailableError(message, true);
}
