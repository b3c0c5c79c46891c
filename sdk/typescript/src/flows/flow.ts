// What a flow's function calls: steps, waits, children, events, state and races.

import { AsyncLocalStorage } from 'node:async_hooks';

import type { CloudEvent } from '../client/events.js';
import { encode } from '../json.js';
import { checkOptions } from '../options.js';
import { type Call, type CallOwner, CallPromise, SHORT_WAIT } from './call.js';
import { DEFAULTS, type DefaultsStep, type Filled } from './defaults.js';
import { type Duration, toMilliseconds } from './duration.js';
import { ABANDONED, CallError, NestedCallError } from './errors.js';
import { type CallRecord, REDO, UNDO, nameOf } from './journal.js';
import { RequestCall, type RequestKind } from './request.js';
import { StepCall, type StepFunction, type StepOptions, type StepRules, enclosingStep, toRules } from './step.js';
import { Scope, type Undo, type UndoOptions, Undos, toUndo } from './undo.js';

/** What it returns, or resolves to, is the instance's output. It runs again from its start after a resumption. */
export type FlowFunction<Input = unknown, Output = unknown> = (flow: Flow, input: Input) => Output;

/** JSON has no `undefined`, so a step that returns nothing gives null. */
export type Saved<Output> = unknown extends Output ? Output : Output extends Json ? Output : null;
type Json = string | number | bigint | boolean | object;

export interface ListenOptions {
  /** Maps jq expressions on the event to the values that they must give, as in `{ '.subject': order.id }`. */
  correlate?: Record<string, unknown> | undefined;
  /** The call then fails with a `timeout` error. By default it waits for ever. */
  timeout?: Duration | undefined;
  /** Gives the whole event in place of its data. */
  envelope?: boolean | undefined;
}

export interface ChildOptions<Output = unknown> extends UndoOptions<Output> {
  /** The child is then cancelled, and the call fails with a `timeout` error. */
  timeout?: Duration | undefined;
  /** `false` gives null as soon as the child has started, and lets it outlive this instance. */
  await?: boolean | undefined;
}

export type EmittedEvent = Pick<CloudEvent, 'type' | 'data' | 'subject' | 'source'>;

/**
 * Each call is known by its name and a count of the calls with that name. One whose outcome is saved gives that outcome
 * again, and does nothing else. A call that fails rejects with a CallError.
 */
export interface Flow {
  /** The id of the instance. */
  readonly instance: string;
  /** The time that a scheduled run stands for, or null. */
  readonly scheduledAt: Date | null;
  /** Runs `run`, and gives its result once that is durable. */
  step<Output>(name: string, run: StepFunction<Output>, options?: StepOptions<Saved<Output>>): Promise<Saved<Output>>;
  sleep(name: string, duration: Duration): Promise<null>;
  /** Waits for an event of exactly this type, and gives its data. `Data` is not checked. */
  listen<Data = unknown>(name: string, type: string, options?: ListenOptions): Promise<Data>;
  /** Starts `namespace/name` or `namespace/name@version`, and gives its output. `Output` is not checked. */
  child<Output = unknown>(name: string, flow: string, input?: unknown, options?: ChildOptions<Output>): Promise<Output>;
  /** Publishes an event, and gives it. */
  emit(name: string, event: EmittedEvent): Promise<CloudEvent>;
  /** Makes the value the `context` of the instance's state. */
  setState(value: unknown): Promise<null>;
  /** Runs `run`. If that throws, its open calls settle, and all that have succeeded are undone, the last first. */
  scope<Output>(run: () => Output | PromiseLike<Output>): Promise<Output>;
  /** Gives the outcome of the call that ends first, and abandons the others. It takes only this object's promises. */
  race<const Calls extends readonly Promise<unknown>[]>(calls: Calls): Promise<Awaited<Calls[number]>>;
}

/** The execution, as its Flow sees it. */
export interface FlowOwner extends CallOwner {
  readonly hasRaisedCancel: boolean;
  /** The highest position among the outcomes that the function has been given. */
  readonly givenUpTo: number;
  /** The ids of the children whose errors the function has been given. */
  readonly failedChildren: ReadonlySet<string>;
  add(call: Call): void;
  abandon(call: Call): void;
  /** Has these open calls come to an end, and gives them. */
  settle(isMeant: (call: Call) => boolean): Call[];
  /** Ends the flow with this error. The promise stays pending, so the function does not go on. */
  fail(thrown: unknown): Promise<never>;
}

const MAX_NAME_BYTES = 200;
const NO_RULES: StepRules = {};
const STEP_OPTIONS = { retry: 1, timeout: 1, limit: 1, undo: 1, undoRetry: 1 } as const;

const runningScope = new AsyncLocalStorage<Scope>();

export class FlowCalls implements Flow {
  readonly scheduledAt: Date | null;
  readonly undos: Undos;
  readonly #owner: FlowOwner;
  readonly #counts = new Map<string, number>();

  constructor(
    owner: FlowOwner,
    readonly instance: string,
  ) {
    this.#owner = owner;
    const { scheduledAt } = owner.journal;
    this.scheduledAt = scheduledAt === undefined ? null : new Date(scheduledAt);
    this.undos = new Undos(owner);
  }

  step<Output>(name: string, run: StepFunction<Output>, options?: StepOptions<Saved<Output>>): Promise<Saved<Output>> {
    this.#refuseInStep('step');
    if (typeof run !== 'function') throw new TypeError(`the step \`${name}\` needs a function`);
    checkOptions('`flow.step`', options, STEP_OPTIONS);
    const rules = options === undefined ? NO_RULES : toRules(options);
    const undo = options && toUndo(name, options);
    return this.#add(new StepCall(this.#owner, this.#nextRecord(name), name, run, rules), undo);
  }

  sleep(name: string, duration: Duration): Promise<null> {
    this.#refuseInStep('sleep');
    const ms = toMilliseconds(duration, `the duration of \`${name}\``);
    return this.#request(name, ms < SHORT_WAIT ? 'wait' : 'long', `{"sleep":${ms / 1000}}`);
  }

  listen<Data>(name: string, type: string, options: ListenOptions = {}): Promise<Data> {
    this.#refuseInStep('listen');
    checkOptions('`flow.listen`', options, { correlate: 1, timeout: 1, envelope: 1 });
    const { correlate, timeout, envelope } = options;
    // JSON would leave such an entry out, and the call would then take events that are meant for other instances.
    const missing = Object.keys(correlate ?? {}).find((expression) => correlate?.[expression] === undefined);
    if (missing !== undefined) throw new TypeError(`\`${name}\` correlates \`${missing}\` with undefined`);
    const listen = { type, correlate, timeout: toSeconds(timeout, name), envelope };
    return this.#request(name, 'listen', `{"listen":${encode(listen, name)}}`);
  }

  child<Output>(name: string, flow: string, input?: unknown, options: ChildOptions<Output> = {}): Promise<Output> {
    this.#refuseInStep('child');
    checkOptions('`flow.child`', options, { timeout: 1, await: 1, undo: 1, undoRetry: 1 });
    const undo = toUndo(name, options);
    const redone = this.#owner.journal.timesRedone(this.#nextId(name)) || undefined;
    const child = { flow, input, timeout: toSeconds(options.timeout, name), await: options.await };
    const request = `{"child":${encode({ ...child, undoable: undo && true, redone }, name)}}`;
    return this.#request(name, options.await === false ? 'effect' : 'child', request, undo);
  }

  emit(name: string, event: EmittedEvent): Promise<CloudEvent> {
    this.#refuseInStep('emit');
    checkOptions('`flow.emit`', event, { type: 1, data: 1, subject: 1, source: 1 });
    return this.#request(name, 'effect', `{"emit":${encode(event, name)}}`);
  }

  setState(value: unknown): Promise<null> {
    this.#refuseInStep('setState');
    const request = `{"state":${encode(value, 'the state')}}`;
    const record = this.#nextRecord('setState');
    const saved = this.#add<null>(new RequestCall(this.#owner, record, 'effect', request), undefined);
    if (record.repeatId !== undefined) {
      const repeat = new RequestCall(this.#owner, this.#owner.journal.record(record.repeatId), 'effect', request);
      // The function does not await the repeat, so a cancel error given to it would be lost.
      repeat.isCleanUp = true;
      this.#owner.add(repeat);
    }
    return saved;
  }

  async scope<Output>(run: () => Output | PromiseLike<Output>): Promise<Output> {
    this.#refuseInStep('scope');
    if (typeof run !== 'function') throw new TypeError('`flow.scope` takes a function');
    const scope = new Scope(this.#scope);
    try {
      return await runningScope.run(scope, run);
    } catch (thrown) {
      await this.undos.undo(scope, thrown);
      throw thrown;
    }
  }

  race<const Calls extends readonly Promise<unknown>[]>(promises: Calls): Promise<Awaited<Calls[number]>> {
    this.#refuseInStep('race');
    if (promises instanceof Promise) throw new TypeError('`flow.race` takes an array, as in `flow.race([a, b])`');
    if (promises.length === 0) throw new TypeError('`flow.race` needs at least one call');
    const calls = promises.map((promise) => {
      if (promise instanceof CallPromise) return promise.call;
      throw new TypeError('`flow.race` takes calls such as `flow.step`; for other promises, use `Promise.race`');
    });
    const race = Promise.race(promises)
      .catch(() => undefined)
      .then(() => {
        // Of calls that had ended before the race was made, `Promise.race` would take the first in the list.
        const winner = calls.reduce((first, call) => (call.order < first.order ? call : first));
        for (const call of calls) if (call !== winner) this.#owner.abandon(call);
        return winner.promise;
      });
    // As with a call's own promise, the function may await the race only after it has failed.
    race.catch(() => undefined);
    return race as Promise<Awaited<Calls[number]>>;
  }

  get defaultsState(): DefaultsStep['defaultsState'] {
    const { journal } = this.#owner;
    if (journal.find(`${DEFAULTS}#1`) !== undefined) return 'saved';
    return journal.isEmpty ? 'new' : 'missed';
  }

  saveDefaults(filled: Filled[]): Promise<Filled[] | null> {
    const call = new StepCall(this.#owner, this.#owner.journal.record(`${DEFAULTS}#1`), DEFAULTS, () => filled, NO_RULES);
    // The function has yet to begin, and a cancel is for it to handle.
    call.isCleanUp = true;
    this.#owner.add(call);
    return call.promise as Promise<Filled[] | null>;
  }

  /** One flow's function may be begun from within another's scope, whose context it then inherits. */
  get #scope(): Scope {
    const scope = runningScope.getStore();
    return scope?.chain[0] === this.undos.root ? scope : this.undos.root;
  }

  #request<Output>(name: string, kind: RequestKind, request: string, undo?: Undo): Promise<Output> {
    return this.#add(new RequestCall(this.#owner, this.#nextRecord(name), kind, request), undo);
  }

  #add<Output>(call: Call, undo: Undo | undefined): Promise<Output> {
    call.scope = this.#scope;
    if (undo !== undefined) {
      if (!isName(UNDO + nameOf(call.record.id))) {
        throw new TypeError(`the name of a call with an undo has up to ${MAX_NAME_BYTES - UNDO.length} bytes`);
      }
      call.isUndoable = call.record.knowsUndo = true;
      for (const scope of call.scope.chain) scope.undos.push([call, undo]);
    }
    this.#owner.add(call);
    return call.promise as Promise<Output>;
  }

  #nextId(name: string): string {
    return `${name}#${(this.#counts.get(name) ?? 0) + 1}`;
  }

  #nextRecord(name: string): CallRecord<Call> {
    if (this.#scope.chain.some((scope) => scope.isClosed)) throw new CallError(this.#nextId(name), ABANDONED);
    const count = (this.#counts.get(name) ?? 0) + 1;
    if (count === 1 && !isName(name)) {
      throw new TypeError(`the name ${JSON.stringify(name)} must be one line of 1 to ${MAX_NAME_BYTES} bytes`);
    }
    if (count === 1 && (name.startsWith(UNDO) || name.startsWith(REDO))) {
      throw new TypeError(`names that begin with \`${UNDO}\` or \`${REDO}\` are kept for undos; rename \`${name}\``);
    }
    if (name === DEFAULTS) throw new TypeError(`the name \`${DEFAULTS}\` is kept for the input's defaults`);
    this.#counts.set(name, count);
    return this.#owner.journal.record(`${name}#${count}`);
  }

  /** A saved step does not run again, so a call inside it would be missing from a replay. */
  #refuseInStep(method: string): void {
    const step = enclosingStep(this.#owner);
    if (step === undefined) return;
    throw new NestedCallError(
      `\`flow.${method}\` was called inside the step \`${step}\`; call it from the flow's function`,
    );
  }
}

function isName(name: unknown): boolean {
  return typeof name === 'string' && /^[^\p{Cc}\p{Cs}]+$/u.test(name) && Buffer.byteLength(name) <= MAX_NAME_BYTES;
}

function toSeconds(timeout: Duration | undefined, name: string): number | undefined {
  return timeout === undefined ? undefined : toMilliseconds(timeout, `the timeout of \`${name}\``) / 1000;
}
