import assert from 'node:assert/strict';
import { test } from 'node:test';

import { PausedCache } from '../src/flows/cache.js';

test('a full cache drops the function that is cheapest to replay', () => {
  const cache = new PausedCache<number>(2);
  for (const cost of [500, 3, 40]) cache.put(`costs ${cost}`, cost, cost);
  assert.deepEqual([500, 3, 40].map((cost) => cache.take(`costs ${cost}`)), [500, undefined, 40]);
});

test('a costly function that never comes back is dropped in time', () => {
  const cache = new PausedCache<string>(2);
  cache.put('stale', 'stale', 100);
  for (let count = 0; count < 50; count++) cache.put(`new ${count}`, 'new', 10);
  assert.deepEqual([cache.take('stale'), cache.take('new 49')], [undefined, 'new']);
});
