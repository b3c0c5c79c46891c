// A runner for `soak.js`. Its arguments are the log's path and the hosts' addresses.
//
// Every runner appends to the one log, so its lines are in the order that things happened. A step writes `ran` as it
// begins, and the flow writes `saved` each time that it is given the step's result.

import { randomUUID } from 'node:crypto';
import { openSync, writeSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';

import { Runner } from 'penstock';

const [path = '', ...url] = process.argv.slice(2);
const log = openSync(path, 'a');

/**
 * @param {import('penstock').Flow} flow
 * @param {string} name
 * @param {number} pass
 */
async function step(flow, name, pass) {
  const id = `${flow.instance}/${name}#${pass}`;
  const result = await flow.step(name, ({ idempotencyKey }) => {
    writeSync(log, `ran ${id} ${idempotencyKey} ${process.pid}\n`);
    return sleep(Math.random() * 40, randomUUID());
  });
  writeSync(log, `saved ${id} ${result}\n`);
  return [id, result];
}

await new Runner({ url, pool: 'soak', slots: 8, log: () => undefined })
  .flow('bench/soak', {}, async (flow, /** @type {{ passes: number }} */ { passes }) => {
    const results = [];
    for (let pass = 1; pass <= passes; pass++) {
      results.push(await step(flow, 'alone', pass));
      results.push(...(await Promise.all([step(flow, 'left', pass), step(flow, 'right', pass)])));
      await flow.race([flow.sleep('nap', pass % 3 === 0 ? 500 : 5), flow.listen('never', 'bench.never')]);
    }
    return results;
  })
  .run();
