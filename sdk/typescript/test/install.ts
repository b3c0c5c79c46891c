// Copies the package out of the checkout, and runs its example where it has been installed.

import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { cpSync } from 'node:fs';
import { basename, join } from 'node:path';
import type { TestContext } from 'node:test';
import { promisify } from 'node:util';

import { TestServer } from 'penstock/testing';

import { ROOT, startNode, temporaryDirectory, userEnv } from './support.js';

export const NPM_ENV = { npm_config_prefer_offline: 'true', npm_config_audit: 'false', npm_config_fund: 'false' };

export async function run(cwd: string, command: string, ...args: string[]): Promise<string> {
  return (await promisify(execFile)(command, args, { cwd, env: { ...userEnv(), ...NPM_ENV } })).stdout;
}

/** The files that a fresh clone would have for the package, uncommitted changes included. */
export function copySources(t: TestContext): string {
  const copy = temporaryDirectory(t);
  const filter = (path: string) => !['node_modules', 'dist'].includes(basename(path));
  for (const path of ['package.json', 'LICENSE-APACHE', 'LICENSE-MIT', 'sdk/typescript']) {
    cpSync(join(ROOT, path), join(copy, path), { recursive: true, filter });
  }
  return copy;
}

export async function runExample(t: TestContext, runnerFile: string, startFile: string): Promise<void> {
  await using server = await TestServer.start();
  const runner = startNode(t, [runnerFile], userEnv(server));
  const start = startNode(t, [startFile, 'Penstock'], userEnv(server));
  await Promise.race([start.exited, runner.exited]);
  assert.equal(start.output, 'Hello, Penstock!\n', runner.output);
  runner.child.kill('SIGTERM');
  assert.equal(await runner.exited, 0, runner.output);
}
