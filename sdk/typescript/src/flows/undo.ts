// Which calls of a flow can be undone, and the calls by which they are.
//
// An undo is a step with an id of its own, `undo:` and the id of what it undoes, so the journal makes it durable.

import { type Call, ended } from './call.js';
import { CANCELLED, FlowCancelledError, causes, failedCall } from './errors.js';
import type { FlowOwner } from './flow.js';
import { UNDO, UNDONE, nameOf } from './journal.js';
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

export class Undos {
  readonly root = new Scope();
  undoesOnFault = false;
  /** Each error that has left a scope, with the position of the first outcome that no longer holds. */
  readonly #takenBack: [thrown: unknown, position: number][] = [];
  /** Scopes are undone one at a time, so that an outer one does not overtake an inner one. */
  #last: Promise<void> | undefined;

  constructor(private readonly owner: FlowOwner) {}

  /** Whether `finish` could have anything to do. */
  get isUsed(): boolean {
    return this.root.undos.length > 0 || this.#last !== undefined;
  }

  /** Lets the scope's open calls settle, and then undoes its calls that have succeeded, the last first. */
  undo(scope: Scope, thrown: unknown): Promise<void> {
    scope.isClosed = true;
    return (this.#last = this.#undoAfter(this.#last, scope, this.owner.settle(scope), thrown));
  }

  /** For a function that has ended. Gives how the flow ends. */
  async finish(ending: Ending): Promise<Ending> {
    const { owner } = this;
    const hasThrown = ending.how === 'threw';
    const thrown = hasThrown ? ending.thrown : undefined;
    const hasFailedCleanUp = hasThrown && owner.hasRaisedCancel && !(thrown instanceof FlowCancelledError);
    const undoesAll = owner.journal.isCancelled || (hasThrown && this.undoesOnFault);
    if (undoesAll) {
      this.root.isClosed = true;
      this.#last = this.#stopFailedChild(this.#last, thrown);
      void this.undo(this.root, thrown);
    }
    await this.#last;
    if (owner.journal.isCancelled) {
      if (!undoesAll) return this.finish(ending);
      return hasFailedCleanUp ? ending : { how: 'threw', thrown: new FlowCancelledError('', CANCELLED) };
    }
    const first = hasThrown ? this.#firstTakenBack(thrown) : Infinity;
    if (first === Infinity) return ending;
    if (!undoesAll) await this.#stopFailedChild(undefined, thrown);
    await this.#request('restart', first);
    return ending;
  }

  async #undoAfter(earlier: Promise<void> | undefined, scope: Scope, settling: Call[], thrown: unknown): Promise<void> {
    await earlier;
    for (const call of settling) await ended(call);
    const undos = scope.undos.filter(([{ record }, undo]) => record.hasOutcome && !record.error && !undo.hasBegun);
    undos.sort(([a], [b]) => b.record.position - a.record.position);
    for (const [call, undo] of undos) {
      undo.hasBegun = true;
      const { id, output } = call.record;
      // What an undo returns is of no use, and must not fail it by being no JSON.
      const run = async (step: Step) => {
        await undo.run(structuredClone(output) as never, step);
      };
      const record = this.owner.journal.record(UNDO + id);
      try {
        await this.#request('undone', id, UNDONE + id);
        await this.#open(new StepCall(this.owner, record, UNDO + nameOf(id), run, { backoff: undo.backoff }));
      } catch (failure) {
        // No handler may catch this, or the flow would go on with its work half undone.
        await this.owner.fail(failure);
      }
    }
    const calls = [...undos.map(([call]) => call), ...settling.filter(({ record }) => record.error !== undefined)];
    if (calls.length === 0) return;
    this.#takenBack.push([thrown, calls.reduce((first, { record }) => Math.min(first, record.position), Infinity)]);
  }

  /** A `retry` runs the failed call again, and so must also do again what its error has undone. */
  #firstTakenBack(thrown: unknown): number {
    const [step, chain] = [failedCall(thrown)?.step, causes(thrown)];
    const isSame = (left: unknown) => failedCall(left)?.step === step && (step !== undefined || chain.includes(left));
    return this.#takenBack.reduce((first, [left, at]) => (isSame(left) ? Math.min(first, at) : first), Infinity);
  }

  /** A child that has faulted still has its effects, until it is cancelled. */
  async #stopFailedChild(earlier: Promise<void> | undefined, thrown: unknown): Promise<void> {
    await earlier;
    const step = failedCall(thrown)?.step;
    if (step !== undefined && this.owner.failedChildren.has(step)) await this.#request('stop', step);
  }

  #request(kind: string, value: string | number, id = `${UNDO}/${kind}#1`): Promise<unknown> {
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
