// Sees the clean-up of every branch to its end after a cancel, since `Promise.all` rejects as soon as one has ended.
//
// JavaScript does not show a function's branches, so they are known by their calls. A call belongs to the branch whose
// outcome the function was given last, and each cancel error begins a branch.

import type { Call } from './call.js';
import { type CallError, FlowCancelledError, wasStopped } from './errors.js';
import type { Scope } from './undo.js';

/** A scope that its own branch has left, and that waits for the others. */
interface Waiter {
  readonly scope: Scope;
  readonly own: Call | undefined;
  readonly resolve: () => void;
}

export class CleanUp {
  /** The call whose cancel error began the branch that now runs. */
  #branch: Call | undefined;
  readonly #failures: [Call, CallError][] = [];
  /** The innermost scope is first. */
  readonly #waiters: Waiter[] = [];
  /** Those of the calls that have ended. `Promise.race` gives all its promises the same two, so they show its losers. */
  readonly #spentHandlers = new Set<object>();

  add(call: Call): void {
    call.branch = this.#branch;
    if (call.branch !== undefined && call.isWait) call.promise.exposeHandlers();
  }

  /** Gives the function this call's outcome, as `Call.settle` does, and notes what that means for the branches. */
  settle(call: Call): CallError | undefined {
    for (const handler of call.handlers ?? []) this.#spentHandlers.add(handler);
    const error = call.settle();
    this.#branch = error instanceof FlowCancelledError ? call : call.branch;
    if (error !== undefined && call.branch !== undefined && !wasStopped(error)) this.#failures.push([call, error]);
    return error;
  }

  /** Waits for the scope's branches. Gives the first failure in a clean-up that the caller may not have heard of. */
  async finish(scope: Scope): Promise<CallError | undefined> {
    const [own, earlier] = [this.#branch, this.#failures.length];
    await new Promise<void>((resolve) => {
      this.#waiters.push({ scope, own, resolve });
      this.#waiters.sort((a, b) => b.scope.chain.length - a.scope.chain.length);
    });
    this.#branch = own;
    return this.#failures.find(([call], index) => call.branch !== own || index >= earlier)?.[1];
  }

  /** Lets one scope go on if none of these calls holds it up, and tells whether there was one. */
  release(open: Iterable<Call>, ready: Iterable<Call>): boolean {
    if (this.#waiters.length === 0) return false;
    const calls = [...open, ...ready].filter((call) => call.phase !== 'settled');
    const index = this.#waiters.findIndex((waiter) => !calls.some((call) => this.#holdsUp(call, waiter)));
    if (index >= 0) this.#waiters.splice(index, 1)[0]?.resolve();
    return index >= 0;
  }

  #holdsUp(call: Call, { scope, own }: Waiter): boolean {
    // The calls of an undo have no scope, and their branch goes on after them.
    if (call.scope === undefined) return true;
    if (!call.scope.chain.includes(scope)) return false;
    if (!call.isWait || call.branch === undefined) return true;
    // No cancel ends the wait of a clean-up, so one that nothing needs any more might last for ever.
    const hasLost = call.handlers?.every((it) => this.#spentHandlers.has(it)) ?? false;
    return call.isAwaited && call.branch !== own && !hasLost;
  }
}
