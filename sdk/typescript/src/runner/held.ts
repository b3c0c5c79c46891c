// The attempts that a runner holds, and what the engine has yet to learn of them.

import { type Attempt, DEFERRED, type Outcome } from './messages.js';

interface Entry {
  /** The token, as JSON. */
  quoted: string;
  /** Names the attempt in the log. Its token is a credential, and is never logged. */
  label: string;
  isCancelled: boolean;
  /** The JSON of its latest progress and of its result, each until a request that carried it is answered. */
  progress: string | undefined;
  result: string | undefined;
}

/** The part of a request that concerns attempts. */
export interface Report {
  /** The members `held`, `cancelled`, `progress` and `results`. */
  json: string;
  progress: Map<string, string>;
  results: string[];
  /** Whether it has every result. */
  isWhole: boolean;
}

/** A request with several results stays under this many bytes, since nothing renews the lease while it is sent. */
const BATCH_BYTES = 4 << 20;
const MEMBER_NAMES = '"held":[],"cancelled":[],"progress":[],"results":[]'.length;

export class HeldAttempts {
  readonly #entries = new Map<string, Entry>();
  readonly #withProgress = new Set<string>();
  #running = 0;

  /** How many functions have yet to end. */
  get running(): number {
    return this.#running;
  }

  /** How many results have yet to be acknowledged. */
  get unsent(): number {
    return this.#entries.size - this.#running;
  }

  get hasProgress(): boolean {
    return this.#withProgress.size > 0;
  }

  has(token: string): boolean {
    return this.#entries.has(token);
  }

  label(token: string): string {
    return this.#entries.get(token)?.label ?? 'an attempt';
  }

  add({ token, function: name, instance }: Attempt): void {
    const [quoted, label] = [JSON.stringify(token), `\`${name}\` for the instance ${instance}`];
    this.#entries.set(token, { quoted, label, isCancelled: false, progress: undefined, result: undefined });
    this.#running++;
  }

  /** Tells whether the attempt's function has yet to hear of the cancel. */
  cancel(token: string): boolean {
    const entry = this.#entries.get(token);
    if (entry === undefined || entry.isCancelled) return false;
    entry.isCancelled = true;
    return entry.result === undefined;
  }

  setProgress(token: string, json: string): void {
    const entry = this.#entries.get(token);
    if (entry === undefined || entry.result !== undefined) return;
    entry.progress = `{"token":${entry.quoted},"value":${json}}`;
    this.#withProgress.add(token);
  }

  end(token: string, outcome: Outcome): void {
    const entry = this.#entries.get(token);
    if (entry === undefined || entry.result !== undefined) return;
    this.#running--;
    if (outcome === null) return this.#forget(token);
    entry.result = `{"token":${entry.quoted},${outcome}}`;
    // Only a deferred attempt outlives its function, so only its last progress is still worth a commit.
    if (outcome !== DEFERRED) this.#clearProgress(token, entry);
  }

  runningTokens(): string[] {
    return [...this.#entries].filter(([, entry]) => entry.result === undefined).map(([token]) => token);
  }

  /** Lists every attempt, with as many results as fit in `maxBytes`, and with progress if `withProgress` is set. */
  report(maxBytes: number, withProgress: boolean): Report {
    let alone = maxBytes - MEMBER_NAMES;
    for (const { quoted, isCancelled } of this.#entries.values()) alone -= (quoted.length + 1) * (isCancelled ? 2 : 1);
    const budget = new Budget(Math.min(alone, BATCH_BYTES));
    const [held, cancelled, results]: [string[], string[], string[]] = [[], [], []];
    const [progress, ended] = [new Map<string, string>(), [] as string[]];

    for (const [token, entry] of this.#entries) {
      if (entry.progress !== undefined && (withProgress || entry.result !== undefined)) {
        const bytes = Buffer.byteLength(entry.progress) + 1;
        if (bytes > alone) this.#clearProgress(token, entry);
        else if (budget.take(bytes)) progress.set(token, entry.progress);
      }
      // Progress is taken only for a held attempt, so a result waits until its progress has been stored.
      if (entry.result !== undefined && entry.progress === undefined) {
        let bytes = Buffer.byteLength(entry.result) + 1;
        if (bytes > alone) {
          entry.result = tooLarge(entry, bytes);
          bytes = entry.result.length + 1;
        }
        if (budget.take(bytes)) {
          results.push(entry.result);
          ended.push(token);
          continue;
        }
      }
      held.push(entry.quoted);
      if (entry.isCancelled) cancelled.push(entry.quoted);
    }
    const json =
      `"held":[${held.join()}],"cancelled":[${cancelled.join()}],` +
      `"progress":[${[...progress.values()].join()}],"results":[${results.join()}]`;
    return { json, progress, results: ended, isWhole: ended.length === this.unsent };
  }

  /** Forgets what a request carried, once the engine has stored it. */
  acknowledge({ progress, results }: Report): void {
    for (const [token, sent] of progress) {
      const entry = this.#entries.get(token);
      if (entry?.progress === sent) this.#clearProgress(token, entry);
    }
    for (const token of results) this.#forget(token);
  }

  #clearProgress(token: string, entry: Entry): void {
    entry.progress = undefined;
    this.#withProgress.delete(token);
  }

  #forget(token: string): void {
    this.#entries.delete(token);
    this.#withProgress.delete(token);
  }
}

/** The bytes left in a request. The first item is always taken, so that one above the batch's size goes alone. */
class Budget {
  #isEmpty = true;

  constructor(private left: number) {}

  take(bytes: number): boolean {
    if (bytes > this.left && !this.#isEmpty) return false;
    this.left -= bytes;
    this.#isEmpty = false;
    return true;
  }
}

function tooLarge({ quoted }: Entry, bytes: number): string {
  const detail = `the result takes ${bytes} bytes, which is too large for the engine's \`max.request\``;
  return `{"token":${quoted},"error":${JSON.stringify({ title: 'Result too large', detail })}}`;
}
