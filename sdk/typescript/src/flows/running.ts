// Which flow's function or step is running, and what becomes of the rejections that a flow has yet to await.
//
// A flow may begin a branch, and await it only after it has failed. Node would end the process for that, with all the
// other flows in it. So such a rejection goes to its flow, and every other one gets Node's own treatment.

import { AsyncLocalStorage } from 'node:async_hooks';

/** The rejected promises of one run of a function that nothing awaits so far, each with its reason. */
export class Rejections extends Map<Promise<unknown>, unknown> {}

/** In a flow's function it has that run's Rejections, and in a step's body the step. */
export const running = new AsyncLocalStorage<object>();

const owners = new WeakMap<Promise<unknown>, Rejections>();
/** An application may load two copies of this package, and neither must take the other's listener for its own. */
const BRAND = Symbol.for('penstock.onUnhandled');
let isListening = false;

export function runAsFlow<Result>(rejections: Rejections, run: () => Result): Result {
  if (!isListening) {
    isListening = true;
    process.on('unhandledRejection', Object.assign(onUnhandled, { [BRAND]: true }));
    process.on('rejectionHandled', (promise) => owners.get(promise)?.delete(promise));
  }
  return running.run(rejections, run);
}

function onUnhandled(reason: unknown, promise: Promise<unknown>): void {
  const rejections = running.getStore();
  if (rejections instanceof Rejections) {
    owners.set(promise, rejections.set(promise, reason));
  } else if (process.listeners('unhandledRejection').every((listener) => BRAND in listener)) {
    // Node applies its default, or `--unhandled-rejections`, only while there is no listener.
    process.off('unhandledRejection', onUnhandled);
    setImmediate(() => process.on('unhandledRejection', onUnhandled));
    // eslint-disable-next-line @typescript-eslint/prefer-promise-reject-errors -- the reason is the application's
    void Promise.reject(reason);
  }
}
