// One instance: its result, what can be read of it, and its commands.

import { CancelledError, FaultedError } from '../errors.js';
import { checkOptions } from '../options.js';
import type { AcceptedEvent, Fault, HistoryEntry, Instance, Priority, State } from '../records.js';
import { type Abortable, type Api, type Explained, type RequestOptions, pause, segment, signalOf } from './api.js';
import { type CloudEvent, sendEvents } from './events.js';

/** The milliseconds for which a host is asked to hold a reply. Proxies often give up after 30 seconds. */
export const LONG_POLL = 25_000;
/** A host that is shutting down answers a long poll at once, so polls begin at least this many milliseconds apart. */
const POLL_GAP = 200;

interface ToVersion extends Explained {
  version?: string | undefined;
  /** The new names of renamed tasks, by their old ones. */
  map?: Record<string, string> | undefined;
}

const TO_VERSION = { version: 1, map: 1, reason: 1 } as const;

export interface MigrateOptions extends ToVersion {
  /** Only finds out whether the instance fits. */
  dryRun?: boolean | undefined;
}

export interface RetryOptions extends ToVersion {
  /** Also ends the pause before a retry. */
  now?: boolean | undefined;
  /** What the failed task begins with. */
  input?: unknown;
  /** Which task gets the input, if the instance stands at several. */
  task?: string | undefined;
}

export interface SkipOptions extends Explained {
  /** What the task ends with. Without it, the task's input passes through. */
  output?: unknown;
  /** Which task, if the instance stands at several. */
  task?: string | undefined;
}

export interface RerunOptions extends ToVersion {
  /** The task at which the new instance begins. */
  from: string;
  input?: unknown;
  context?: unknown;
}

/**
 * Stands for an instance. `Output` is what the caller expects of `result`, and is not checked.
 *
 * A command other than `setPriority` is not repeated if it may have reached a host. It then throws an UnavailableError
 * with `mayHaveApplied`, and `get` tells what became of it.
 */
export class InstanceHandle<Output = unknown> {
  readonly #api: Api;
  readonly #path: string;

  /** Handles come from a Client. */
  constructor(
    api: Api,
    readonly id: string,
  ) {
    this.#api = api;
    this.#path = `/v1/instances/${segment(id, "an instance's id")}`;
  }

  /** Waits for the output, for as long as it takes. Throws a FaultedError or a CancelledError if there is none. */
  async result(options: Abortable = {}): Promise<Output> {
    const signal = signalOf('result', options);
    const poll = { query: { wait: `${LONG_POLL}ms` }, heldFor: LONG_POLL, signal };
    for (;;) {
      const began = performance.now();
      const instance = await this.#api.call<Instance>('GET', this.#path, poll);
      if (hasEnded(instance)) return outputOf(instance) as Output;
      await pause(Math.max(0, began + POLL_GAP - performance.now()), signal);
    }
  }

  async get(options: Abortable = {}): Promise<Instance> {
    const signal = signalOf('get', options);
    return this.#api.call('GET', this.#path, { signal });
  }

  /** Its `$context`, and the input and progress of each task under way. */
  async state(options: Abortable = {}): Promise<State> {
    const signal = signalOf('state', options);
    return this.#api.call('GET', `${this.#path}/state`, { signal });
  }

  /** Its whole history so far, in the order that the tasks ended. */
  async history(options: Abortable = {}): Promise<HistoryEntry[]> {
    const signal = signalOf('history', options);
    const pages: HistoryEntry[][] = [];
    let cursor: string | undefined;
    do {
      const page = await this.#api.call<{ history: HistoryEntry[]; next_cursor: string | null }>(
        'GET',
        `${this.#path}/history`,
        { query: { cursor }, signal },
      );
      pages.push(page.history);
      cursor = page.next_cursor ?? undefined;
    } while (cursor !== undefined);
    return pages.flat();
  }

  /** Puts an event in its inbox, where the event waits until a `listen` takes it. */
  async send(event: CloudEvent, options: Abortable = {}): Promise<AcceptedEvent> {
    const [accepted] = await sendEvents(this.#api, `${this.#path}/events`, [event], signalOf('send', options));
    return accepted as AcceptedEvent;
  }

  /** With `force`, the actions in flight are dropped and no `catchCancel` handler runs. */
  async cancel(options: { force?: boolean | undefined } & Explained = {}): Promise<Instance> {
    checkOptions('`cancel`', options, { force: 1, reason: 1 });
    const { force, reason } = options;
    return this.#command('cancel', { query: { force }, body: { reason } });
  }

  async suspend(options: Explained = {}): Promise<Instance> {
    const reason = reasonOf('suspend', options);
    return this.#command('suspend', { body: { reason } });
  }

  async resume(options: Explained = {}): Promise<Instance> {
    const reason = reasonOf('resume', options);
    return this.#command('resume', { body: { reason } });
  }

  /** Lets a faulted instance go on from the task that failed. */
  async retry(options: RetryOptions = {}): Promise<Instance> {
    checkOptions('`retry`', options, { now: 1, input: 1, task: 1, ...TO_VERSION });
    const { now, ...body } = options;
    return this.#command('retry', { query: { now }, body });
  }

  async setPriority(priority: Priority, options: Explained = {}): Promise<Instance> {
    const reason = reasonOf('setPriority', options);
    return this.#api.call('PATCH', this.#path, { body: { priority }, idempotent: true, reason });
  }

  /** Ends the task at which it waits or has faulted. */
  async skip(options: SkipOptions = {}): Promise<Instance> {
    checkOptions('`skip`', options, { output: 1, task: 1, reason: 1 });
    return this.#command('skip', { body: options });
  }

  /** Moves it to another version, by default the promoted one. A ConflictError's `problem` has the `conflicts`. */
  async migrate(options: MigrateOptions = {}): Promise<Instance> {
    checkOptions('`migrate`', options, { dryRun: 1, ...TO_VERSION });
    const { dryRun, ...rest } = options;
    return this.#command('migrate', { body: { ...rest, dry_run: dryRun } });
  }

  /** Makes a new instance from this one, which must have ended. */
  async rerun(options: RerunOptions): Promise<InstanceHandle<Output>> {
    checkOptions('`rerun`', options, { from: 1, input: 1, context: 1, ...TO_VERSION });
    return new InstanceHandle(this.#api, (await this.#command('rerun', { body: options })).id);
  }

  /** Replaces the whole `$context` of a suspended or faulted instance. */
  async edit(options: { context: unknown } & Explained): Promise<Instance> {
    checkOptions('`edit`', options, { context: 1, reason: 1 });
    return this.#api.call('PATCH', `${this.#path}/state`, { body: options });
  }

  /** Removes an instance that has ended, and frees its key. */
  async delete(options: Explained = {}): Promise<void> {
    const reason = reasonOf('delete', options);
    return this.#api.call('DELETE', this.#path, { reason });
  }

  #command(name: string, options?: RequestOptions): Promise<Instance> {
    return this.#api.call('POST', `${this.#path}/${name}`, options);
  }
}

/** For a method whose only option is `reason`. */
function reasonOf(method: string, options: Explained): string | undefined {
  checkOptions(`\`${method}\``, options, { reason: 1 });
  return options.reason;
}

export function hasEnded({ status }: Instance): boolean {
  return status === 'completed' || status === 'faulted' || status === 'cancelled';
}

export function outputOf(ended: Instance): unknown {
  if (ended.status === 'faulted') throw new FaultedError(ended, ended.error as Fault);
  if (ended.status === 'cancelled') throw new CancelledError(ended);
  return ended.output;
}
