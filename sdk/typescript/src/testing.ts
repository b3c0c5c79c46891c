/// <reference lib="esnext.disposable" preserve="true" />
// Starts a real `penstock` for a test, on a temporary store and a free port. `testFlow` runs a flow without one.

import { readFileSync } from 'node:fs';
import { readFile } from 'node:fs/promises';

import { Client } from './client/client.js';
import { PenstockError } from './errors.js';
import { checkOptions } from './options.js';
import type { Deployment } from './records.js';
import { Runner, type RunnerOptions } from './runner/runner.js';
import { type ServerOptions, ServerProcess } from './server-process.js';

export { type StubTools, type TestFlowOptions, type TestFlowResult, testFlow } from './flows/test-flow.js';

export interface TestServerOptions extends ServerOptions {
  /** The files of the flows to deploy. */
  flows?: readonly (string | URL)[] | undefined;
}

export class TestServer implements AsyncDisposable {
  /** A client with the admin token. */
  readonly client: Client;
  readonly #process: ServerProcess;
  readonly #runners: Runner[] = [];

  private constructor(
    process: ServerProcess,
    readonly url: string,
    /** An admin token. */
    readonly token: string,
  ) {
    this.#process = process;
    this.client = new Client({ url, token });
  }

  static async start(options: TestServerOptions = {}): Promise<TestServer> {
    checkOptions('a test server', options, { flows: 1, settings: 1, env: 1, binary: 1 });
    const process = new ServerProcess(options);
    try {
      const { url, token_file } = await process.listening;
      if (token_file === null) throw new PenstockError('the test server needs a new store, and must demand tokens');
      const server = new TestServer(process, url, readFileSync(token_file, 'utf8').trim());
      for (const file of options.flows ?? []) await server.deploy(file);
      return server;
    } catch (error) {
      await process.stop();
      throw error;
    }
  }

  /** The end of what the server has logged. */
  get log(): string {
    return this.#process.log;
  }

  /** Deploys a flow's file. `client.deploy` takes its text. */
  async deploy(file: string | URL): Promise<Deployment> {
    return this.client.deploy(await readFile(file, 'utf8'));
  }

  /** A runner for this server, which stops with it. Give it its functions, and then `start` it. */
  runner(options: RunnerOptions): Runner {
    const runner = new Runner({ url: this.url, token: this.token, ...options });
    this.#runners.push(runner);
    return runner;
  }

  /** Stops the runners without a drain, then the server, and removes the store. */
  async stop(): Promise<void> {
    await Promise.allSettled(this.#runners.map((runner) => runner.stop({ drainTimeout: 0 })));
    await this.#process.stop();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.stop();
  }
}
