// A proxy in front of a test's server, which records requests and can lose or replace their replies.

import { once } from 'node:events';
import http from 'node:http';
import type { AddressInfo } from 'node:net';
import { text } from 'node:stream/consumers';
import type { TestContext } from 'node:test';

export interface Seen {
  path: string;
  body: string;
  authorization: string | undefined;
}

export class Proxy {
  readonly seen: Seen[] = [];
  url = '';
  /** Answers a request in place of the server, if it gives a status. */
  answer: (request: Seen) => [status: number, headers?: http.OutgoingHttpHeaders] | undefined = () => undefined;
  /** Whether to close the connection in place of passing the server's reply on. */
  loses: (request: Seen, reply: string) => boolean = () => false;
  /** Whether to take requests and never answer them. */
  isStalled = false;
  readonly #server = http.createServer((request, response) => {
    this.#forward(request, response).catch(() => response.destroy());
  });

  private constructor(private readonly target: string) {}

  static async start(t: TestContext, target: string): Promise<Proxy> {
    const proxy = new Proxy(target);
    await once(proxy.#server.listen(0, '127.0.0.1'), 'listening');
    proxy.url = `http://127.0.0.1:${(proxy.#server.address() as AddressInfo).port}`;
    t.after(() => proxy.close());
    return proxy;
  }

  /** Loses the first reply that passes the test. */
  loseOnce(test: Proxy['loses'] = () => true): { isLost: boolean } {
    const state = { isLost: false };
    this.loses = (request, reply) => !state.isLost && (state.isLost = test(request, reply));
    return state;
  }

  close(): void {
    this.#server.close().closeAllConnections();
  }

  async #forward(request: http.IncomingMessage, response: http.ServerResponse): Promise<void> {
    const { method, url: path = '', headers } = request;
    const seen = { path, body: await text(request), authorization: headers.authorization };
    this.seen.push(seen);
    if (this.isStalled) return;
    const answer = this.answer(seen);
    if (answer) return void response.writeHead(...answer).end();
    const upstream = http.request(this.target, { method, path, headers }).end(seen.body);
    const [reply] = (await once(upstream, 'response')) as [http.IncomingMessage];
    const body = await text(reply);
    if (this.loses(seen, body)) response.destroy();
    else response.writeHead(reply.statusCode ?? 502, reply.headers).end(body);
  }
}

/** An address that refuses connections. */
export async function closedAddress(t: TestContext): Promise<string> {
  const proxy = await Proxy.start(t, '');
  proxy.close();
  return proxy.url;
}
