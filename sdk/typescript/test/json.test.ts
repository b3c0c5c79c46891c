import assert from 'node:assert/strict';
import { test } from 'node:test';

import { decode, encode } from '../src/json.js';

test('ordinary values are written as JSON.stringify writes them', () => {
  const shared = { twice: true };
  const values = [
    { a: [1, -0, 2.5, 1e-7, 'é😀\n"', null, undefined], b: undefined, at: new Date(0), shared: [shared, shared] },
    new Array<unknown>(2),
    JSON.parse('{"__proto__": 1, "": {}}') as unknown,
    new (class Point {
      x = 1;
    })(),
  ];
  for (const value of values) assert.equal(encode(value, 'it'), JSON.stringify(value));
  assert.equal(encode(undefined, 'it'), 'null');
});

test('a value that JSON would change is refused with its place', () => {
  const cycle: unknown[] = [];
  cycle.push({ back: cycle });
  class Money {
    readonly #cents = 5;
    get cents() {
      return this.#cents;
    }
  }
  const cases: [unknown, string][] = [
    [{ a: [0, NaN] }, 'it.a[1] is NaN'],
    [-Infinity, 'it is -Infinity'],
    [[{ '$serde_json::private::RawValue': 1 }], "it[0] is an object that begins with a key that the engine's library reserves"],
    [{ a: new Map() }, 'it.a is an object of the type Map'],
    [[Promise.resolve()], 'it[0] is an object of the type Promise'],
    [new Uint8Array(1), 'it is an object of the type Uint8Array'],
    [{ a: new Money() }, 'it.a is an instance of Money with no public field and no `toJSON`'],
    [{ a: () => 1 }, 'it.a is a function'],
    [new Date(NaN), 'it is an invalid Date'],
    ['😀'.slice(1), 'it is text with half a surrogate pair'],
    [cycle, 'it[0].back is a cycle'],
  ];
  for (const [value, start] of cases) {
    assert.throws(() => encode(value, 'it'), new TypeError(`${start}, which JSON cannot carry`));
  }
  assert.throws(() => encode(JSON.parse('['.repeat(200) + ']'.repeat(200)), 'it'), /nested too deeply/);
});

test('only integers that a number cannot hold become bigints', () => {
  const text = String.raw`[9007199254740991, 9007199254740993, {"a":-12345678901234567890}, 1234567890123456.5,
    12345678901234567e3, "x\": 9007199254740993", "\\", 9007199254740995]`;
  assert.deepEqual(decode(text), [
    ...[9007199254740991, 9007199254740993n, { a: -12345678901234567890n }, 1234567890123456.5],
    ...[Number('12345678901234567e3'), 'x": 9007199254740993', '\\', 9007199254740995n],
  ]);
  assert.equal(decode('9007199254740993'), 9007199254740993n);
});

test('large numbers and bigints each come back as what they were', () => {
  const value = [2 ** 60, -1e21, 2n ** 60n + 1n];
  assert.deepEqual(decode(encode(value, 'it')), value);
});
