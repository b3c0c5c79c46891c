// Where a held flow stands in its journal: how much of it has come, and which new entries the engine has yet to store.

import type { Entry, JournalPage } from './messages.js';

export class JournalCursor {
  /** The most bytes that a flow takes in a request, apart from its token and its entries. */
  static readonly OVERHEAD = '{"token":,"seen":4294967295,"saved":4294967295,"entries":[]},'.length;

  /** Whether an entry that was too large has been replaced, which the flow's function has yet to learn. */
  hasReplaced = false;
  #saved = 0;
  /** The JSON of each entry, until a request that carried it is answered. */
  readonly #unsaved: string[] = [];

  constructor(public seen: number) {}

  get unsaved(): number {
    return this.#unsaved.length;
  }

  append(entry: string): void {
    this.#unsaved.push(entry);
  }

  /** Tells whether the journal has more pages. */
  take({ after, entries = [], length }: JournalPage): boolean {
    if (after <= this.seen) this.seen = Math.max(this.seen, after + entries.length);
    return this.seen < length;
  }

  /** How many entries `fits` takes. One of more than `maxBytes` fits no request, and becomes its call's error. */
  countFitting(maxBytes: number, fits: (bytes: number) => boolean): number {
    const unsaved = this.#unsaved;
    for (let index = 0; index < unsaved.length; index++) {
      let entry = unsaved[index] as string;
      if (Buffer.byteLength(entry) >= maxBytes) {
        entry = unsaved[index] = tooLarge(entry);
        this.hasReplaced = true;
      }
      if (!fits(Buffer.byteLength(entry) + 1)) return index;
    }
    return unsaved.length;
  }

  /** The flow's item in a request's `flows`, with its first `count` entries. */
  toJson(quotedToken: string, count: number): string {
    const entries = count === 0 ? '' : `,"entries":[${this.#unsaved.slice(0, count).join()}]`;
    return `{"token":${quotedToken},"seen":${this.seen},"saved":${this.#saved}${entries}}`;
  }

  acknowledge(count: number): void {
    this.#unsaved.splice(0, count);
    this.#saved += count;
  }
}

function tooLarge(json: string): string {
  const { id = '', took } = JSON.parse(json) as Entry;
  const name = id.slice(0, id.lastIndexOf('#'));
  const what = took === undefined ? `the call \`${name}\`` : `the result of the step \`${name}\``;
  const detail = `${what} takes ${Buffer.byteLength(json)} bytes, which is too large for the engine's \`max.request\``;
  const error = { title: 'Value too large', detail };
  return JSON.stringify(took === undefined ? { id, abandon: true, error } : { id, took, error });
}
