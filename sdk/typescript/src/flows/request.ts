// A call that the engine carries out: a sleep, a listen, a child, an emit or a change of state.

import { Call, type CallOwner } from './call.js';
import type { WireError } from './errors.js';
import type { CallRecord } from './journal.js';

/** An `effect` ends at once, a `long` request is known not to, and the others may. */
export type RequestKind = 'effect' | 'listen' | 'child' | 'wait' | 'long';

export class RequestCall extends Call {
  constructor(
    owner: CallOwner,
    record: CallRecord<Call>,
    private readonly kind: RequestKind,
    /** The JSON of its `begin`. */
    private readonly request: string,
  ) {
    super(owner, record);
  }

  get isChild(): boolean {
    return this.kind === 'child';
  }

  get isWait(): boolean {
    return this.kind !== 'effect';
  }

  get mustSettle(): boolean {
    const { record } = this;
    return this.isChild && record.isBegun && !record.isAbandoned && !this.#stopRecord.hasOutcome;
  }

  /** That of the request that cancels a child, and that ends once the child has cleaned up. */
  get #stopRecord(): CallRecord<Call> {
    return this.owner.journal.record(`${this.record.id}/stop`);
  }

  advance(): void {
    this.owner.begin(this.record, this.request, this.kind !== 'long');
    this.owner.setActivity(this, this.kind === 'effect' ? 'brief' : 'idle');
  }

  onEntry(): void {
    if (this.record.hasOutcome) this.owner.setActivity(this, 'idle');
  }

  cancel(error: WireError): void {
    const { owner, record } = this;
    if (this.mustSettle) {
      owner.journal.stopping.add(this.#stopRecord.id);
      owner.begin(this.#stopRecord, JSON.stringify({ stop: record.id }), true);
      owner.setActivity(this, 'idle');
    } else if (!record.isAbandoned) {
      owner.send(owner.journal.abandon(record, error));
      owner.setActivity(this, 'busy');
    }
  }

  abandon(): void {
    const { record, owner } = this;
    // The engine gives the event of an abandoned `listen` to the next equal one, so a lost race loses no event.
    const holdsEvent = this.kind === 'listen' && record.error === undefined;
    if (record.isBegun && !record.isAbandoned && (holdsEvent || !record.hasOutcome)) {
      owner.send(owner.journal.abandon(record));
    }
    owner.setActivity(this, 'idle');
  }

  outlives(): boolean {
    return this.kind === 'effect';
  }
}
