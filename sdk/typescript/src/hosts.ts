// Single HTTP requests to the hosts of a cluster, one of which is in use at a time.
//
// `node:http` costs a fraction of `fetch` for each request. It follows no redirect, so the token goes nowhere else.

import http from 'node:http';
import https from 'node:https';
import { urlToHttpOptions } from 'node:url';

import type { Connection } from './connection.js';
import { UnavailableError } from './errors.js';
import type { Problem } from './records.js';

export interface Request {
  method: string;
  path: string;
  body?: string | undefined;
  contentType?: string | undefined;
  headers?: Record<string, string> | undefined;
  /** The milliseconds that the reply may take to begin, and then to go on. A large body adds to them. */
  timeout: number;
  signal?: AbortSignal | undefined;
  /** Leaves out the bearer token. */
  isAnonymous?: boolean | undefined;
}

export interface Reply {
  status: number;
  text: string;
}

/** Proxies close idle connections without notice, so one is not used again after this many milliseconds. */
const IDLE_CONNECTION = 5000;
const SLOWEST_BYTES_PER_MS = 1000;
/** Node fires a timer at once if its delay is longer than this. */
export const MAX_DELAY = 2 ** 31 - 1;

export class Host {
  readonly origin: string;
  readonly #prefix: string;
  readonly #token: string | undefined;
  readonly #agent: http.Agent;
  readonly #options: http.RequestOptions;

  constructor(address: string, { token, ca }: Connection) {
    const url = new URL(address);
    const { protocol, hostname, port } = urlToHttpOptions(url);
    const pooling = { keepAlive: true, noDelay: true, timeout: IDLE_CONNECTION };
    this.origin = url.origin;
    this.#prefix = url.pathname.replace(/\/+$/, '');
    this.#token = token;
    this.#agent = protocol === 'https:' ? new https.Agent({ ...pooling, ca }) : new http.Agent(pooling);
    this.#options = { protocol, hostname, port, agent: this.#agent };
  }

  /** Rejects with an UnavailableError unless a whole reply comes, of whatever status. */
  send({ method, path, body, contentType, headers: own, timeout, signal, isAnonymous }: Request): Promise<Reply> {
    const headers: http.OutgoingHttpHeaders = { ...own };
    const bytes = body === undefined ? 0 : Buffer.byteLength(body);
    if (this.#token !== undefined && !isAnonymous) headers.authorization = `Bearer ${this.#token}`;
    if (body !== undefined) {
      headers['content-type'] = contentType ?? 'application/json';
      headers['content-length'] = bytes;
    }
    return new Promise((resolve, reject) => {
      const request = http.request({ ...this.#options, method, path: this.#prefix + path, headers, signal });
      const fail = (reason: string, mayHaveApplied: boolean) => {
        clearTimeout(timer);
        reject(new UnavailableError(`${this.origin}: ${reason}`, mayHaveApplied));
        request.destroy();
      };
      const timer = setTimeout(
        () => fail('no reply in time', request.socket?.connecting === false),
        Math.min(Math.ceil(timeout + bytes / SLOWEST_BYTES_PER_MS), MAX_DELAY),
      );
      request.on('error', (error) => {
        // Node tries each address of a name, and reports their errors together.
        const first = (error instanceof AggregateError ? error.errors[0] : error) as NodeJS.ErrnoException;
        fail(first.message, first.syscall !== 'connect' && first.syscall !== 'getaddrinfo');
      });
      request.on('response', (response) => {
        let text = '';
        response.setEncoding('utf8');
        response.on('data', (chunk: string) => {
          text += chunk;
          if (!response.complete) timer.refresh();
        });
        response.on('error', () => fail('the reply was cut off', true));
        response.on('end', () => {
          clearTimeout(timer);
          resolve({ status: response.statusCode ?? 0, text });
        });
      });
      request.end(body);
    });
  }

  /** Ends the requests under way, and closes every connection. */
  disconnect(): void {
    this.#agent.destroy();
  }
}

export class Hosts {
  readonly #hosts: Host[];
  #index = 0;

  constructor(connection: Connection) {
    this.#hosts = connection.urls.map((url) => new Host(url, connection));
  }

  get count(): number {
    return this.#hosts.length;
  }

  get current(): Host {
    return this.#hosts[this.#index] as Host;
  }

  /** Turns to the next host, unless another request's failure already has. */
  leave(failed: Host): void {
    if (failed === this.current) this.#index = (this.#index + 1) % this.count;
  }
}

/** The milliseconds to wait after this many failures in a row. They vary, so that callers do not return together. */
export function backoff(failures: number): number {
  return Math.min(25 * 2 ** (failures - 1), 1000) * (1 - Math.random() / 2);
}

/** The problem in a reply, or one made from its status if a proxy wrote it. */
export function problemOf({ status, text }: Reply): Problem {
  const title = http.STATUS_CODES[status] ?? 'Unknown';
  const plain = { type: 'about:blank', title, status, detail: `the reply has the status ${status} (${title})` };
  try {
    const problem = JSON.parse(text) as Partial<Problem>;
    return typeof problem.detail === 'string' ? { ...plain, ...problem, status } : plain;
  } catch {
    return plain;
  }
}
