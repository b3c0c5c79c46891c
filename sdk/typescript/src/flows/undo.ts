// Which calls of a flow can be undone, and the calls by which they are.
//
// An undo is a step with an id of its own, `undo:` and the id of what it undoes, so the journal makes it durable.

import { Failure } from '../failure.js';
import { type Call, ended } from './call.js';
import { CANCELLED, FlowCancelledError, causes, failedCall } from './errors.js';
import type { FlowOwner } from './flow.js';
import { type CallRecord, REDO, UNDO, UNDO_COUNT, nameOf } from './journal.js';
import { RequestCall } from './request.js';
import { type Backoff, type RetryPolicy, toBackoff } from './retry.js';
import { type Step, StepCall } from './step.js';

export interface UndoOptions<Output = unknown> {
  /** Takes the call back, if that has succeeded. It is given the call's output. */
  undo?: ((output: Output, step: Step) => unknown) | undefined;
  /** A policy for `undo`, or just its `attempts`. The default is 6 attempts, over 31 seconds. */
  undoRetry?: number | RetryPolicy | undefined;
}

/** How to undo one call. */
export interface Undo {
  readonly run: (output: never, step: Step) => unknown;
  readonly backoff: Backoff;
  hasBegun: boolean;
}

const DEFAULT_ATTEMPTS = 6;

export function toUndo(name: string, { undo, undoRetry }: UndoOptions<never>): Undo | undefined {
  if (undo === undefined && undoRetry === undefined) return undefined;
  if (typeof undo !== 'function') throw new TypeError(`the undo of \`${name}\` must be a function`);
  return { run: undo, backoff: toBackoff(undoRetry ?? DEFAULT_ATTEMPTS), hasBegun: false };
}

export class Scope {
  /** This one, and those that it is in. */
  readonly chain: readonly Scope[];
  readonly undos: [Call, Undo][] = [];
  /** An error has left it, so it takes no more calls. */
  isClosed = false;

  constructor(outer?: Scope) {
    this.chain = [...(outer?.chain ?? []), this];
  }
}

export type Ending = { how: 'returned'; output: unknown } | { how: 'threw'; thrown: unknown };

/** A scope whose calls have been undone or stopped. */
interface TakenBack {
  /** The error that left it. */
  readonly thrown: unknown;
  /** The position of the last outcome that the function had by then. */
  readonly leftAt: number;
  /** The position of its first outcome that no longer holds. */
  readonly first: number;
}

export class Undos {
  readonly root = new Scope();
  undoesOnFault = false;
  readonly #takenBack: TakenBack[] = [];
  /** Scopes are undone one at a time, so that an outer one does not overtake an inner one. */
  #last: Promise<void> | undefined;

  constructor(private readonly owner: FlowOwner) {}

  /** Whether `finish` could have anything to do. */
  get isUsed(): boolean {
    const hasUndos = this.root.undos.length > 0 || this.owner.journal.hasUndos;
    return hasUndos || this.undoesOnFault || this.#last !== undefined;
  }

  /** Lets the scope's open calls settle, and then undoes its calls that have succeeded, the last first. */
  undo(scope: Scope, thrown: unknown): Promise<void> {
    const [earlier, leftAt, settling] = [this.#last, this.owner.givenUpTo, this.#close(scope)];
    return (this.#last = Promise.resolve(earlier).then(() => this.#undoScope(scope, settling, { thrown, leftAt })));
  }

  /** For a function that has ended. Gives how the flow ends. */
  async finish(ending: Ending): Promise<Ending> {
    const { owner } = this;
    const hasThrown = ending.how === 'threw';
    const thrown = hasThrown ? ending.thrown : undefined;
    const hasFailedCleanUp = hasThrown && owner.hasRaisedCancel && !(thrown instanceof FlowCancelledError);
    const earlier = this.#last;
    // A branch that leaves its scope from now on undoes nothing, since a `retry` would not know of that.
    this.#last = new Promise(() => undefined);
    if (hasThrown && !owner.journal.isCancelled) await this.#prepareFault(earlier, thrown);
    else if (!owner.journal.isCancelled) await earlier;
    // A cancel may come at any moment. If it comes after this line, the engine runs the function again.
    if (!owner.journal.isCancelled) return ending;
    await this.#undoAll(earlier, thrown);
    return hasFailedCleanUp ? ending : { how: 'threw', thrown: new FlowCancelledError('', CANCELLED) };
  }

  /** Undoes what the error is to undo, and tells the engine where a `retry` begins. */
  async #prepareFault(earlier: Promise<void> | undefined, thrown: unknown): Promise<void> {
    await (this.undoesOnFault ? this.#undoAll(earlier, thrown) : earlier);
    const first = this.#restartPosition(thrown);
    if (first === Infinity) return;
    if (!this.undoesOnFault) {
      // The restart forgets the later calls, and the function may never come to them and their undos again.
      this.root.isClosed = true;
      const settling = this.owner.settle((call) => call.isUndoable);
      await this.#stopFailedChild(thrown);
      await this.#undoScope(this.root, settling, { thrown, leftAt: this.owner.givenUpTo }, first);
    }
    await this.#request('restart', first);
  }

  async #undoAll(earlier: Promise<void> | undefined, thrown: unknown): Promise<void> {
    const [leftAt, settling] = [this.owner.givenUpTo, this.#close(this.root)];
    await earlier;
    // Several children may have faulted, and each has its effects until it is cancelled.
    const hasChildren = this.owner.failedChildren.size > 0 || settling.some((it) => it instanceof RequestCall && it.isChild);
    // The id differs after a `retry`, since other children may have faulted by then.
    if (hasChildren) await this.#request('stop', true, `${UNDO}/stop-all#${leftAt + 1}`);
    await this.#undoScope(this.root, settling, { thrown, leftAt });
  }

  /** Has the scope's open calls come to an end, and gives them. */
  #close(scope: Scope): Call[] {
    scope.isClosed = true;
    return this.owner.settle((call) => call.scope?.chain.includes(scope) ?? false);
  }

  /** Undoes the calls of a closed scope that have succeeded, from the last back to the position `since`. */
  async #undoScope(scope: Scope, settling: Call[], cause: Omit<TakenBack, 'first'>, since = 0): Promise<void> {
    for (const call of settling) await ended(call);
    const own = scope.undos.filter(([{ record }]) => !record.isLeft);
    const undos = own.filter(([{ record }, it]) => record.position >= since && !record.error && !it.hasBegun);
    const work = undos.map(([call, undo]) => ({ record: call.record, run: () => this.#undoCall(call, undo) }));
    const missed = scope === this.root ? this.owner.journal.missedUndos.filter((it) => placeOf(it) >= since) : [];
    work.push(...missed.map((record) => ({ record, run: () => this.#failUndo(record) })));
    work.sort((a, b) => placeOf(b.record) - placeOf(a.record));
    // No handler may catch the failure of an undo, or the flow would go on with its work half undone.
    for (const { run } of work) await run().catch((it: unknown) => this.owner.fail(it));
    const calls = [...undos.map(([call]) => call), ...settling.filter(({ record }) => record.error !== undefined)];
    const first = calls.reduce((least, { record }) => Math.min(least, record.position), Infinity);
    if (calls.length > 0) this.#takenBack.push({ ...cause, first });
  }

  async #undoCall(call: Call, undo: Undo): Promise<void> {
    undo.hasBegun = true;
    const { id, output } = call.record;
    // What an undo returns is of no use, and must not fail it by being no JSON.
    const run = async (step: Step) => {
      await undo.run(structuredClone(output) as never, step);
    };
    // The undo's key depends on this count, which a step has had since before its first try.
    if (call instanceof RequestCall) await this.#request('undoable', true, id + UNDO_COUNT);
    const record = this.owner.journal.record(UNDO + id);
    await this.#open(new StepCall(this.owner, record, UNDO + nameOf(id), run, { backoff: undo.backoff }));
    // If an operator has skipped the undo, the work still stands, and a new key would do it twice.
    if (record.hasRun) await this.#request('undone', id, REDO + id);
  }

  /** For a call whose undo the function no longer gives. Its undo fails as any other may, for an operator to retry or skip. */
  async #failUndo({ id }: CallRecord): Promise<void> {
    const run = () => {
      const detail = `the function did not come to ${id} with its undo; deploy code that does and retry, or skip its undo`;
      throw new Failure(detail, { title: 'The undo is not known' });
    };
    await this.#open(new StepCall(this.owner, this.owner.journal.record(UNDO + id), UNDO + nameOf(id), run, {}));
  }

  /**
   * The position of the first outcome that a `retry` must forget, or Infinity if the failed call's is enough.
   * A scope that was left after a forgotten outcome may succeed the next time, so its calls must be done again too.
   */
  #restartPosition(thrown: unknown): number {
    const [step, chain] = [failedCall(thrown)?.step, causes(thrown)];
    const isSame = (left: unknown) => failedCall(left)?.step === step && (step !== undefined || chain.includes(left));
    const failed = this.owner.journal.find(step ?? '');
    const failedAt = failed?.hasOutcome ? failed.position : Infinity;
    let first = this.undoesOnFault && this.owner.failedChildren.has(step ?? '') ? failedAt : Infinity;
    for (const it of this.#takenBack) if (it.leftAt >= failedAt || isSame(it.thrown)) first = Math.min(first, it.first);
    for (const it of this.#takenBack.toSorted((a, b) => b.leftAt - a.leftAt)) {
      if (it.leftAt >= first) first = Math.min(first, it.first);
    }
    return first;
  }

  /** A child that has faulted still has its effects, until it is cancelled. */
  async #stopFailedChild(thrown: unknown): Promise<void> {
    const step = failedCall(thrown)?.step;
    if (step !== undefined && this.owner.failedChildren.has(step)) await this.#request('stop', step);
  }

  #request(kind: string, value: string | number | boolean, id = `${UNDO}/${kind}#1`): Promise<unknown> {
    const record = this.owner.journal.record(id);
    return this.#open(new RequestCall(this.owner, record, 'wait', JSON.stringify({ [kind]: value })));
  }

  /** No cancel stops such a call. */
  #open(call: Call): Promise<unknown> {
    call.isCleanUp = true;
    this.owner.add(call);
    return call.promise;
  }
}

/** A try that was in flight is later than every outcome. */
function placeOf(record: CallRecord): number {
  return record.hasOutcome ? record.position : Number.MAX_SAFE_INTEGER;
}
