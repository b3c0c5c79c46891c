// JSON that changes no value in silence.
//
// `JSON.stringify` turns NaN into null and a Map into {}, and `JSON.parse` rounds integers above 2^53, which the engine
// keeps exact. Here the former are refused, and the latter are bigints in both directions.

import { randomUUID } from 'node:crypto';

/** The highest value of the engine's setting `max.nesting`, and the levels of a request around a value. */
const MAX_DEPTH = 124;
/** The engine refuses a whole request that has an object which begins so. */
const RESERVED_KEY = '"$serde_json::private::RawValue":';
const MAY_HAVE_LONG_INTEGER = /(?:^|[\s:,[])-?\d{16}/;
const ESCAPE_QUOTE_OR_NUMBER = /\\.|"|-?\d[\d.eE+-]*/g;

/** Parses JSON, and gives a bigint for each integer that a number cannot hold exactly. */
export function decode(text: string): unknown {
  if (!MAY_HAVE_LONG_INTEGER.test(text)) return JSON.parse(text);
  // Node 20 does not show a reviver the digits of a number, so they pass through the parser as marked strings.
  const mark = randomUUID();
  let isInString = false;
  const marked = text.replace(ESCAPE_QUOTE_OR_NUMBER, (token) => {
    if (token === '"') isInString = !isInString;
    const isLong = !isInString && /^-?\d{16,}$/.test(token) && !Number.isSafeInteger(Number(token));
    return isLong ? `"${mark}${token}"` : token;
  });
  return JSON.parse(marked, (_, value: unknown) =>
    typeof value === 'string' && value.startsWith(mark) ? BigInt(value.slice(mark.length)) : value,
  );
}

/**
 * Writes JSON, or throws a TypeError that says where in `name` the value is that JSON cannot carry.
 * `undefined` is null, except that a property with that value is left out.
 */
export function encode(value: unknown, name: string): string {
  return new Encoder(name, false).write(value);
}

/** Also refuses what would be read back as something else: a Date, a class's instance, or `undefined` in an array. */
export function encodeExactly(value: unknown, name: string): string {
  return new Encoder(name, true).write(value);
}

class Encoder {
  readonly #name: string;
  readonly #isExact: boolean;
  readonly #path: (string | number)[] = [];
  readonly #ancestors: object[] = [];

  constructor(name: string, isExact: boolean) {
    this.#name = name;
    this.#isExact = isExact;
  }

  write(given: unknown): string {
    if (given instanceof Date && Number.isNaN(given.getTime())) this.#refuse('an invalid Date');
    const value = !this.#isExact && hasToJson(given) ? given.toJSON() : given;
    switch (typeof value) {
      case 'undefined':
        if (this.#isExact && this.#path.length > 0) this.#refuse('undefined');
        return 'null';
      case 'boolean':
      case 'bigint':
        return String(value);
      case 'number':
        if (!Number.isFinite(value)) this.#refuse(String(value));
        // Written in full, a number this large would be read back as a bigint, with digits that it never had.
        return Math.abs(value) > Number.MAX_SAFE_INTEGER ? value.toExponential() : String(value);
      case 'string':
        return this.#text(value);
      case 'object':
        return value === null ? 'null' : this.#container(value);
      default:
        return this.#refuse(`a ${typeof value}`);
    }
  }

  #text(text: string): string {
    if (!text.isWellFormed()) this.#refuse('text with half a surrogate pair');
    return JSON.stringify(text);
  }

  #container(value: object): string {
    if (this.#ancestors.includes(value)) this.#refuse('a cycle');
    if (this.#ancestors.length === MAX_DEPTH) throw new TypeError(`${this.#name} is nested too deeply`);
    this.#ancestors.push(value);
    const json = Array.isArray(value) ? this.#array(value) : this.#object(value);
    this.#ancestors.pop();
    return json;
  }

  #array(items: unknown[]): string {
    return `[${Array.from(items, (item, index) => this.#member(index, item)).join(',')}]`;
  }

  #object(value: object): string {
    const tag = Object.prototype.toString.call(value);
    if (tag !== '[object Object]') this.#refuse(`an object of the type ${tag.slice('[object '.length, -1)}`);
    if (this.#isExact && !isPlain(value)) this.#refuse(instanceName(value));
    let json = '';
    for (const [key, member] of Object.entries(value)) {
      if (member !== undefined) json += `${json && ','}${this.#text(key)}:${this.#member(key, member)}`;
    }
    // Its data is in private fields or getters. One whose fields are all undefined has lost nothing.
    if (json === '' && !isPlain(value) && Object.keys(value).length === 0) {
      this.#refuse(`${instanceName(value)} with no public field and no \`toJSON\``);
    }
    if (json.startsWith(RESERVED_KEY)) this.#refuse("an object that begins with a key that the engine's library reserves");
    return `{${json}}`;
  }

  #member(key: string | number, value: unknown): string {
    this.#path.push(key);
    const json = this.write(value);
    this.#path.pop();
    return json;
  }

  #refuse(what: string): never {
    const path = this.#path.map((key) => (typeof key === 'number' ? `[${key}]` : `.${key}`)).join('');
    throw new TypeError(`${this.#name}${path} is ${what}, which JSON cannot carry`);
  }
}

/** Another realm, as under Jest, has an `Object.prototype` of its own. */
function isPlain(value: object): boolean {
  const prototype: unknown = Object.getPrototypeOf(value);
  return prototype === Object.prototype || prototype === null || Object.getPrototypeOf(prototype) === null;
}

function instanceName(value: object): string {
  return `an instance of ${value.constructor.name || 'a class'}`;
}

function hasToJson(value: unknown): value is { toJSON(): unknown } {
  return typeof value === 'object' && value !== null && 'toJSON' in value && typeof value.toJSON === 'function';
}
