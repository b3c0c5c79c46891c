// What an instance's journal says of each call, and the requests that have yet to reach it.

import type { Entry, JournalPage } from '../runner/messages.js';
import { ABANDONED, type WireError } from './errors.js';

/** Before a call's id, it makes the id of the step that undoes that call. */
export const UNDO = 'undo:';
/** The same for the request that tells the engine that the call needs a new key if it is done again. */
export const REDO = 'redo:';
/** After a child's id, it makes the id of the request that asks how often the child has been undone before. */
export const UNDO_COUNT = '/undoable0';
/** The ids of the requests whose output is how often their call has been undone. */
const COUNTS_UNDOS = /#\d+\/undoable\d+$/;

export function nameOf(id: string): string {
  return id.slice(0, id.lastIndexOf('#'));
}

/** The id of the call that an id names, or names a part of. */
function callOf(id: string): string {
  return id.replace(/(#\d+)[^#]*$/, '$1');
}

/** The id of the call that an id names, names a part of, or undoes. */
function subjectOf(id: string): string {
  return callOf(id.slice(isOfUndo(id) ? UNDO.length : 0));
}

/** Whether the id is one that the SDK has made for an undo. */
function isOfUndo(id: string): boolean {
  return id.startsWith(UNDO) || id.startsWith(REDO);
}

/** The id of the `undoable` request that comes before a step's next try. */
export function announcementOf({ id, failedTries }: CallRecord): string {
  return `${id}/undoable${failedTries + 1}`;
}

/** What is known of one id: a call, or a part of one. */
export class CallRecord<Watcher = unknown> {
  /** Whether this run of the function has made the call. */
  isMade = false;
  /** Whether the journal has an entry for this id from before any cancel. */
  precedesCancel = false;
  /** Whether the journal says that the call has an undo. */
  hasUndo = false;
  /** Whether this run of the function has given the call its undo. */
  knowsUndo = false;
  /** Whether another instance is the one to undo it: a rerun's original, or the rerun. */
  isLeft = false;
  /** Where its first outcome is in the journal, or -1. */
  position = -1;
  output: unknown = null;
  error: WireError | undefined;
  /** Whether the outcome is that of a step's function, and not of an operator's `skip`. */
  hasRun = false;
  failedTries = 0;
  /** The seconds between the last failed try and the next. */
  retryIn = 0;
  /** These two hold from the moment that this runner sends the entry. */
  isBegun = false;
  isAbandoned = false;
  /** Where the journal last says that it was abandoned other than for a cancel, or -1. */
  abandonedAt = -1;
  /** If it is a `state` request: where its `begin` is in the journal. Otherwise -1. */
  stateAt = -1;
  /** If a retry has put the value of this `state` request in doubt: the id of the part that sets it again. */
  repeatId: string | undefined;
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
  hasUndos = false;
  scheduledAt: string | undefined;
  /** How many times an operator has retried the instance. */
  retries = 0;
  /** The ids of the `stop` requests that have not ended. Each stands for a child that is cleaning up. */
  readonly stopping = new Set<string>();
  #length = 0;
  /** How often each call has been undone to be done again, here or in a child whose place this instance has taken. */
  readonly #redone = new Map<string, number>();
  readonly #records = new Map<string, CallRecord<Watcher>>();
  /** The `begin` and `abandon` entries that have not come back, in the order that they were made. */
  readonly #unconfirmed = new Map<string, string>();

  get isWhole(): boolean {
    return this.seen >= this.#length;
  }

  /** Whether it has no call. */
  get isEmpty(): boolean {
    return this.#records.size === 0;
  }

  get unconfirmed(): Iterable<string> {
    return this.#unconfirmed.values();
  }

  /**
   * Whether the function has yet to come to the last call from before the cancel, and to another.
   * One such call alone may have been removed by a deploy, and the function would then go on past its place.
   */
  get isAheadOfFunction(): boolean {
    const records = [...this.#records.values()].filter(({ id, precedesCancel }) => precedesCancel && !isOfUndo(id));
    const calls = records.map(({ id }) => subjectOf(id));
    const missed = new Set(calls.filter((id) => !this.find(id)?.isMade));
    return missed.size > 1 && missed.has(calls.at(-1) ?? '');
  }

  /** The calls that may have taken effect and are not undone, and whose undos the function has not given. */
  get missedUndos(): CallRecord<Watcher>[] {
    const hasSucceeded = (record?: CallRecord) => record?.hasOutcome === true && record.error === undefined;
    const mayStand = (it: CallRecord) => hasSucceeded(it.hasOutcome ? it : this.find(announcementOf(it)));
    const missed = [...this.#records.values()].filter((it) => it.hasUndo && !it.knowsUndo && !it.isLeft);
    return missed.filter((record) => mayStand(record) && !hasSucceeded(this.find(UNDO + record.id)));
  }

  expect(length: number): void {
    this.#length = Math.max(this.#length, length);
  }

  /** How often the call with this id, or the one that it undoes, is being done again after its undo. */
  timesRedone(id: string): number {
    return this.#redone.size === 0 ? 0 : (this.#redone.get(subjectOf(id)) ?? 0);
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
      this.scheduledAt ??= entry.scheduled_at;
      if (entry.leave !== undefined) this.record(entry.leave).isLeft = true;
      if ('retry' in entry) this.#retry(entry.retry, entry.from);
      return undefined;
    }
    if (typeof entry.output === 'number' && entry.took === undefined && COUNTS_UNDOS.test(entry.id)) {
      this.#redone.set(subjectOf(entry.id), Math.max(this.timesRedone(entry.id), entry.output));
    }
    const record = this.record(entry.id);
    const begin = entry.begin as { stop?: unknown; undoable?: boolean; child?: { undoable?: boolean } } | undefined;
    record.precedesCancel ||= !this.isCancelled;
    if (begin !== undefined) record.isBegun = true;
    if (begin !== undefined && 'state' in begin) record.stateAt = this.seen;
    if (entry.error === undefined ? entry.abandon : entry.error.type === ABANDONED.type) record.abandonedAt = this.seen;
    if ((begin?.undoable ?? begin?.child?.undoable) && !isOfUndo(entry.id)) {
      this.hasUndos = this.record(subjectOf(entry.id)).hasUndo = true;
    }
    if (begin?.stop !== undefined) this.stopping.add(entry.id);
    else if (this.stopping.size > 0) this.stopping.delete(entry.id);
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
      record.hasRun = entry.took !== undefined;
    } else {
      record.failedTries++;
      record.retryIn = entry.retry_in;
    }
    return record;
  }

  /** Keeps only the calls that had ended within the first `kept` entries, and their undos. */
  #restart(kept: number): void {
    for (const [id, record] of this.#records) {
      const subject = subjectOf(id);
      const call = this.#records.get(subject);
      if (call?.hasOutcome && call.position < kept) continue;
      const isUndone = id === UNDO + subject && record.hasRun && record.error === undefined;
      if (isUndone) this.#redone.set(subject, this.timesRedone(subject) + 1);
      this.#records.delete(id);
    }
  }

  /** Forgets the failed call and the calls that lost a race to it, and marks the later states to be set again. */
  #retry(failed: string | null | undefined, kept: number | undefined): void {
    this.retries++;
    const failure = this.find(failed ?? '');
    const failedAt = failure?.error === undefined ? Infinity : failure.position;
    if (kept !== undefined) this.#restart(kept);
    const forgotten = new Set([failed]);
    for (const { id, abandonedAt, stateAt } of this.#records.values()) {
      // The losers of a race that the failure won get another chance. Those of any other race lose it again in the replay.
      if (abandonedAt > failedAt && id === subjectOf(id)) forgotten.add(id);
      // The state that a handler set would otherwise pass for the one that the function sets after a success.
      // The outcome stays, since a branch that waited for a new one would fall behind the others in the replay.
      if (stateAt >= Math.min(failedAt, kept ?? Infinity)) {
        const call = this.record(callOf(id));
        if (call.error === undefined) call.repeatId = `${call.id}/retry${this.retries}`;
      }
    }
    for (const id of this.#records.keys()) if (forgotten.has(id) || forgotten.has(callOf(id))) this.#records.delete(id);
  }
}
