import assert from 'node:assert/strict';
import { cpSync, readFileSync, readdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';

import { build } from 'esbuild';

import { copySources, run, runExample } from './install.js';
import { ROOT, temporaryDirectory } from './support.js';

test('the tarball installs outside the checkout', async (t) => {
  const [sources, app] = [join(copySources(t), 'sdk/typescript'), temporaryDirectory(t)];
  symlinkSync(join(ROOT, 'sdk/typescript/node_modules'), join(sources, 'node_modules'));
  await run(sources, 'npm', 'pack', '--pack-destination', app);
  const tarballs = readdirSync(app);
  writeFileSync(join(app, 'package.json'), '{"type": "module"}');
  await run(app, 'npm', 'install', ...tarballs.map((name) => `./${name}`));
  cpSync(join(app, 'node_modules/penstock/examples'), app, { recursive: true });

  await t.test('it brings no other package', () => {
    const installed = readdirSync(join(app, 'node_modules')).filter((name) => !name.startsWith('.'));
    assert.deepEqual(installed, ['penstock']);
  });

  await t.test('its example runs', (t) => runExample(t, join(app, 'runner.js'), join(app, 'start.js')));

  await t.test('its runner works from a minified bundle', async (t) => {
    const outfile = join(temporaryDirectory(t), 'bundle.mjs');
    const options = { bundle: true, minify: true, keepNames: true, platform: 'node', format: 'esm' } as const;
    await build({ entryPoints: [join(app, 'runner.js')], outfile, ...options });
    await runExample(t, outfile, join(app, 'start.js'));
  });

  await t.test('require loads it', { skip: !process.features.require_module }, async () => {
    assert.equal(await run(app, process.execPath, '--print', "require('penstock').Runner.name"), 'Runner\n');
  });
});

test('both manifests have the version of the engine, and build with the same tools', () => {
  const read = (path: string) => readFileSync(join(ROOT, path), 'utf8');
  const manifest = (path: string) => JSON.parse(read(path)) as { version: string; devDependencies: object };
  const [root, own] = [manifest('package.json'), manifest('sdk/typescript/package.json')];
  const version = /^version = "(.*)"$/m.exec(read('Cargo.toml'))?.[1];
  assert.deepEqual([root.version, own.version], [version, version]);
  assert.deepEqual({ ...own.devDependencies, ...root.devDependencies }, own.devDependencies);
});
