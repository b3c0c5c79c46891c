import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { delimiter, dirname, join, resolve } from 'node:path';
import { text } from 'node:stream/consumers';
import { test } from 'node:test';
import { pathToFileURL } from 'node:url';

import { NPM_ENV, copySources, run, runExample } from './install.js';
import { closedAddress } from './proxy.js';
import { ROOT, temporaryDirectory, userEnv } from './support.js';

test('the tutorial installs the package from Git, runs as written and prints what it says', async (t) => {
  const [repository, app, home] = [copySources(t), temporaryDirectory(t), temporaryDirectory(t)];
  const identity = ['-c', 'user.name=test', '-c', 'user.email=test@example.com', '-c', 'commit.gpgsign=false'];
  await run(repository, 'git', 'init');
  await run(repository, 'git', 'add', '.');
  await run(repository, 'git', ...identity, 'commit', '--message', 'Add the package');

  const { host } = new URL(await closedAddress(t));
  const { devDependencies: pinned } = JSON.parse(readFileSync(join(ROOT, 'sdk/typescript/package.json'), 'utf8')) as {
    devDependencies: { tsx: string; zod: string };
  };
  const page = readFileSync(join(ROOT, 'docs/typescript.md'), 'utf8')
    .replace('git+URL tsx zod', `git+${pathToFileURL(repository).href} tsx@${pinned.tsx} zod@${pinned.zod}`)
    .replaceAll('127.0.0.1:7878', host);
  let script = '';
  for (const [, before = '', language, code = ''] of page.matchAll(/([^]*?)```(\w+)\n([^]*?)```/g)) {
    if (language === 'sh') {
      script += code;
    } else {
      const file = join(app, /Save (?:this|it) as `(.*?)`/.exec(before)?.[1] ?? assert.fail(before));
      mkdirSync(dirname(file), { recursive: true });
      writeFileSync(file, code);
    }
  }

  const { PENSTOCK_BIN, PATH = '' } = process.env;
  if (PENSTOCK_BIN) symlinkSync(resolve(PENSTOCK_BIN), join(home, 'penstock'));
  const env = { ...userEnv(), ...NPM_ENV, PATH: home + delimiter + PATH, XDG_STATE_HOME: home, PENSTOCK_LISTEN: host };
  const prelude = "exec 2>&1; trap 'kill $(jobs -p) 2>&- || true' EXIT\n";
  // If the script hangs, `timeout` ends it together with the servers that it has started.
  const command = ['240', 'bash', '-ec', prelude + script];
  const shell = spawn('timeout', command, { cwd: app, env, stdio: ['ignore', 'pipe', 'inherit'] });
  const [output] = await Promise.all([text(shell.stdout), once(shell, 'exit')]);
  assert.equal(shell.exitCode, 0, output);

  const stated = [...script.matchAll(/^# → (.*)$/gm)].map(([, line = '']) => line);
  assert.ok(stated.length > 0);
  for (const line of stated) assert.ok(output.includes(line), `no \`${line}\` in:\n${output}`);

  await t.test("the tutorial's code has no type error", async () => {
    const tools = join(ROOT, 'sdk/typescript/node_modules');
    const flags = ['--noEmit', '--strict', '--skipLibCheck', '--module', 'nodenext', '--types', 'node'];
    const files = ['runner.ts', 'order.ts', 'order.test.ts', 'refund.test.ts'];
    const tsc = run(app, join(tools, '.bin/tsc'), ...flags, '--typeRoots', join(tools, '@types'), ...files);
    assert.equal(await tsc.catch((error: unknown) => (error as { stdout: string }).stdout), '');
  });

  await t.test('the example runs from that install', (t) => {
    const examples = join(app, 'node_modules/penstock/sdk/typescript/examples');
    return runExample(t, join(examples, 'runner.js'), join(examples, 'start.js'));
  });
});
