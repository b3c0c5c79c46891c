// Calls to the HTTP API, repeated on the next host where that is safe.

import { setTimeout as sleep } from 'node:timers/promises';

import { CONNECTION_OPTIONS, type ConnectionOptions, resolveConnection } from '../connection.js';
import { PenstockError, UnavailableError, apiError } from '../errors.js';
import { type Host, Hosts, type Request, backoff, problemOf } from '../hosts.js';
import { decode, encode } from '../json.js';
import { checkOptions } from '../options.js';
import { currentHeaders } from '../tracing.js';

export interface ClientOptions extends ConnectionOptions {
  /** The milliseconds that one try may take, besides what it asks the host to wait. The default is 30,000. */
  timeout?: number | undefined;
  /** The milliseconds for which a failed call is tried again, 30,000 by default. With 0, each host is tried once. */
  retryFor?: number | undefined;
}

export interface Abortable {
  /** Stops waiting. It cancels no instance, and undoes no request that has reached a host. */
  signal?: AbortSignal | undefined;
}

export interface Explained {
  /** Goes into the audit log, and for a repair into the instance's history too. */
  reason?: string | undefined;
}

export interface RequestOptions extends Abortable, Explained {
  query?: Record<string, string | number | boolean | Date | undefined> | undefined;
  /** Sent as JSON. */
  body?: unknown;
  /** Whether the request may be repeated when its reply is lost. By default only a GET is. */
  idempotent?: boolean | undefined;
  /** The milliseconds for which the request asks the host to hold its reply. They add to the client's `timeout`. */
  heldFor?: number | undefined;
}

interface Call extends RequestOptions {
  /** A flow's file, in place of `body`. */
  source?: string;
  isAnonymous?: boolean;
}

const TRANSIENT = new Set([408, 502, 503, 504]);

export class Api {
  readonly #hosts: Hosts;
  readonly #timeout: number;
  readonly #retryFor: number;

  constructor(options: ClientOptions) {
    checkOptions('a client', options, { ...CONNECTION_OPTIONS, timeout: 1, retryFor: 1 });
    this.#hosts = new Hosts(resolveConnection(options));
    this.#timeout = options.timeout ?? 30_000;
    this.#retryFor = options.retryFor ?? 30_000;
    if (!(this.#timeout > 0 && this.#retryFor >= 0)) {
      throw new RangeError('`timeout` must be above 0, and `retryFor` at least 0');
    }
  }

  async call<Body>(method: string, path: string, call: Call = {}): Promise<Body> {
    const { signal, source, reason, isAnonymous, idempotent = method === 'GET' } = call;
    const request: Request = {
      method,
      path: withQuery(path, call.query),
      body: source ?? (call.body === undefined ? undefined : encode(call.body, 'the request')),
      contentType: source && 'application/yaml',
      headers: { ...currentHeaders(), ...(reason && { 'penstock-reason': encodeURIComponent(reason) }) },
      timeout: this.#timeout + (call.heldFor ?? 0),
      signal,
      isAnonymous,
    };
    let deadline: number | undefined;
    let mayHaveApplied = false;
    for (let failures = 1; ; failures++) {
      signal?.throwIfAborted();
      const host = this.#hosts.current;
      try {
        return (await tryOnce(host, request)) as Body;
      } catch (error) {
        signal?.throwIfAborted();
        if (!(error instanceof UnavailableError) || error instanceof NoRoomError) throw error;
        this.#hosts.leave(host);
        mayHaveApplied ||= error.mayHaveApplied;
        deadline ??= performance.now() + this.#retryFor;
        const isOutOfTime = failures >= this.#hosts.count && performance.now() >= deadline;
        if (isOutOfTime || (mayHaveApplied && !idempotent)) {
          const note = mayHaveApplied && method !== 'GET' ? '; the request may have taken effect' : '';
          throw new UnavailableError(error.message + note, mayHaveApplied);
        }
      }
      await pause(backoff(failures), signal);
    }
  }
}

/** A 429 is not tried again, since the point of a foreground start is to fail rather than wait. */
class NoRoomError extends UnavailableError {}

async function tryOnce(host: Host, request: Request): Promise<unknown> {
  const reply = await host.send(request);
  if (reply.status >= 300) {
    const problem = problemOf(reply);
    if (reply.status === 429) throw new NoRoomError(problem.detail, problem.index !== undefined);
    if (TRANSIENT.has(reply.status)) throw new UnavailableError(`${host.origin}: ${problem.detail}`, true);
    throw apiError(problem);
  }
  try {
    return reply.text === '' ? undefined : decode(reply.text);
  } catch {
    throw new PenstockError(`${host.origin}: the reply is not JSON`);
  }
}

function withQuery(path: string, query: RequestOptions['query'] = {}): string {
  const parameters = new URLSearchParams();
  for (const [name, value] of Object.entries(query)) {
    if (value !== undefined) parameters.set(name, value instanceof Date ? value.toISOString() : String(value));
  }
  const text = parameters.toString();
  return text ? `${path}${path.includes('?') ? '&' : '?'}${text}` : path;
}

/** For a method whose only option is `signal`. */
export function signalOf(method: string, options: Abortable): AbortSignal | undefined {
  checkOptions(`\`${method}\``, options, { signal: 1 });
  return options.signal;
}

/** Escapes a caller's text for a path. Empty text and dots would name another route, however they are written. */
export function segment(text: string, name: string): string {
  if (!text || text === '.' || text === '..') throw new TypeError(`${name} must not be empty, \`.\` or \`..\``);
  return encodeURIComponent(text);
}

/** Sleeps, or throws the signal's own reason. */
export async function pause(milliseconds: number, signal: AbortSignal | undefined): Promise<void> {
  await sleep(milliseconds, undefined, { signal }).catch(() => signal?.throwIfAborted());
}
