// What an instance's journal says of each call, and the requests that have yet to reach it.

import type { Entry, JournalPage } from '../runner/messages.js';
import type { WireError } from './errors.js';

/** What is known of one id: a call, or a part of one. */
export class CallRecord<Watcher = unknown> {
  /** Where its first outcome is in the journal, or -1. */
  position = -1;
  output: unknown = null;
  error: WireError | undefined;
  failedTries = 0;
  /** The seconds between the last failed try and the next. */
  retryIn = 0;
  /** These two hold from the moment that this runner sends the entry. */
  isBegun = false;
  isAbandoned = false;
  /** The call that is to hear of new entries. */
  watcher: Watcher | undefined;

  constructor(readonly id: string) {}

  get hasOutcome(): boolean {
    return this.position >= 0;
  }
}

export class Journal<Watcher> {
  /** How many entries have been taken in. */
  seen = 0;
  isCancelled = false;
  /** How many times an operator has retried the instance. */
  retries = 0;
  #length = 0;
  readonly #records = new Map<string, CallRecord<Watcher>>();
  /** The `begin` and `abandon` entries that have not come back, in the order that they were made. */
  readonly #unconfirmed = new Map<string, string>();

  get isWhole(): boolean {
    return this.seen >= this.#length;
  }

  get unconfirmed(): Iterable<string> {
    return this.#unconfirmed.values();
  }

  expect(length: number): void {
    this.#length = Math.max(this.#length, length);
  }

  find(id: string): CallRecord<Watcher> | undefined {
    return this.#records.get(id);
  }

  record(id: string): CallRecord<Watcher> {
    let record = this.#records.get(id);
    if (record === undefined) this.#records.set(id, (record = new CallRecord(id)));
    return record;
  }

  /** Notes that a request is begun, and gives the entry to send. `request` is JSON. */
  begin(record: CallRecord, request: string): string {
    const entry = `{"id":${JSON.stringify(record.id)},"begin":${request}}`;
    record.isBegun = true;
    this.#unconfirmed.set(`begin ${record.id}`, entry);
    return entry;
  }

  /** Notes that a request is abandoned, and gives the entry to send. */
  abandon(record: CallRecord, error?: WireError): string {
    const entry = JSON.stringify({ id: record.id, abandon: true, error });
    record.isAbandoned = true;
    this.#unconfirmed.set(`abandon ${record.id}`, entry);
    return entry;
  }

  /** Replies may overlap, so a page may repeat entries that are already here. */
  take({ after, entries = [], length }: JournalPage, notify: (watcher: Watcher) => void): void {
    this.expect(length);
    if (after > this.seen) return;
    while (this.seen < after + entries.length) {
      const watcher = this.#apply(entries[this.seen - after] as Entry)?.watcher;
      this.seen++;
      if (watcher !== undefined) notify(watcher);
    }
  }

  #apply(entry: Entry): CallRecord<Watcher> | undefined {
    if (entry.id === undefined) {
      if (entry.cancel) this.isCancelled = true;
      if ('retry' in entry) this.#erase(entry.retry);
      return undefined;
    }
    const record = this.record(entry.id);
    if (entry.begin !== undefined) record.isBegun = true;
    if (entry.abandon) {
      record.isAbandoned = true;
      this.#unconfirmed.delete(`abandon ${entry.id}`);
    }
    if (this.#unconfirmed.size > 0) this.#unconfirmed.delete(`begin ${entry.id}`);

    const hasEnded = entry.error !== undefined || (entry.begin === undefined && !entry.abandon);
    if (!hasEnded || record.hasOutcome) return record;
    if (entry.retry_in === undefined) {
      record.position = this.seen;
      record.output = entry.output ?? null;
      record.error = entry.error;
    } else {
      record.failedTries++;
      record.retryIn = entry.retry_in;
    }
    return record;
  }

  #erase(id: string | null | undefined): void {
    this.retries++;
    if (!id) return;
    for (const other of this.#records.keys()) {
      const isPart = other.startsWith(`${id}/`) && !other.includes('#', id.length);
      if (other === id || isPart) this.#records.delete(other);
    }
  }
}
