// The client: starts, listings, events, deploys, scheduled runs, deferred attempts and the audit log.

import { randomUUID } from 'node:crypto';

import { toWireError } from '../failure.js';
import { type Duration, toMilliseconds } from '../flows/duration.js';
import { checkOptions } from '../options.js';
import type {
  AcceptedEvent,
  AuditEntry,
  Count,
  Deployment,
  Instance,
  Priority,
  RunnerRecord,
  ScheduledRun,
} from '../records.js';
import { type Abortable, Api, type ClientOptions, type Explained, type RequestOptions, segment, signalOf } from './api.js';
import { type CloudEvent, sendEvents, toEnvelope } from './events.js';
import { type AuditFilter, type Filter, toQuery } from './filter.js';
import { InstanceHandle, LONG_POLL, hasEnded, outputOf } from './handle.js';

export interface StartOptions {
  /** The same key and input give the same instance. The default is random, which still makes a retry safe. */
  key?: string | undefined;
  priority?: Priority | undefined;
  /** Replaces the flow's own fairness key. */
  fairnessKey?: string | undefined;
  /** Its fairness key gets this many turns, from 1 to 1,000, for each of a key with 1. */
  fairnessWeight?: number | undefined;
  /** The instance is stored now, and waits until this time. Text is RFC 3339. */
  startAt?: Date | string | undefined;
  /** As `startAt`, counted from now. */
  delay?: Duration | undefined;
  /** Goes to the instance's inbox, whether the key is new or known. */
  event?: CloudEvent | undefined;
  /** A foreground start does not queue: it throws an UnavailableError if no worker is free. */
  mode?: 'background' | 'foreground' | undefined;
  /** The W3C trace that the instance is part of. The default is that of OpenTelemetry's active span. */
  traceparent?: string | undefined;
}

export interface Start extends StartOptions {
  flow: string;
  input?: unknown;
}

export interface BackfillOptions extends Explained {
  /** The first time. Text is RFC 3339, a date in UTC, or a duration before now. */
  from: Date | string;
  /** The last time. The default is now. */
  to?: Date | string | undefined;
  /** The default is low. */
  priority?: Priority | undefined;
  /** Runs each time again, unless it has had a run under this key. */
  key?: string | undefined;
}

const START_OPTIONS = {
  key: 1,
  priority: 1,
  fairnessKey: 1,
  fairnessWeight: 1,
  startAt: 1,
  delay: 1,
  event: 1,
  mode: 1,
  traceparent: 1,
} as const;

export class Client {
  readonly #api: Api;

  constructor(options: ClientOptions | string = {}) {
    this.#api = new Api(typeof options === 'string' ? { url: options } : options);
  }

  /**
   * Starts an instance of `namespace/name` or `namespace/name@version`. It is stored before this resolves.
   * Under a flow's `singleton` or `debounce`, the handle may be that of an earlier instance.
   */
  async start<Output = unknown>(
    flow: string,
    input?: unknown,
    { signal, ...options }: StartOptions & Abortable = {},
  ): Promise<InstanceHandle<Output>> {
    checkOptions('a start', options, START_OPTIONS);
    const call = { body: toBody({ ...options, flow, input }), idempotent: true, signal };
    return this.instance((await this.#api.call<Instance>('POST', '/v1/instances', call)).id);
  }

  /** Starts an instance and waits for its result, in one request if it ends soon. */
  async run<Output = unknown>(
    flow: string,
    input?: unknown,
    { signal, ...options }: StartOptions & Abortable = {},
  ): Promise<Output> {
    checkOptions('a start', options, START_OPTIONS);
    const body = { ...toBody({ ...options, flow, input }), wait: `${LONG_POLL}ms` };
    const call = { body, idempotent: true, heldFor: LONG_POLL, signal };
    const instance = await this.#api.call<Instance>('POST', '/v1/instances', call);
    return hasEnded(instance) ? (outputOf(instance) as Output) : this.instance<Output>(instance.id).result({ signal });
  }

  /** Starts up to 1,000 instances. If only some are made, the error's `problem.started` lists them. */
  async startBatch<Output = unknown>(
    starts: readonly Start[],
    options: Abortable = {},
  ): Promise<InstanceHandle<Output>[]> {
    const signal = signalOf('startBatch', options);
    for (const start of starts) checkOptions('a start', start, { flow: 1, input: 1, ...START_OPTIONS });
    const call = { body: { starts: starts.map(toBody) }, idempotent: true, signal };
    const { instances } = await this.#api.call<{ instances: Instance[] }>('POST', '/v1/instances/batch', call);
    return instances.map(({ id }) => this.instance(id));
  }

  /** A handle for an instance that exists. This sends no request. */
  instance<Output = unknown>(id: string): InstanceHandle<Output> {
    return new InstanceHandle(this.#api, id);
  }

  /** The instances that match, the newest first. Pages are fetched as the loop needs them. */
  list(filter: Filter = {}, options: Abortable = {}): AsyncGenerator<Instance, void> {
    return this.#pages('/v1/instances', 'instances', { query: toQuery(filter), signal: signalOf('list', options) });
  }

  /** The entries of the audit log that match, the newest first. It needs the role `admin`. */
  audit(filter: AuditFilter = {}, options: Abortable = {}): AsyncGenerator<AuditEntry, void> {
    return this.#pages('/v1/audit', 'entries', { query: toQuery(filter), signal: signalOf('audit', options) });
  }

  async count(
    filter: Filter = {},
    options: { groupBy?: 'status' | 'flow' | 'version' | 'task' | 'error' | undefined } & Abortable = {},
  ): Promise<Count> {
    checkOptions('`count`', options, { groupBy: 1, signal: 1 });
    const { groupBy, signal } = options;
    return this.#api.call('GET', '/v1/instances/count', { query: { ...toQuery(filter), group_by: groupBy }, signal });
  }

  /** Publishes an event to every `listen` that it matches. */
  async publish(event: CloudEvent, options: Abortable = {}): Promise<AcceptedEvent> {
    const [accepted] = await this.publishBatch([event], { signal: signalOf('publish', options) });
    return accepted as AcceptedEvent;
  }

  /** Publishes up to 1,000 events, in order. */
  async publishBatch(events: readonly CloudEvent[], options: Abortable = {}): Promise<AcceptedEvent[]> {
    return sendEvents(this.#api, '/v1/events', events, signalOf('publishBatch', options));
  }

  /** Deploys the text of a flow. Other content under a deployed version is a ConflictError, unless `replace` is set. */
  async deploy(
    source: string,
    options: { replace?: boolean | undefined } & Explained & Abortable = {},
  ): Promise<Deployment> {
    checkOptions('`deploy`', options, { replace: 1, reason: 1, signal: 1 });
    const { replace, reason, signal } = options;
    return this.#api.call('POST', '/v1/flows', { source, query: { replace }, idempotent: true, reason, signal });
  }

  /** Makes a run of a flow's schedule now. The same key gives the same instance. */
  async trigger<Output = unknown>(
    flow: string,
    options: Pick<StartOptions, 'key' | 'priority'> & Explained & Abortable = {},
  ): Promise<InstanceHandle<Output>> {
    checkOptions('`trigger`', options, { key: 1, priority: 1, reason: 1, signal: 1 });
    const { key = randomUUID(), priority, reason, signal } = options;
    const call = { body: { key, priority }, idempotent: true, reason, signal };
    return this.instance((await this.#api.call<Instance>('POST', schedulePath(flow, 'trigger'), call)).id);
  }

  /** Makes a run for each of a schedule's past times in a range, unless that has one. */
  async backfill(flow: string, options: BackfillOptions & Abortable): Promise<ScheduledRun[]> {
    checkOptions('`backfill`', options, { from: 1, to: 1, priority: 1, key: 1, reason: 1, signal: 1 });
    const { from, to, priority, key, reason, signal } = options;
    const call = { body: { from: toText(from), to: toText(to), priority, key }, idempotent: true, reason, signal };
    return (await this.#api.call<{ runs: ScheduledRun[] }>('POST', schedulePath(flow, 'backfill'), call)).runs;
  }

  /** The living runners. */
  async runners(options: Abortable = {}): Promise<RunnerRecord[]> {
    const signal = signalOf('runners', options);
    return (await this.#api.call<{ runners: RunnerRecord[] }>('GET', '/v1/runners', { signal })).runners;
  }

  /** Completes a deferred attempt, by its `task.token`. The client needs no token of its own for this. */
  async complete(token: string, output: unknown = null, options: Abortable = {}): Promise<void> {
    await this.#endAttempt(token, 'complete', { output }, options);
  }

  /** Fails a deferred attempt, as if its function had thrown `error`. */
  async fail(token: string, error: Error, options: Abortable = {}): Promise<void> {
    await this.#endAttempt(token, 'fail', { error: toWireError(error) }, options);
  }

  /** Calls any route that replies with JSON. Escape what you put into `path`; `query` is escaped for you. */
  async request<Body = unknown>(
    method: 'GET' | 'POST' | 'PUT' | 'PATCH' | 'DELETE',
    path: `/${string}`,
    options: RequestOptions = {},
  ): Promise<Body> {
    checkOptions('`request`', options, { query: 1, body: 1, idempotent: 1, heldFor: 1, reason: 1, signal: 1 });
    return this.#api.call(method, path, options);
  }

  async *#pages<Item>(path: string, field: string, { query, signal }: RequestOptions): AsyncGenerator<Item, void> {
    type Page = Record<string, unknown> & { next_cursor: string | null };
    let cursor: string | undefined;
    do {
      const page = await this.#api.call<Page>('GET', path, { query: { ...query, cursor }, signal });
      yield* page[field] as Item[];
      cursor = page.next_cursor ?? undefined;
    } while (cursor !== undefined);
  }

  #endAttempt(token: string, verb: string, body: object, options: Abortable): Promise<void> {
    const signal = signalOf(verb, options);
    const path = `/v1/attempts/${segment(token, "an attempt's token")}/${verb}`;
    return this.#api.call('POST', path, { body, idempotent: true, isAnonymous: true, signal });
  }
}

/** The key is chosen before the first try, so that a retry after a lost reply finds the instance and makes no other. */
function toBody({ key, fairnessKey, fairnessWeight, startAt, delay, event, ...rest }: Start): object {
  if (startAt !== undefined && delay !== undefined) throw new TypeError('a start takes startAt or delay, and not both');
  return {
    ...rest,
    // An event's id makes its start safe to repeat, in other calls too.
    key: key ?? (event ? undefined : randomUUID()),
    fairness_key: fairnessKey,
    fairness_weight: fairnessWeight,
    start_at: toText(delay === undefined ? startAt : new Date(Date.now() + toMilliseconds(delay, 'delay'))),
    event: event && toEnvelope(event),
  };
}

function toText(time: Date | string | undefined): string | undefined {
  return time instanceof Date ? time.toISOString() : time;
}

function schedulePath(flow: string, verb: string): string {
  const [namespace = '', ...name] = flow.split('/');
  if (name.length !== 1) throw new TypeError(`\`${flow}\` is not like namespace/name`);
  return `/v1/schedules/${segment(namespace, 'a namespace')}/${segment(name.join(), "a flow's name")}/${verb}`;
}
