// Flows, processes and waiting, for all the tests.

import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { TestContext } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';

import { type Fault, FaultedError, type InstanceHandle } from 'penstock';
import type { TestServer } from 'penstock/testing';

export const ROOT = fileURLToPath(new URL('../../..', import.meta.url));

/** A flow named `test/NAME`, whose calls go to the pool of the same name. */
export function flow(name: string, tasks: object[], version = '1.0.0'): string {
  const document = { dsl: '1.0.3', namespace: 'test', name, version, metadata: { penstock: { pool: name } } };
  return JSON.stringify({ document, do: tasks });
}

/** Polls until `check` gives something. The bound only keeps a broken test from hanging. */
export async function until<Value>(check: () => Value | Promise<Value>): Promise<NonNullable<Exclude<Value, false>>> {
  for (let polls = 0; polls < 6000; polls++) {
    const value = await check();
    if (value) return value as NonNullable<Exclude<Value, false>>;
    await sleep(10);
  }
  throw new Error(`this never came true: ${check.toString()}`);
}

/** A function that runs until the test opens it. */
export class Gate {
  entered = 0;
  readonly #target = new EventTarget();
  readonly #opened = once(this.#target, 'open');
  readonly open = () => this.#target.dispatchEvent(new Event('open'));
  readonly pass = async () => {
    this.entered++;
    await this.#opened;
    return 'passed';
  };
}

export async function faultOf(result: Promise<unknown>): Promise<Fault> {
  const outcome = await result.catch((error: unknown) => error);
  if (outcome instanceof FaultedError) return outcome.fault;
  throw new Error('the instance did not fault', { cause: outcome });
}

export async function attemptOf(instance: InstanceHandle) {
  return (await instance.state()).tasks.find((task) => task.attempt)?.attempt;
}

export function temporaryDirectory(t: TestContext): string {
  const directory = mkdtempSync(join(tmpdir(), 'penstock-test-'));
  t.after(() => rmSync(directory, { recursive: true, force: true }));
  return directory;
}

/** The environment of a user's shell, without what npm and the test runner add for their own children. */
export function userEnv(server?: TestServer): NodeJS.ProcessEnv {
  const isOurs = /^(PENSTOCK_|NODE_TEST|npm_(package|lifecycle|command|config_(local_)?prefix))/;
  const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !isOurs.test(name)));
  return { ...env, ...(server && { PENSTOCK_SERVER: server.url, PENSTOCK_TOKEN: server.token }) };
}

/** Starts Node, which is killed when the test ends. */
export function startNode(t: TestContext, args: string[], env: NodeJS.ProcessEnv, cwd?: string) {
  const child = spawn(process.execPath, args, { cwd, env });
  const exited = once(child, 'close').then(([code]) => code as number | null);
  const started = { child, exited, output: '' };
  for (const stream of [child.stdout, child.stderr]) {
    stream.setEncoding('utf8').on('data', (text: string) => (started.output += text));
  }
  t.after(() => child.kill('SIGKILL'));
  return started;
}
