// The runner: its functions and flows, and its life from the first exchange to the end of its drain.

import { randomBytes } from 'node:crypto';
import { hostname } from 'node:os';

import { CONNECTION_OPTIONS, type ConnectionOptions, resolveConnection } from '../connection.js';
import { messageOf } from '../errors.js';
import { FlowAttempts } from '../flows/attempts.js';
import { type FlowOptions, noteOffer, toRegistration, withOptions } from '../flows/definition.js';
import type { FlowFunction } from '../flows/flow.js';
import { encode } from '../json.js';
import { checkOptions } from '../options.js';
import { type RunnerFunction, runFunction } from './functions.js';
import type { Attempt, ExchangeSettings } from './messages.js';
import { type StandardSchema, validate } from './schema.js';
import { RunningTask } from './task.js';
import { ExchangeThread } from './thread.js';

export interface RunnerOptions extends ConnectionOptions {
  /** The pool that flows name in `metadata.penstock.pool`. */
  pool: string;
  /** How many functions and flows run at once, from 1 to 10,000. The default is 8. */
  slots?: number | undefined;
  /** The milliseconds that running functions have to end once the runner stops. The default is 25,000. */
  drainTimeout?: number | undefined;
  /** How many paused flows stay in memory, so that they go on without a replay. The default is 1,000. */
  cachedFlows?: number | undefined;
  /** Gets a line for each lost connection, refused result and the like. The default writes to standard error. */
  log?: ((message: string) => void) | undefined;
}

const OPTIONS = { ...CONNECTION_OPTIONS, pool: 1, slots: 1, drainTimeout: 1, cachedFlows: 1, log: 1 } as const;
const SIGNALS = ['SIGTERM', 'SIGINT'] as const;
/** By default the engine keeps one slot in this many for high work, so other work waits before the last is taken. */
const HIGH_RESERVE = 16;

/** Runs functions for the flows that call its pool, and flows that are written as code. A runner starts once. */
export class Runner {
  /** The name under which the engine lists this runner. */
  readonly id = newId();
  readonly #settings: Omit<ExchangeSettings, 'functions' | 'registration'>;
  readonly #drainTimeout: number;
  readonly #cachedFlows: number;
  readonly #log: (message: string) => void;
  readonly #functions = new Map<string, RunnerFunction>();
  /** By `namespace/name@version`. Each registration is JSON. */
  readonly #flows = new Map<string, { run: FlowFunction; registration: string }>();
  readonly #tasks = new Map<string, RunningTask>();
  #thread: ExchangeThread | undefined;
  #flowAttempts: FlowAttempts | undefined;

  constructor(options: RunnerOptions) {
    checkOptions('a runner', options, OPTIONS);
    // The default drain ends before the 30 seconds after which Kubernetes kills a process.
    const { pool, slots = 8, drainTimeout = 25_000, cachedFlows = 1000 } = options;
    if (!pool) throw new TypeError('a runner needs a `pool`');
    if (!Number.isInteger(slots) || slots < 1 || slots > 10_000) {
      throw new RangeError('`slots` must be an integer from 1 to 10,000');
    }
    if (!(drainTimeout >= 0)) throw new RangeError('`drainTimeout` must be at least 0');
    if (!(cachedFlows >= 0)) throw new RangeError('`cachedFlows` must be at least 0');
    this.#settings = { ...resolveConnection(options), id: this.id, pool, slots };
    this.#drainTimeout = drainTimeout;
    this.#cachedFlows = cachedFlows;
    this.#log = options.log ?? ((message) => console.error(`penstock: ${message}`));
  }

  /** Offers a function under the name by which flows call it. Its input is the task's `with`, and is not checked. */
  function<Input = unknown>(name: string, run: RunnerFunction<Input>): this;
  /** Offers a function whose input a Standard Schema checks first. A mismatch is a `validation` error. */
  function<Input>(name: string, options: { input: StandardSchema<Input> }, run: RunnerFunction<Input>): this;
  function(name: string, ...rest: [RunnerFunction] | [{ input: StandardSchema }, RunnerFunction]): this {
    if (this.#thread !== undefined) throw new Error(`offer \`${name}\` before the runner starts`);
    if (this.#functions.has(name)) throw new Error(`the runner already has a function named \`${name}\``);
    if (typeof rest.at(-1) !== 'function') throw new TypeError(`the last argument for \`${name}\` must be a function`);
    if (rest.length === 1) {
      this.#functions.set(name, rest[0]);
    } else {
      checkOptions(`the function \`${name}\``, rest[0], { input: 1 });
      const [{ input: schema }, run] = rest;
      this.#functions.set(name, async (input, task) => run(await validate(schema, input), task));
    }
    return this;
  }

  /** Offers the flow `namespace/name`, which is registered when the runner starts. It may have several versions. */
  flow<Input = unknown>(name: string, options: FlowOptions<Input>, run: FlowFunction<Input>): this {
    if (this.#thread !== undefined) throw new Error(`offer \`${name}\` before the runner starts`);
    if (typeof run !== 'function') throw new TypeError(`the third argument for \`${name}\` must be a function`);
    const registration = toRegistration(name, options);
    const versioned = `${name}@${registration.version}`;
    if (this.#flows.has(versioned)) throw new Error(`the runner already has the flow \`${versioned}\``);
    this.#flows.set(versioned, {
      run: withOptions(run as FlowFunction, options),
      registration: encode(registration, name),
    });
    noteOffer(run, options);
    return this;
  }

  /**
   * Serves until SIGTERM, SIGINT or `stop`, and then drains. A second signal ends the drain at once.
   * It waits for as long as no host can be reached, and rejects if one refuses the runner, as for its token.
   */
  async run(): Promise<void> {
    const thread = this.#launch(() => this.#log(`the runner ${this.id} serves the pool ${this.#settings.pool}`));
    let timeout = this.#drainTimeout;
    const onSignal = () => {
      this.#drain(timeout);
      timeout = 0;
    };
    for (const signal of SIGNALS) process.on(signal, onSignal);
    try {
      await thread.ended;
    } finally {
      for (const signal of SIGNALS) process.off(signal, onSignal);
    }
  }

  /** Begins to serve, and leaves signals to the caller. Resolves once a host has accepted the runner. */
  start(): Promise<void> {
    return new Promise((resolve, reject) => {
      let isConnected = false;
      const thread = this.#launch(() => {
        isConnected = true;
        resolve();
      });
      thread.ended.then(resolve, (error: unknown) => {
        // No caller awaits a runner that has started, until `stop` throws this error too.
        if (isConnected) this.#log(`the runner has stopped: ${messageOf(error)}`);
        reject(error instanceof Error ? error : new Error(String(error)));
      });
    });
  }

  /** Takes no more work, and waits for the running functions and steps. Those that outlast the drain run elsewhere. */
  async stop(options: Pick<RunnerOptions, 'drainTimeout'> = {}): Promise<void> {
    checkOptions('`stop`', options, { drainTimeout: 1 });
    this.#drain(options.drainTimeout ?? this.#drainTimeout);
    await this.#thread?.ended;
  }

  #drain(timeout: number): void {
    this.#thread?.drain(timeout);
    this.#flowAttempts?.drain();
  }

  #launch(onConnected: () => void): ExchangeThread {
    if (this.#thread !== undefined) throw new Error('the runner has already been started');
    const functions = [...this.#functions.keys(), ...this.#flows.keys()];
    if (functions.length === 0) throw new Error('offer at least one function or flow before the runner starts');
    const thread: ExchangeThread = new ExchangeThread(
      { ...this.#settings, functions, registration: this.#registration() },
      {
        onConnected,
        onAttempt: (attempt) => {
          const flow = this.#flows.get(attempt.function);
          if (flow === undefined) void this.#runAttempt(thread, attempt);
          else flows.accept(attempt, flow.run);
          flows.makeRoom();
        },
        onPage: (page) => flows.take(page),
        onCancel: (token, reason) => {
          this.#tasks.get(token)?.abort(reason);
          flows.forget(token, reason);
        },
        onLog: this.#log,
      },
    );
    const ordinarySlots = this.#settings.slots - Math.floor(this.#settings.slots / HIGH_RESERVE);
    const isFull = () => this.#tasks.size + flows.held.size >= ordinarySlots;
    const flows: FlowAttempts = new FlowAttempts(thread, this.#cachedFlows, isFull, this.#log);
    void thread.ended
      .catch(() => {
        for (const task of this.#tasks.values()) task.abort('the runner has stopped');
      })
      .then(() => flows.close());
    this.#thread = thread;
    this.#flowAttempts = flows;
    return thread;
  }

  #registration(): string | undefined {
    if (this.#flows.size === 0) return undefined;
    const flows = [...this.#flows.values()].map(({ registration }) => registration);
    return `{"pool":${JSON.stringify(this.#settings.pool)},"flows":[${flows.join()}]}`;
  }

  async #runAttempt(thread: ExchangeThread, attempt: Attempt): Promise<void> {
    const task = new RunningTask(attempt, (token, json) => thread.progress(token, json));
    this.#tasks.set(attempt.token, task);
    const outcome = await runFunction(this.#functions, attempt, task);
    this.#tasks.delete(attempt.token);
    thread.end(attempt.token, outcome);
  }
}

function newId(): string {
  const host = hostname().replace(/[^\w.-]/g, '-');
  return `${host.slice(0, 96)}-${process.pid}-${randomBytes(6).toString('hex')}`;
}
