// The attempts that a runner holds, and what the engine has yet to learn of them.

import { JournalCursor } from './cursor.js';
import { type Attempt, DEFERRED, type JournalPage, type Outcome, YIELDED } from './messages.js';

interface Entry {
  /** The token, as JSON. */
  quoted: string;
  /** Names the attempt in the log. Its token is a credential, and is never logged. */
  label: string;
  isCancelled: boolean;
  /** The JSON of its latest progress and of its result, each until a request that carried it is answered. */
  progress: string | undefined;
  result: string | undefined;
  /** For a flow, from when the application's thread has said what it has of the journal, until the token is lost. */
  cursor: JournalCursor | undefined;
  isPaused: boolean;
  /** Whether a flow is to be asked back as soon as its pause has been stored. */
  isWoken: boolean;
}

/** The part of a request that concerns attempts. */
export interface Report {
  /** The members `held`, `cancelled`, `progress`, `results` and `flows`. */
  json: string;
  progress: Map<string, string>;
  results: string[];
  /** How many entries it has of each flow that has any. */
  appended: [JournalCursor, number][];
  /** Whether it has every result. */
  isWhole: boolean;
}

/** A request with several results stays under this many bytes, since nothing renews the lease while it is sent. */
const BATCH_BYTES = 4 << 20;
const MEMBER_NAMES = '"held":[],"cancelled":[],"progress":[],"results":[],"flows":[]'.length;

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

  get hasJournalEntries(): boolean {
    for (const { cursor } of this.#entries.values()) if (cursor?.unsaved) return true;
    return false;
  }

  has(token: string): boolean {
    return this.#entries.has(token);
  }

  label(token: string): string {
    return this.#entries.get(token)?.label ?? 'an attempt';
  }

  add({ token, function: name, instance }: Attempt): void {
    this.#entries.set(token, newEntry(token, `\`${name}\` for the instance ${instance}`));
    this.#running++;
  }

  follow(token: string, seen: number): void {
    const entry = this.#entries.get(token);
    if (entry !== undefined && !entry.isCancelled) entry.cursor = new JournalCursor(seen);
  }

  append(token: string, json: string): void {
    this.#entries.get(token)?.cursor?.append(json);
  }

  /** Tells whether the journal has more pages. */
  takePage(page: JournalPage): boolean {
    const entry = this.#entries.get(page.token);
    return entry?.cursor !== undefined && entry.result === undefined && entry.cursor.take(page);
  }

  /** Pauses a flow, or asks for one back that is paused already. */
  pause(token: string, seen: number | undefined): void {
    const entry = this.#entries.get(token);
    if (entry === undefined) return this.#wake(token);
    if (entry.result !== undefined) return void (entry.isWoken = true);
    if (entry.cursor === undefined) return this.end(token, null);
    // The function has not been given the entries that have come since, so they must count as growth of the journal.
    if (seen !== undefined) entry.cursor.seen = seen;
    entry.isPaused = true;
    this.end(token, seen === undefined ? YIELDED : `"pause":{"seen":${seen}}`);
  }

  #wake(token: string): void {
    const entry = newEntry(token, 'a paused flow');
    entry.result = resultJson(entry, YIELDED);
    this.#entries.set(token, entry);
  }

  /** Tells whether the attempt's function has yet to hear of the cancel. */
  cancel(token: string): boolean {
    const entry = this.#entries.get(token);
    if (entry === undefined || entry.isCancelled) return false;
    entry.isCancelled = true;
    entry.cursor = undefined;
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
    entry.result = resultJson(entry, outcome);
    // Only a deferred or paused attempt goes on, so only its last progress is still worth a commit.
    if (outcome !== DEFERRED && !entry.isPaused) this.#clearProgress(token, entry);
  }

  runningTokens(): string[] {
    return [...this.#entries].filter(([, entry]) => entry.result === undefined).map(([token]) => token);
  }

  /** Lists every attempt, with the entries and results that fit in `maxBytes`, and progress if `withProgress`. */
  report(maxBytes: number, withProgress: boolean): Report {
    let alone = maxBytes - MEMBER_NAMES;
    for (const { quoted, isCancelled, cursor } of this.#entries.values()) {
      alone -= (quoted.length + 1) * (isCancelled ? 2 : 1) + (cursor ? quoted.length + JournalCursor.OVERHEAD : 0);
    }
    const budget = new Budget(Math.min(alone, BATCH_BYTES));
    const [held, cancelled, results]: [string[], string[], string[]] = [[], [], []];
    const [progress, ended] = [new Map<string, string>(), [] as string[]];
    const [flows, appended]: [string[], Report['appended']] = [[], []];
    const fits = (bytes: number) => budget.take(bytes);

    for (const [token, entry] of this.#entries) {
      const { cursor } = entry;
      let hasAllEntries = true;
      if (cursor !== undefined) {
        const count = cursor.countFitting(alone, fits);
        hasAllEntries = count === cursor.unsaved;
        if (count > 0) appended.push([cursor, count]);
        if (count > 0 || entry.result === undefined || entry.isPaused) flows.push(cursor.toJson(entry.quoted, count));
        // The flow would wait for a request that was never begun.
        if (cursor.hasReplaced && entry.isPaused) entry.result = resultJson(entry, YIELDED);
      }
      if (entry.progress !== undefined && (withProgress || entry.result !== undefined)) {
        const bytes = Buffer.byteLength(entry.progress) + 1;
        if (bytes > alone) this.#clearProgress(token, entry);
        else if (budget.take(bytes)) progress.set(token, entry.progress);
      }
      // Progress is taken only for a held attempt, so a result waits until its progress has been stored.
      if (entry.result !== undefined && entry.progress === undefined && hasAllEntries) {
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
      `"progress":[${[...progress.values()].join()}],"results":[${results.join()}]` +
      (flows.length > 0 ? `,"flows":[${flows.join()}]` : '');
    return { json, progress, results: ended, appended, isWhole: ended.length === this.unsent };
  }

  /** Forgets what a request carried, once the engine has stored it. */
  acknowledge({ progress, results, appended }: Report): void {
    for (const [cursor, count] of appended) cursor.acknowledge(count);
    for (const [token, sent] of progress) {
      const entry = this.#entries.get(token);
      if (entry?.progress === sent) this.#clearProgress(token, entry);
    }
    for (const token of results) {
      const isWoken = this.#entries.get(token)?.isWoken;
      this.#forget(token);
      if (isWoken) this.#wake(token);
    }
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

function newEntry(token: string, label: string): Entry {
  return {
    quoted: JSON.stringify(token),
    label,
    isCancelled: false,
    progress: undefined,
    result: undefined,
    cursor: undefined,
    isPaused: false,
    isWoken: false,
  };
}

function resultJson({ quoted }: Entry, outcome: string): string {
  return `{"token":${quoted},${outcome}}`;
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
