// Runs a flow's function for a unit test. The function runs as it does on a runner, and this file stands in for the
// engine: it keeps the journal and answers the requests, from stubs and on a virtual clock.

import { setImmediate as nextLoop } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';

import { type CloudEvent, checkEvent } from '../client/events.js';
import { PenstockError } from '../errors.js';
import { errorJson } from '../failure.js';
import { decode, encode } from '../json.js';
import { checkOptions } from '../options.js';
import type { Entry, Outcome } from '../runner/messages.js';
import type { StandardSchema } from '../runner/schema.js';
import type { Environment } from './call.js';
import { offeredOption, withOptions } from './definition.js';
import { DEFAULTS } from './defaults.js';
import { type Duration, toMilliseconds } from './duration.js';
import { CANCELLED, type CallError, type WireError, toCallError } from './errors.js';
import { Execution, type Slot } from './execution.js';
import type { EmittedEvent, FlowFunction } from './flow.js';
import { UNDO } from './journal.js';
import type { Step, StepFunction } from './step.js';
import { VirtualClock } from './virtual-clock.js';

export interface StubTools {
  /** Lets virtual time pass. It rejects if the call is told to stop, as by its timeout. */
  readonly wait: (duration: Duration) => Promise<void>;
}

/** A function that runs in place of the real thing, or just the value to give. */
type Stub<Run> = Run | string | number | bigint | boolean | null | readonly unknown[] | Record<string, unknown>;

export interface TestFlowOptions {
  /** By name, and `undo:NAME` for an undo. With any stubs at all, a step that has none fails the test. */
  steps?: Record<string, Stub<(step: Step & StubTools) => unknown>> | undefined;
  /** Whether a step that has no stub runs its own function. By default it does only in a test without `steps`. */
  runSteps?: boolean | undefined;
  /** By the flow that is started, with or without its version. Every awaited child needs one. */
  children?: Record<string, Stub<(input: never, tools: StubTools) => unknown>> | undefined;
  /** Each comes `after` the start, by default at once, and waits until a `listen` takes it. */
  events?: readonly (CloudEvent & { after?: Duration | undefined })[] | undefined;
  /** Cancels the instance this long after its start. One that has faulted is cancelled too, if it has any undo. */
  cancelAfter?: Duration | undefined;
  /** The time that the run stands for, as if a schedule had started it. */
  scheduledAt?: Date | undefined;
  /** As for `runner.flow`. The default is the value with which a runner has been given the function. */
  onFault?: 'keep' | 'undo' | undefined;
  /** The input's schema, with the same default. */
  input?: StandardSchema | undefined;
  /** How many times the instance is retried when it faults, as by an operator. */
  retries?: number | undefined;
  /** Runs the function again from its start after every wait, as another runner would. */
  replay?: boolean | undefined;
}

export interface TestFlowResult<Output> {
  status: 'completed' | 'faulted' | 'cancelled';
  /** Null unless the flow has completed. */
  output: Output | null;
  /** Its `step` is empty if the error came from no call. */
  error: CallError | null;
  /** The name of the step for each try, in the order that they began. */
  steps: string[];
  children: { flow: string; input: unknown }[];
  emitted: EmittedEvent[];
  /** The last value that was given to `setState`. */
  state: unknown;
  /** The virtual milliseconds that the flow took. */
  elapsed: number;
}

const OPTIONS = {
  steps: 1,
  runSteps: 1,
  children: 1,
  events: 1,
  cancelAfter: 1,
  scheduledAt: 1,
  onFault: 1,
  input: 1,
  retries: 1,
  replay: 1,
} as const;

/** Runs a flow to its end with no engine and no real waiting. It rejects if the flow would wait for ever. */
export function testFlow<Input, Output>(
  run: FlowFunction<Input, Output>,
  input: Input,
  options: TestFlowOptions = {},
): Promise<TestFlowResult<Awaited<Output>>> {
  checkOptions('`testFlow`', options, OPTIONS);
  const { onFault = offeredOption(run, 'onFault'), input: schema = offeredOption(run, 'input') } = options;
  const flow = withOptions(run as FlowFunction, { onFault, input: schema });
  return new FlowTest(flow, input, options).run() as Promise<TestFlowResult<Awaited<Output>>>;
}

interface Listen {
  type: string;
  correlate?: Record<string, unknown>;
  timeout?: number;
  envelope?: boolean;
}

interface Child {
  flow: string;
  input?: unknown;
  timeout?: number;
  await?: boolean;
  undoable?: boolean;
}

interface Result {
  output?: unknown;
  error?: WireError & { step?: string };
}

interface Request {
  sleep?: number;
  listen?: Listen;
  child?: Child;
  emit?: EmittedEvent;
  state?: unknown;
  undoable?: boolean;
  restart?: number;
  stop?: string | true;
}

const TIMED_OUT = JSON.stringify({ type: 'timeout', status: 408, title: 'Timeout', detail: 'the call timed out' });
const CANCEL = '{"cancel":true}';
const PLAIN_PATH = /^(\.[A-Za-z_]\w*)+$/;

class FlowTest implements Slot, Environment {
  /** The flow pauses at every wait, which shows that it has nothing else to do. */
  readonly isWanted = true;
  readonly #clock = new VirtualClock();
  /** Entries are kept as JSON, so that no two runs of the function share a value. */
  readonly #journal: string[] = [];
  /** By the id of its call, the last event that each `emit` has published. */
  readonly #emitted = new Map<string, string>();
  /** The requests that have no outcome, each with what stops it. */
  readonly #open = new Map<string, AbortController>();
  readonly #listens = new Map<string, Listen>();
  readonly #inbox: CloudEvent[] = [];
  /** Those that the flow has emitted while no `listen` wanted them. Only a correlated one looks back for such an event. */
  readonly #earlier = new WeakSet<CloudEvent>();
  /** The event that each `listen` took, which goes back if that is abandoned. */
  readonly #taken = new Map<string, CloudEvent>();
  readonly #log: Pick<TestFlowResult<unknown>, 'steps' | 'children' | 'emitted' | 'state'> = {
    steps: [],
    children: [],
    emitted: [],
    state: null,
  };
  /** The stubs and steps that are doing real work. Virtual time stands still for them. */
  #working = 0;
  #isPaused = false;
  #hasUndos = false;
  #retries = 0;
  /** The position from which a retry takes back the journal. */
  #restart: number | undefined;
  #outcome: Outcome | undefined;
  #mistake: Error | undefined;

  constructor(
    private readonly flow: FlowFunction,
    private readonly input: unknown,
    private readonly options: TestFlowOptions,
  ) {}

  async run(): Promise<TestFlowResult<unknown>> {
    const { events = [], cancelAfter, replay, scheduledAt } = this.options;
    if (scheduledAt !== undefined) this.#journal.push(JSON.stringify({ scheduled_at: scheduledAt }));
    for (const [index, { after = 0, ...event }] of events.entries()) {
      checkEvent(event);
      const envelope = { specversion: '1.0', id: `event-${index + 1}`, source: '/penstock/test', ...event };
      this.setTimer(toMilliseconds(after, "an event's `after`"), () => this.#receive(envelope));
    }
    if (cancelAfter !== undefined) {
      this.setTimer(toMilliseconds(cancelAfter, '`cancelAfter`'), () => this.#cancel());
    }
    let execution = this.#newExecution();
    execution.resume(this, this.#journal.length);
    for (;;) {
      await nextLoop();
      if (this.#mistake !== undefined) throw this.#mistake;
      if (this.#outcome !== undefined) {
        const result = this.#result(this.#outcome);
        if (result.error === null || !this.#goOnAfter(result.error)) return result;
        [this.#outcome, this.#isPaused, execution] = [undefined, true, this.#newExecution()];
      }
      if (execution.journal.seen < this.#journal.length) {
        if (this.#isPaused && replay) execution = this.#newExecution();
        if (this.#isPaused) execution.resume(this, this.#journal.length);
        this.#isPaused = false;
        const { seen } = execution.journal;
        const entries = this.#journal.slice(seen).map((entry) => decode(entry) as Entry);
        execution.take({ token: '', after: seen, entries, length: this.#journal.length });
      } else if (this.#working <= 0 && !this.#clock.fireNext() && this.#isPaused) {
        throw new PenstockError(`the flow would wait for ever at ${[...this.#open.keys()].join(', ')}`);
      }
    }
  }

  send(json: string): void {
    this.#journal.push(json);
    const { id = '', begin, abandon } = decode(json) as Entry;
    if (begin !== undefined) this.#begin(id, begin as Request);
    if (!abandon) return;
    this.#close(id);
    const event = this.#taken.get(id);
    this.#taken.delete(id);
    if (event !== undefined) this.#receive(event, 'unshift');
  }

  end(outcome: Outcome): void {
    this.#outcome = outcome;
  }

  pause(): void {
    this.#isPaused = true;
  }

  /** Any entry brings a paused flow back, and this one means nothing else. */
  wake(): void {
    this.#journal.push('{}');
  }

  linger(release: () => void): () => void {
    return this.setTimer(0, release);
  }

  setTimer(ms: number, fire: () => void): () => void {
    return this.#clock.setTimer(ms, fire);
  }

  stepFunction(name: string, run: StepFunction): StepFunction {
    if (name === DEFAULTS) return run;
    const { steps = {} } = this.options;
    const [names, hasStub] = [Object.keys(steps), Object.hasOwn(steps, name)];
    if (!hasStub && !(this.options.runSteps ?? names.length === 0)) {
      const others = names.length === 0 ? '' : ` beside those for \`${names.join('`, `')}\``;
      const remedy = `add one${others}, or pass \`runSteps: true\``;
      this.#mistake = new PenstockError(`the step \`${name}\` has no stub; ${remedy}`);
      return () => new Promise(() => undefined);
    }
    const stub = hasStub ? steps[name] : run;
    return ({ idempotencyKey, attempt, signal, traceparent, tracestate }) => {
      this.#log.steps.push(name);
      const step = { idempotencyKey, attempt, signal, traceparent, tracestate, wait: this.#waiter(signal) };
      return this.#work(() => (typeof stub === 'function' ? stub(step) : stub));
    };
  }

  warn(message: string): void {
    process.emitWarning(message);
  }

  #cancel(): void {
    if (!this.#journal.includes(CANCEL)) this.#journal.push(CANCEL);
  }

  /** Retries or cancels an instance that has faulted, if the test asks for that. */
  #goOnAfter({ step }: CallError): boolean {
    const { retries = 0, cancelAfter } = this.options;
    if (this.#retries++ < retries) {
      this.#journal.push(JSON.stringify({ retry: step || null, from: this.#restart }));
      this.#restart = undefined;
      return true;
    }
    if (!this.#hasUndos || cancelAfter === undefined || this.#journal.includes(CANCEL)) return false;
    if (step.startsWith(UNDO)) this.#journal.push(JSON.stringify({ retry: step }));
    while (!this.#journal.includes(CANCEL) && this.#clock.fireNext());
    return true;
  }

  #newExecution(): Execution {
    const input = decode(encode(this.input, 'the input'));
    return new Execution(this.flow, { instance: 'test', input, idempotency_key: 'test' }, this);
  }

  #begin(id: string, request: Request): void {
    const { sleep, listen, child, emit } = request;
    const controller = new AbortController();
    const after = (seconds: number, member: string) => {
      const stop = this.setTimer(seconds * 1000, () => this.#answer(id, member));
      controller.signal.addEventListener('abort', stop);
    };
    this.#open.set(id, controller);
    this.#hasUndos ||= Boolean(request.undoable ?? child?.undoable);
    this.#restart = request.restart ?? this.#restart;
    if (typeof request.stop === 'string') this.#close(request.stop);
    const timeout = (listen ?? child)?.timeout;
    if (timeout !== undefined) after(timeout, `"error":${TIMED_OUT}`);
    if (sleep !== undefined) return after(sleep, '"output":null');
    if (listen !== undefined) return this.#listen(id, listen);
    if (child !== undefined) return this.#startChild(id, child, controller.signal);
    const isRepeat = emit !== undefined && this.#emitted.get(id) === encode(emit, 'the event');
    if (emit !== undefined && !isRepeat) {
      this.#emitted.set(id, encode(emit, 'the event'));
      this.#log.emitted.push(emit);
    }
    if ('state' in request) this.#log.state = request.state;
    const event = emit && { specversion: '1.0', id, source: '/penstock/test', ...emit };
    this.#answer(id, `"output":${encode(event, 'the event')}`);
    if (event === undefined || isRepeat) return;
    this.#receive(event);
    if (this.#inbox.includes(event)) this.#earlier.add(event);
  }

  #answer(id: string, member: string): void {
    if (this.#open.has(id)) this.#journal.push(`{"id":${JSON.stringify(id)},${member}}`);
    this.#close(id);
  }

  #close(id: string): void {
    this.#open.get(id)?.abort();
    this.#open.delete(id);
    this.#listens.delete(id);
  }

  #listen(id: string, listen: Listen): void {
    const expression = Object.keys(listen.correlate ?? {}).find((it) => !PLAIN_PATH.test(it));
    if (expression !== undefined) {
      this.#mistake = new PenstockError(`a unit test correlates by paths like .data.id, not by \`${expression}\``);
    }
    const [unset] = Object.entries(listen.correlate ?? {}).find(([, value]) => value === null) ?? [];
    if (unset !== undefined) {
      const detail = `\`${unset}\` in \`correlate\` is to be null, which no event matches`;
      return this.#answer(id, `"error":${JSON.stringify({ type: 'configuration', detail })}`);
    }
    this.#listens.set(id, listen);
    this.#matchEvents();
  }

  #receive(event: CloudEvent, where: 'push' | 'unshift' = 'push'): void {
    this.#inbox[where](event);
    this.#matchEvents();
  }

  #matchEvents(): void {
    for (const [id, listen] of this.#listens) {
      const looksBack = Object.keys(listen.correlate ?? {}).length > 0;
      const index = this.#inbox.findIndex((event) => matches(listen, event) && (looksBack || !this.#earlier.has(event)));
      if (index < 0) continue;
      const [event] = this.#inbox.splice(index, 1) as [CloudEvent];
      this.#taken.set(id, event);
      this.#answer(id, `"output":${encode(listen.envelope ? event : event.data, 'the event')}`);
    }
  }

  #startChild(id: string, child: Child, signal: AbortSignal): void {
    const { flow, input = {} } = child;
    this.#log.children.push({ flow, input });
    if (child.await === false) return this.#answer(id, '"output":null');
    const { children = {} } = this.options;
    const name = [flow, flow.replace(/@.*/, '')].find((it) => Object.hasOwn(children, it));
    if (name === undefined) return void (this.#mistake = new PenstockError(`the child \`${flow}\` has no stub`));
    const stub = children[name];
    this.#work(() => (typeof stub === 'function' ? stub(input as never, { wait: this.#waiter(signal) }) : stub))
      .then((output) => this.#answer(id, `"output":${encode(output, "the child's output")}`))
      .catch((thrown: unknown) => this.#answer(id, `"error":${errorJson(thrown)}`));
  }

  async #work(run: () => unknown): Promise<unknown> {
    this.#working++;
    try {
      return await run();
    } finally {
      this.#working--;
    }
  }

  #waiter(signal: AbortSignal): StubTools['wait'] {
    return async (duration) => {
      const ms = toMilliseconds(duration, "a stub's wait");
      signal.throwIfAborted();
      this.#working--;
      await new Promise<void>((resolve) => {
        const stop = this.setTimer(ms, resolve);
        signal.addEventListener('abort', () => {
          stop();
          resolve();
        });
      });
      this.#working++;
      signal.throwIfAborted();
    };
  }

  #result(outcome: Outcome): TestFlowResult<unknown> {
    const { output, error } = decode(`{${outcome ?? ''}}`) as Result;
    const result = { ...this.#log, elapsed: this.#clock.now, output: null, error: null };
    if (error !== undefined && error.type !== CANCELLED.type) {
      return { ...result, status: 'faulted', error: toCallError(error.step ?? '', error) };
    }
    if (this.#journal.includes(CANCEL)) return { ...result, status: 'cancelled' };
    return { ...result, status: 'completed', output };
  }
}

function matches({ type, correlate = {} }: Listen, event: CloudEvent): boolean {
  const valueAt = (path: string) => {
    const keys = path.split('.').slice(1);
    return keys.reduce<unknown>((value, key) => (value as Record<string, unknown> | null | undefined)?.[key], event);
  };
  if (event.type !== type) return false;
  return Object.entries(correlate).every(([path, value]) => isDeepStrictEqual(valueAt(path), value));
}
