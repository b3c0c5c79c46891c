// Timers for unit tests, which fire when the test jumps to them.

interface Timer {
  at: number;
  fire: () => void;
}

export class VirtualClock {
  /** The milliseconds since the test began. */
  now = 0;
  /** A Set keeps its order, so timers with one time fire in the order that they were set. */
  readonly #timers = new Set<Timer>();

  /** Gives a function that stops the timer. */
  setTimer(ms: number, fire: () => void): () => void {
    const timer = { at: this.now + ms, fire };
    this.#timers.add(timer);
    return () => void this.#timers.delete(timer);
  }

  /** Fires the earliest timer, and tells whether there was one. */
  fireNext(): boolean {
    let next: Timer | undefined;
    for (const timer of this.#timers) if (next === undefined || timer.at < next.at) next = timer;
    if (next === undefined) return false;
    this.#timers.delete(next);
    this.now = next.at;
    next.fire();
    return true;
  }
}
