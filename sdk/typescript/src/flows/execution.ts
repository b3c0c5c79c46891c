// One run of a flow's function in this process, which may last through many attempts.
//
// It goes in turns. A turn gives the function the earliest outcome that it waits for, and the next turn comes when the
// function has run as far as it can. Only a turn that has no outcome to give begins steps and requests, so a replay
// has made every decision of the earlier run before it does anything new.
//
// To pause or to forget a function is to give it no more turns. Its promises stay pending, so no `catch` or `finally`
// in it can mistake that for a failure.

import { setImmediate as nextLoop } from 'node:timers/promises';

import { errorJson } from '../failure.js';
import { encode } from '../json.js';
import { type Attempt, type JournalPage, type Outcome, YIELDED } from '../runner/messages.js';
import type { TraceContext } from '../tracing.js';
import { type Activity, type Call, type Environment, ended } from './call.js';
import { ABANDONED, CANCELLED, type CallError, FlowCancelledError, failedCall, flowErrorJson } from './errors.js';
import { FlowCalls, type FlowFunction, type FlowOwner } from './flow.js';
import { type CallRecord, Journal } from './journal.js';
import { RequestCall } from './request.js';
import { Rejections, runAsFlow } from './running.js';
import { StepCall } from './step.js';
import type { Ending } from './undo.js';

/** The attempt under which an execution runs. */
export interface Slot {
  send(entry: string): void;
  /** Ends the attempt. The execution can be resumed after `pause`, and not after `end`. */
  end(outcome: Outcome): void;
  /** With `seen`, the flow waits for the journal to grow. Without it, the flow could go on. */
  pause(seen?: number): void;
  /** Asks for another attempt, after a pause with `seen`. */
  wake(): void;
  /** Calls `release` when a waiting flow should give up its slot, and gives a function that takes that back. */
  linger(release: () => void): () => void;
  /** Whether other work may be waiting for the slot. */
  readonly isWanted: boolean;
}

type Identity = Pick<Attempt, 'instance' | 'input' | 'idempotency_key'>;

const resolved = Promise.resolve();

export class Execution implements FlowOwner {
  readonly journal = new Journal<Call>();
  readonly idempotencyKey: string;
  readonly failedChildren = new Set<string>();
  trace: TraceContext = { traceparent: null, tracestate: null };
  isYielding = false;
  hasRaisedCancel = false;
  givenUpTo = -1;

  #slot: Slot | undefined;
  /** The slot of the last attempt, while the flow is paused until its journal grows. */
  #waitingSlot: Slot | undefined;
  /** Calls the function. It is undefined once that has been done. */
  #start: (() => void) | undefined;
  #ending: Ending | undefined;

  /** The calls that have no outcome yet. */
  readonly #open = new Set<Call>();
  /** Those whose outcomes the function has yet to be given, the earliest in the journal last. */
  readonly #ready: Call[] = [];
  readonly #calls = { due: new Set<Call>(), busy: new Set<Call>(), brief: new Set<Call>() };
  /** The open calls that are to come to an end, and to begin nothing new. */
  readonly #settling = new Set<Call>();
  /** The calls of a clean-up that wait for the clean-up of a child. */
  readonly #heldBack = new Set<Call>();
  /** Calls that failed when nothing awaited them. */
  readonly #unheard: [Call, CallError][] = [];
  /** The function's calls since it last took an outcome. None of them can have lost a race to another call. */
  #fresh: Call[] = [];
  readonly #rejections = new Rejections();
  #settled = 0;

  #isTurnDue = false;
  #isResuming = false;
  /** The function has returned, and its ending waits for Node's event loop. No entry would end a pause made now. */
  #isReturning = false;
  #mustCheckAwaits = false;
  readonly #instance: string;
  #mayEndSoon = false;
  #stopLingering: (() => void) | undefined;

  constructor(
    run: FlowFunction,
    { instance, input, idempotency_key }: Identity,
    readonly environment: Environment,
  ) {
    this.idempotencyKey = idempotency_key;
    this.#instance = instance;
    const start = () => void this.#runFunction(run, new FlowCalls(this, instance), input);
    this.#start = () => runAsFlow(this.#rejections, start);
  }

  /** Goes on under a new attempt, once it has the journal's first `length` entries. */
  resume(slot: Slot, length: number): void {
    this.#slot = slot;
    this.#waitingSlot = undefined;
    this.isYielding = false;
    this.#isResuming = true;
    this.journal.expect(length);
    this.#schedule();
  }

  take(page: JournalPage): void {
    const { retries } = this.journal;
    this.journal.take(page, this.#onEntry);
    if (page.yield) this.isYielding = true;
    // The function may have been given an outcome that no longer counts, so the next attempt begins it again.
    if (this.journal.retries > retries && this.#start === undefined) this.#end(YIELDED, 'the instance was retried');
    else this.#schedule();
  }

  /** Begins no more steps, and pauses once those in flight are saved. */
  yield(): void {
    this.isYielding = true;
    this.#schedule();
  }

  /** Drops the function, whose attempt is no longer this runner's, and gives that attempt back. */
  forget(reason: string): void {
    this.#end(null, reason);
  }

  /** The names of the steps whose tries began before this time. */
  stepsRunningSince(time: number): string[] {
    const names = new Set<string>();
    for (const call of this.#calls.busy) {
      if (call instanceof StepCall && (call.runningSince ?? Infinity) < time) names.add(call.name);
    }
    return [...names];
  }

  add(call: Call): void {
    if (this.#ending !== undefined) return;
    if (call.scope !== undefined) this.#fresh.push(call);
    // A call with an undo is ordinary work, which a function that has swallowed the cancel must not begin.
    call.isCleanUp ||= this.hasRaisedCancel && !call.isUndoable;
    if (call.record.hasOutcome) return this.#makeReady(call);
    this.#open.add(call);
    this.setActivity(call, 'due');
  }

  noteOutcome(): void {
    this.#fresh = [];
  }

  abandon(call: Call): void {
    if (call.isUndoable) this.#beginSettling(call);
    else if (!this.#settling.has(call)) this.#drop(call);
  }

  settle(isMeant: (call: Call) => boolean): Call[] {
    const calls = [...this.#ready, ...this.#open].filter((call) => call.phase !== 'settled' && isMeant(call));
    for (const call of calls) {
      call.isAwaited = true;
      if (!call.outlives('threw')) this.#beginSettling(call);
    }
    return calls;
  }

  fail(thrown: unknown): Promise<never> {
    this.#ending ??= { how: 'threw', thrown };
    this.#schedule();
    return new Promise(() => undefined);
  }

  #beginSettling(call: Call): void {
    if (this.#open.has(call)) this.#settling.add(call);
    this.#schedule();
  }

  #drop(call: Call): void {
    call.abandon();
    if (call.phase === 'settled') return;
    this.#open.delete(call);
    this.#settling.delete(call);
    call.order = this.#settled++;
    call.settle(ABANDONED);
    this.#schedule();
  }

  send(entry: string): void {
    // An entry that finds no attempt is among the journal's unconfirmed ones, which go out on resumption.
    if (!this.#isResuming) this.#slot?.send(entry);
  }

  begin(record: CallRecord<Call>, request: string, mayEndSoon: boolean): void {
    if (record.isBegun) return;
    this.send(this.journal.begin(record, request));
    this.#mayEndSoon ||= mayEndSoon;
  }

  setActivity(call: Call, activity: Activity): void {
    if (call.activity === activity) return;
    if (call.activity !== 'idle') this.#calls[call.activity].delete(call);
    if (activity !== 'idle') this.#calls[activity].add(call);
    const needsTurn = activity === 'due' || call.activity === 'busy';
    call.activity = activity;
    if (needsTurn) this.#schedule();
  }

  async #runFunction(run: FlowFunction, flow: FlowCalls, input: unknown): Promise<void> {
    let ending: Ending;
    try {
      ending = { how: 'returned', output: await run(flow, input) };
      this.#isReturning = this.#mustCheckAwaits = true;
      this.#schedule();
      // Node tells which rejections have found a handler only at the end of a turn of its event loop.
      await nextLoop();
      this.#isReturning = false;
      this.#schedule();
      // What would fault the flow after its return must come first, so that it can be undone.
      if (flow.undos.isUsed) {
        // The loser of a race that has an undo ends its try, and begins no other.
        for (const call of this.#open) if (call instanceof StepCall && call.isAwaited && call.mustSettle) this.#beginSettling(call);
        for (const call of [...this.#ready, ...this.#open]) if (call.outlives('returned')) await ended(call);
        this.#outputOf(ending);
      }
    } catch (thrown) {
      ending = { how: 'threw', thrown };
    }
    if (flow.undos.isUsed) ending = await flow.undos.finish(ending).catch((thrown: unknown) => this.fail(thrown));
    this.#ending ??= ending;
    this.#schedule();
  }

  readonly #onEntry = (call: Call): void => {
    call.onEntry();
    if (!call.record.hasOutcome || !this.#open.delete(call)) return;
    this.#settling.delete(call);
    this.#makeReady(call);
  };

  #makeReady(call: Call): void {
    const ready = this.#ready;
    let [low, high] = [0, ready.length];
    while (low < high) {
      const middle = (low + high) >>> 1;
      if ((ready[middle] as Call).record.position > call.record.position) low = middle + 1;
      else high = middle;
    }
    ready.splice(low, 0, call);
    call.phase = 'ready';
    this.#schedule();
  }

  /** A tick that a microtask queues comes after all other microtasks, and so after the function has gone on. */
  #schedule(): void {
    if (this.#isTurnDue) return;
    this.#isTurnDue = true;
    void resolved.then(this.#queueTurn);
  }

  readonly #queueTurn = (): void => process.nextTick(this.#turn);

  readonly #turn = (): void => {
    this.#isTurnDue = false;
    try {
      this.#takeTurn();
    } catch (thrown) {
      // Nothing else catches what a tick throws, and Node would end the process with all the other flows in it.
      this.#end(`"error":${errorJson(thrown)}`, 'the flow has faulted');
    }
  };

  #takeTurn(): void {
    if (this.#mustCheckAwaits) this.#checkAwaits();
    const slot = this.#slot;
    if (slot === undefined) return this.#wake();
    if (!this.journal.isWhole) return;
    if (this.#isResuming) {
      this.#isResuming = false;
      for (const entry of this.journal.unconfirmed) slot.send(entry);
    }
    if (this.#start !== undefined) {
      const start = this.#start;
      this.#start = undefined;
      this.#schedule();
      return start();
    }
    const ready = this.#ready.pop();
    if (ready === undefined) this.#act(slot);
    else this.#settle(ready);
  }

  /**
   * Logs a call that a missing `await` may have left open. It runs in the first turn after the function's return, when
   * every branch has come to rest and no further outcome has been given, so a replay finds the same calls.
   */
  #checkAwaits(): void {
    this.#mustCheckAwaits = false;
    if (this.journal.isCancelled) return;
    const fresh = new Set(this.#fresh);
    const open = [...this.#ready, ...this.#open].filter((it) => it.scope !== undefined && it.phase !== 'settled');
    const stray = open.find((it) => !this.#settling.has(it) && (it.isAwaited ? fresh.has(it) : it.isWait));
    if (stray === undefined) return;
    // It may be work that an early return did not need, or have lost a race to a timer, so it is no reason to fault.
    this.environment.warn(`the instance ${this.#instance} returned without waiting for ${stray.record.id}; is an \`await\` missing?`);
  }

  /** Does what is new, now that the function has been given every outcome that it waits for. */
  #act(slot: Slot): void {
    for (const call of this.#settling) call.cancel(ABANDONED);
    if (this.journal.isCancelled && !this.#runAddedCalls()) this.#cancelCalls();
    if (this.journal.stopping.size === 0) this.#releaseHeldBack();
    this.#advanceCalls();
    if (this.#isTurnDue) return;
    if (this.#ending !== undefined && this.#hasFinished(this.#ending)) this.#finish(this.#ending);
    else if (this.#calls.busy.size === 0 && !this.#isReturning) this.#wait(slot);
  }

  /** A paused function has gone on by itself, since it also awaited something other than a call. */
  #wake(): void {
    this.#waitingSlot?.wake();
    this.#waitingSlot = undefined;
  }

  #settle(call: Call): void {
    this.#schedule();
    if (call.phase === 'settled') return;
    this.#endLingering();
    this.noteOutcome();
    call.order = this.#settled++;
    this.givenUpTo = Math.max(this.givenUpTo, call.record.position);
    const error = call.settle();
    if (error !== undefined && call instanceof RequestCall && call.isChild) this.failedChildren.add(call.record.id);
    if (error instanceof FlowCancelledError) this.hasRaisedCancel ||= call.isAwaited;
    else if (error !== undefined && !call.isAwaited) this.#unheard.push([call, error]);
  }

  /**
   * A deploy may have added calls before the place that the instance has come to. They run before the cancel is raised,
   * or the function would never come to its clean-up and its undos. Tells whether there are any.
   */
  #runAddedCalls(): boolean {
    if (this.hasRaisedCancel || this.#ending !== undefined || !this.journal.isAheadOfFunction) return false;
    const added = [...this.#open].filter((it) => !it.isWait && !it.record.precedesCancel && !this.#settling.has(it));
    for (const call of added) call.isCleanUp = true;
    return added.length > 0;
  }

  /**
   * The steps in flight and the children stop before the other calls are cancelled. If one returns all the same, the
   * call that follows it is cancelled too, and the cancel is not spent on a wait that lost a `Promise.race` long ago.
   */
  #cancelCalls(): void {
    const calls = [...this.#open].filter((call) => !call.isCleanUp && !this.#settling.has(call));
    const first = calls.filter((call) => call.activity === 'busy' || call.mustSettle);
    for (const call of first.length > 0 ? first : calls) call.cancel(CANCELLED);
  }

  #releaseHeldBack(): void {
    for (const call of this.#heldBack) {
      if (this.#open.has(call) && call.activity === 'idle') this.setActivity(call, 'due');
    }
    this.#heldBack.clear();
  }

  #advanceCalls(): void {
    const how = this.#ending?.how;
    for (const call of this.#calls.due) {
      if (how !== undefined && !call.outlives(how)) this.setActivity(call, 'idle');
      // Other code, from before a deploy, gave this request up. It would never end.
      else if (call.record.isAbandoned) this.#drop(call);
      else if (this.#settling.has(call) || (this.journal.isCancelled && !call.isCleanUp)) {
        if (!call.mustSettle) this.setActivity(call, 'idle');
      } else if (call.isCleanUp && this.journal.stopping.size > 0) {
        this.#heldBack.add(call);
        this.setActivity(call, 'idle');
      } else call.advance();
    }
  }

  /** After an error the steps in flight are saved, so that a `retry` does not repeat them. */
  #hasFinished({ how }: Ending): boolean {
    if (how === 'threw' && this.#calls.busy.size > 0) return false;
    for (const call of this.#open) if (call.outlives(how)) return false;
    return true;
  }

  #finish(ending: Ending): void {
    let outcome: Outcome;
    try {
      outcome = `"output":${this.#outputOf(ending)}`;
    } catch (thrown) {
      outcome = `"error":${flowErrorJson(thrown)}`;
    }
    this.#end(outcome, 'the flow has ended');
  }

  /** Gives the JSON of the flow's output, or throws the error with which it faults. */
  #outputOf(ending: Ending): string {
    if (ending.how === 'threw') throw ending.thrown;
    // A failure that the function never looked at must not pass in silence.
    for (const [call, error] of this.#unheard) if (!call.isAwaited) throw error;
    const wasStopped = (reason: unknown) => [ABANDONED.type, CANCELLED.type].includes(failedCall(reason)?.type ?? '');
    for (const reason of this.#rejections.values()) if (!wasStopped(reason)) throw reason;
    return encode(ending.output, 'the result');
  }

  /** Keeps the slot or gives it up, now that no step runs. */
  #wait(slot: Slot): void {
    const { due, brief } = this.#calls;
    // With no open call, the function awaits something of its own, and no entry would bring it back.
    const canGoOn = due.size > 0 || brief.size > 0 || this.#open.size === 0;
    if (canGoOn && !this.isYielding) return;
    if (this.#mayEndSoon && !this.isYielding && !slot.isWanted) {
      this.#stopLingering ??= slot.linger(() => {
        this.#endLingering();
        this.#schedule();
      });
      return;
    }
    this.#endLingering();
    this.#slot = undefined;
    this.#waitingSlot = canGoOn ? undefined : slot;
    slot.pause(canGoOn ? undefined : this.journal.seen);
  }

  #endLingering(): void {
    this.#mayEndSoon = false;
    this.#stopLingering?.();
    this.#stopLingering = undefined;
  }

  #end(outcome: Outcome, reason: string): void {
    const slot = this.#slot;
    this.#slot = this.#waitingSlot = undefined;
    this.#endLingering();
    for (const call of this.#calls.busy) if (call instanceof StepCall) call.abort(reason);
    slot?.end(outcome);
  }
}
