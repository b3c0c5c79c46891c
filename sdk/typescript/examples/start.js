// Deploys greet.yaml, starts it, and prints its result. It reads PENSTOCK_SERVER and PENSTOCK_TOKEN.

import { readFile } from 'node:fs/promises';

import { Client } from 'penstock';

const client = new Client();
await client.deploy(await readFile(new URL('greet.yaml', import.meta.url), 'utf8'));

const instance = await client.start('examples/greet', { name: process.argv[2] ?? 'world' });
console.log(await instance.result());
