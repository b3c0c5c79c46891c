// Keeps a bounded number of paused functions, and drops those that are cheapest to replay.
//
// A function's worth is its cost plus the worth of the last one that was dropped (the GreedyDual rule). So a costly
// function whose instance has gone on elsewhere is overtaken by newer ones in time, and does not stay for ever.

export class PausedCache<Value> {
  readonly #items = new Map<string, { value: Value; worth: number }>();
  #floor = 0;

  constructor(private readonly capacity: number) {}

  take(key: string): Value | undefined {
    const item = this.#items.get(key);
    this.#items.delete(key);
    return item?.value;
  }

  put(key: string, value: Value, cost: number): void {
    this.#items.set(key, { value, worth: this.#floor + cost });
    if (this.#items.size <= this.capacity) return;
    // A tenth goes at once, so that the sort is paid for by many pauses.
    const cheapestFirst = [...this.#items].sort(([, a], [, b]) => a.worth - b.worth);
    for (const [dropped, { worth }] of cheapestFirst.slice(0, 1 + Math.floor(this.capacity / 10))) {
      this.#items.delete(dropped);
      this.#floor = worth;
    }
  }

  clear(): void {
    this.#items.clear();
  }
}
