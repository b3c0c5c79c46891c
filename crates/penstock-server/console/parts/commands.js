// @ts-check
// Commands to instances: to one, to those that are selected, or to all that match a filter.

import { get, hasStatus, send } from '../api.js';
import { h } from '../dom.js';
import { capital, count, message, number } from '../format.js';
import { refresh } from '../live.js';
import { LEVELS } from './basics.js';
import { ask, field, option, tell } from './dialog.js';
/** @import { Query } from '../place.js' */
/** @import { Instance, Instances, Status } from '../wire.js' */

/** @typedef {{ done: string, fits: Status[], send: (id: string) => Promise<unknown> }} Order */

/** Fewer than a browser's connections to one host, so that the page can still refresh. */
const AT_ONCE = 4;
/** @type {Status[]} */
export const UNDER_WAY = ['pending', 'running', 'waiting', 'suspended'];

/** @param {string} done @param {Status[]} fits @param {string} verb @returns {Order} */
const order = (done, fits, verb) => ({ done, fits, send: (id) => send('POST', `instances/${id}/${verb}`) });

export const RETRY = order('retried', ['faulted'], 'retry');
export const RETRY_NOW = order('retried', ['waiting', 'running'], 'retry?now=true');
export const SUSPEND = order('suspended', ['pending', 'running', 'waiting'], 'suspend');
export const RESUME = order('resumed', ['suspended'], 'resume');

/** @param {string} whom @param {(order: Order) => unknown} give */
export const askToCancel = (whom, give) =>
  ask({
    title: `Cancel ${whom}?`,
    body: [
      h('p', {}, 'Actions in flight end first, and then any cancel handlers run. This cannot be undone.'),
      option('force', 'Force: drop the actions in flight, and run no handler'),
    ],
    verb: `Cancel ${whom}`,
    isGrave: true,
    use: ({ force }) => void give(order('cancelled', [...UNDER_WAY, 'faulted'], `cancel?force=${Boolean(force)}`)),
  });

/** @param {string} whom @param {(order: Order) => unknown} give */
export const askForPriority = (whom, give) =>
  ask({
    title: `Change the priority of ${whom}`,
    body: field('Priority', h('select', { name: 'priority' }, LEVELS.map((it) => h('option', { value: it }, capital(it))))),
    verb: 'Change priority',
    use: ({ priority }) =>
      void give({
        done: `moved to ${priority}`,
        fits: [...UNDER_WAY, 'faulted'],
        send: (id) => send('PATCH', `instances/${id}`, JSON.stringify({ priority })),
      }),
  });

/** @param {Query} filter @returns {AsyncGenerator<Instance>} */
export async function* matching(filter) {
  for (let cursor = /** @type {string | null} */ (''); cursor !== null; ) {
    /** @type {Instances} */
    const page = await get('instances', { ...filter, limit: '500', cursor });
    yield* page.instances;
    cursor = page.next_cursor;
  }
}

/** Stops at the first failure that is not about one instance's status. @param {Order} it @param {AsyncIterable<Instance> | Instance[]} all */
export async function giveToAll(it, all) {
  const line = Array.isArray(all) ? all.values() : all;
  let [done, skipped, failure, isStopped] = [0, 0, '', false];
  const sum = () => `${count(done, 'instance')} ${it.done}${skipped ? `, and ${number(skipped)} skipped for their status` : ''}.`;
  const progress = setInterval(() => tell([sum(), ' ', h('button.link', { onclick: () => (isStopped = true) }, 'Stop')]), 500);
  const work = async () => {
    for await (const { id, status } of line) {
      if (isStopped || failure) break;
      try {
        const fits = it.fits.includes(status);
        if (fits) await it.send(id);
        if (fits) done++;
        else skipped++;
      } catch (error) {
        if (!hasStatus(error, 404, 409)) throw error;
        skipped++;
      }
    }
  };
  await Promise.all(Array.from({ length: AT_ONCE }, () => work().catch((error) => (failure = message(error)))));
  clearInterval(progress);
  tell(failure ? `${sum()} Then it stopped. ${failure}.` : isStopped ? `Stopped. ${sum()}` : sum(), Boolean(failure));
  await refresh();
}
