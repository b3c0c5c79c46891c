// Compiles `src` into `dist`.
//
// The worker thread's code is shipped as a string, because a file that is loaded by its path is lost when an
// application is bundled.

import { execFileSync } from 'node:child_process';
import { copyFileSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { fileURLToPath } from 'node:url';

import { buildSync } from 'esbuild';

process.chdir(fileURLToPath(new URL('.', import.meta.url)));
const tsc = createRequire(import.meta.url).resolve('typescript/bin/tsc');
execFileSync(process.execPath, [tsc, '--project', 'tsconfig.build.json'], { stdio: 'inherit' });

const { outputFiles } = buildSync({
  entryPoints: ['src/runner/worker.ts'],
  absWorkingDir: process.cwd(),
  bundle: true,
  platform: 'node',
  target: 'node20',
  write: false,
});
writeFileSync('dist/runner/worker-source.js', `export const workerSource = ${JSON.stringify(outputFiles[0]?.text)};\n`);

for (const licence of ['LICENSE-APACHE', 'LICENSE-MIT']) copyFileSync(`../../${licence}`, `dist/${licence}`);
