import assert from 'node:assert/strict';
import { type TestContext, test } from 'node:test';
import { setImmediate as nextTurn } from 'node:timers/promises';

import { Host, type Reply, type Request } from '../src/hosts.js';
import { Exchange } from '../src/runner/exchange.js';

/** An exchange with no host or clock. It has sent the result of `a`, has that of `b`, and has just been given `c`. */
async function afterDelivery(t: TestContext) {
  t.mock.timers.enable({ apis: ['setTimeout'] });
  const sent: { results: { token: string }[] }[] = [];
  let answer: (reply: Reply) => void;
  t.mock.method(Host.prototype, 'send', ({ body = '' }: Request) => {
    sent.push(JSON.parse(body) as (typeof sent)[0]);
    return new Promise((resolve) => (answer = resolve));
  });
  const settings = { urls: ['http://127.0.0.1'], token: undefined, registration: undefined };
  const exchange = new Exchange({ ...settings, id: 'it', pool: 'it', functions: ['it'], slots: 8 }, () => undefined);
  const give = (...tokens: string[]) => {
    const attempts = tokens.map((token) => ({ token }));
    answer({ status: 200, text: JSON.stringify({ attempts, lease: 10, max_request: 1 << 20 }) });
    return nextTurn();
  };
  const end = (deliveries: number, ...tokens: string[]) => {
    const outcomes = tokens.map((token): [string, string] => [token, '"output":1']);
    exchange.handle({ kind: 'news', deliveries, outcomes, follows: [], entries: [], pauses: [] });
  };
  exchange.start();
  await give('a', 'b');
  end(1, 'a');
  end(1, 'b');
  await give('c');
  sent.length = 0;
  return { end, results: () => sent.map(({ results }) => results.map(({ token }) => token)) };
}

test('a waiting result shares its request with those of the attempts that have just come', async (t) => {
  const { end, results } = await afterDelivery(t);
  end(1);
  assert.deepEqual(results(), []);
  end(2, 'c');
  assert.deepEqual(results(), [['b', 'c']]);
});

test('a waiting result goes out as soon as the new functions have begun', async (t) => {
  const { end, results } = await afterDelivery(t);
  end(2);
  assert.deepEqual(results(), [['b']]);
});

test('a waiting result goes out within 10 ms although the event loop is blocked', async (t) => {
  const { results } = await afterDelivery(t);
  t.mock.timers.tick(10);
  assert.deepEqual(results(), [['b']]);
});
