#!/usr/bin/env node
// Kills runners and hosts at random under flows as code, and checks that only steps in flight ran again, with their
// keys unchanged.
//
//     node bench/soak.js [--seconds 60] [--hosts 2] [--runners 3] [--flows 24]
//
// It starts `penstock serve` (PENSTOCK_BIN, or the one on the path) on DATABASE_URL or a temporary store, and prints a
// line of JSON. If a check fails it exits with 1, and keeps its directory of logs. Run `npm run build` first.

import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, openSync, readFileSync, rmSync } from 'node:fs';
import { createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';

import { Client } from 'penstock';

const { values } = parseArgs({
  options: {
    seconds: { type: 'string', default: '60' },
    hosts: { type: 'string', default: '2' },
    runners: { type: 'string', default: '3' },
    flows: { type: 'string', default: '24' },
  },
});
const PASSES = 6;
const STEPS_PER_PASS = 3;
/** The milliseconds between two kills, on average. */
const KILL_GAP = 1500;
/** A flow that has not ended after this many milliseconds is stuck, and fails the soak. */
const PATIENCE = 120_000;

const directory = mkdtempSync(join(tmpdir(), 'penstock-soak-'));
const stepLog = join(directory, 'steps.log');
const output = openSync(join(directory, 'output.log'), 'a');

/** A program that is started again each time that it is killed. */
class Victim {
  /** @type {Set<string>} */
  killed = new Set();

  /**
   * @param {string} command
   * @param {string[]} args
   */
  constructor(command, args) {
    const env = { PATH: process.env.PATH, XDG_STATE_HOME: directory };
    this.start = () => spawn(command, args, { env, stdio: ['ignore', output, output] });
    this.child = this.start();
    process.on('exit', () => this.child.kill('SIGKILL'));
  }

  async restart() {
    const { child } = this;
    if (child.exitCode !== null || child.signalCode !== null) throw new Error(`${child.spawnfile} ended by itself`);
    this.killed.add(String(child.pid));
    child.kill('SIGKILL');
    await once(child, 'exit');
    await sleep(Math.random() * 300);
    this.child = this.start();
  }
}

async function freeAddress() {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = /** @type {import('node:net').AddressInfo} */ (server.address());
  await once(server.close(), 'close');
  return `127.0.0.1:${port}`;
}

/**
 * Reads the runners' log, and holds it against the flows' outputs.
 * @param {Map<string, string>} results What the outputs have for each step.
 * @param {Set<string>} killed The runners that were killed.
 */
function check(results, killed) {
  /** @type {Map<string, { key: string, runner: string, isSaved: boolean }>} */
  const steps = new Map();
  const problems = [];
  let repeats = 0;
  for (const line of readFileSync(stepLog, 'utf8').trimEnd().split('\n')) {
    const [what, id = '', value = '', runner = ''] = line.split(' ');
    const earlier = steps.get(id);
    if (what === 'saved') {
      if (earlier === undefined || results.get(id) !== value) problems.push(`${id} gave a result that did not last`);
      else earlier.isSaved = true;
      continue;
    }
    if (earlier !== undefined) {
      repeats++;
      if (earlier.key !== value) problems.push(`${id} ran again under another key`);
      if (earlier.isSaved) problems.push(`${id} ran again after it was saved`);
      if (!killed.has(earlier.runner)) problems.push(`${id} ran again although its runner lived`);
    }
    steps.set(id, { key: value, runner, isSaved: earlier?.isSaved ?? false });
  }
  if (new Set([...steps.values()].map(({ key }) => key)).size < steps.size) problems.push('two steps shared a key');
  if (steps.size !== results.size) problems.push(`${steps.size} steps ran, and the outputs have ${results.size}`);
  return { steps: steps.size, repeats, problems };
}

for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1));
console.error(`the logs are in ${directory}`);

const store = process.env.DATABASE_URL ?? join(directory, 'penstock.db');
const addresses = await Promise.all(Array.from({ length: Number(values.hosts) }, freeAddress));
const url = addresses.map((address) => `http://${address}`);
const hosts = addresses.map((address) => {
  const args = ['serve', '--no-auth', '--store', store, '--listen', address, '--set', 'runners.lease=3s'];
  return new Victim(process.env.PENSTOCK_BIN || 'penstock', args);
});
const program = fileURLToPath(new URL('soak-runner.js', import.meta.url));
const runners = Array.from({ length: Number(values.runners) }, () => {
  return new Victim(process.execPath, [program, stepLog, ...url]);
});
const client = new Client({ url, retryFor: PATIENCE });
while ((await client.runners()).length === 0) await sleep(100);

const deadline = Date.now() + Number(values.seconds) * 1000;
/** @type {Map<string, string>} */
const results = new Map();
let flows = 0;

async function runFlows() {
  while (Date.now() < deadline) {
    /** @type {[id: string, result: string][]} */
    const steps = await client.run('bench/soak', { passes: PASSES }, { signal: AbortSignal.timeout(PATIENCE) });
    for (const [id, result] of steps) results.set(id, result);
    flows++;
  }
}

async function killAtRandom() {
  while (Date.now() < deadline) {
    await sleep(Math.random() * 2 * KILL_GAP);
    const victims = Math.random() < 0.5 ? hosts : runners;
    await victims[Math.floor(Math.random() * victims.length)]?.restart();
  }
}

await Promise.all([killAtRandom(), ...Array.from({ length: Number(values.flows) }, runFlows)]);

const killedRunners = new Set(runners.flatMap(({ killed }) => [...killed]));
const { problems, ...counts } = check(results, killedRunners);
if (results.size !== flows * PASSES * STEPS_PER_PASS) problems.push('an output lacks steps');
const kills = { runners_killed: killedRunners.size, hosts_killed: hosts.flatMap(({ killed }) => [...killed]).length };
console.log(JSON.stringify({ flows, ...counts, ...kills, problems: problems.length }));
for (const problem of problems.slice(0, 20)) console.error(problem);
if (problems.length === 0) process.on('exit', () => rmSync(directory, { recursive: true, maxRetries: 3 }));
process.exit(problems.length === 0 ? 0 : 1);
