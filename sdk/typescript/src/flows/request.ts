// A call that the engine carries out: a sleep, a listen, a child, an emit or a change of state.

import { Call, type CallOwner } from './call.js';
import { CANCELLED } from './errors.js';
import type { CallRecord } from './journal.js';

/** An `effect` ends at once, a `long` request is known not to, and the others may. */
export type RequestKind = 'effect' | 'listen' | 'wait' | 'long';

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

  advance(): void {
    this.owner.begin(this.record, this.request, this.kind !== 'long');
    this.owner.setActivity(this, this.kind === 'effect' ? 'brief' : 'idle');
  }

  onEntry(): void {
    if (this.record.hasOutcome) this.owner.setActivity(this, 'idle');
  }

  cancel(): void {
    if (this.record.isAbandoned) return;
    this.owner.send(this.owner.journal.abandon(this.record, CANCELLED));
    this.owner.setActivity(this, 'busy');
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
