// A `penstock serve` in a temporary directory, which is killed and removed when it is stopped or Node exits.

import { type ChildProcess, spawn } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { basename, join, resolve } from 'node:path';
import { createInterface } from 'node:readline';

import { PenstockError } from './errors.js';

export interface ServerOptions {
  /** The engine's settings by name, as in `{ 'runners.lease': '2s' }`. */
  settings?: Record<string, string | number | boolean> | undefined;
  /** Variables for the server, such as secrets. It inherits none whose name begins with `PENSTOCK_`. */
  env?: Record<string, string> | undefined;
  /** The default is `PENSTOCK_BIN`, else `penstock` on the path. */
  binary?: string | undefined;
}

const LOG_CHARACTERS = 64_000;

/** What `serve --json` prints once it listens. */
interface Address {
  url: string;
  token_file: string | null;
}

function parseAddress(line: string): Address | undefined {
  try {
    const printed = JSON.parse(line) as Address;
    return 'url' in printed ? printed : undefined;
  } catch {
    return undefined;
  }
}

export class ServerProcess {
  log = '';
  readonly listening: Promise<Address>;
  readonly #directory = mkdtempSync(join(tmpdir(), 'penstock-'));
  readonly #child: ChildProcess;
  readonly #exited: Promise<unknown>;

  constructor({ binary = process.env.PENSTOCK_BIN || 'penstock', settings = {}, env }: ServerOptions) {
    // The developer's own settings and saved tokens must neither reach this server nor be replaced by it.
    const inherited = Object.entries(process.env).filter(([name]) => !name.startsWith('PENSTOCK_'));
    const flags = Object.entries(settings).flatMap(([name, value]) => ['--set', `${name}=${String(value)}`]);
    const command = basename(binary) === binary ? binary : resolve(binary);
    const child = spawn(command, ['serve', '--json', '--listen', '127.0.0.1:0', ...flags], {
      cwd: this.#directory,
      env: { ...Object.fromEntries(inherited), XDG_STATE_HOME: this.#directory, ...env },
      stdio: ['ignore', 'pipe', 'pipe'],
    });
    this.#child = child;
    this.#exited = new Promise((resolve) => child.on('exit', resolve).on('error', resolve));
    process.on('exit', this.#destroy);
    child.stderr.setEncoding('utf8').on('data', (text: string) => {
      this.log = (this.log + text).slice(-LOG_CHARACTERS);
    });
    this.listening = new Promise((resolve, reject) => {
      createInterface(child.stdout).on('line', (line) => {
        // With `--json`, a failure to start is told on standard output too.
        const address = parseAddress(line);
        if (address === undefined) this.log += `${line}\n`;
        else resolve(address);
      });
      child.on('close', () => reject(new PenstockError(`${binary} ended before it listened:\n${this.log}`)));
      child.on('error', (cause) => {
        reject(new PenstockError(`cannot run ${binary}; put it on the path, or set PENSTOCK_BIN`, { cause }));
      });
    });
  }

  /** The store is thrown away, so a graceful shutdown would only cost time. */
  async stop(): Promise<void> {
    process.off('exit', this.#destroy);
    this.#child.kill('SIGKILL');
    await this.#exited;
    this.#destroy();
  }

  readonly #destroy = (): void => {
    this.#child.kill('SIGKILL');
    rmSync(this.#directory, { recursive: true, force: true, maxRetries: 3 });
  };
}
