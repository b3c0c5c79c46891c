// @ts-check
// Commands to instances: to one, to those that are selected, or to all that match a filter.

import { get, hasStatus, send } from '../api.js';
import { h } from '../dom.js';
import { capital, count, message, number } from '../format.js';
import { refresh } from '../live.js';
import { LEVELS } from './basics.js';
import { ask, field, option, tell } from './dialog.js';
/** @import { Query } from '../place.js' */
/** @import { Instance, Operation, Status } from '../wire.js' */

/** @typedef {{ done: string, fits: Status[], operation: Record<string, unknown>, send: (id: string) => Promise<unknown> }} Order */

/** Fewer than a browser's connections to one host, so that the page can still refresh. */
const AT_ONCE = 4;
/** @type {Status[]} */
export const UNDER_WAY = ['pending', 'running', 'waiting', 'suspended'];

/** @param {string} done @param {Status[]} fits @param {string} command @param {Record<string, boolean>} flags @returns {Order} */
function order(done, fits, command, flags = {}) {
  const query = Object.entries(flags).map(([name, value]) => `?${name}=${value}`).join('');
  return { done, fits, operation: { command, ...flags }, send: (id) => send('POST', `instances/${id}/${command}${query}`) };
}

export const RETRY = order('retried', ['faulted'], 'retry');
export const RETRY_NOW = order('retried', ['waiting', 'running'], 'retry', { now: true });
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
    use: ({ force }) => void give(order('cancelled', [...UNDER_WAY, 'faulted'], 'cancel', { force: Boolean(force) })),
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
        operation: { command: 'priority', priority },
        send: (id) => send('PATCH', `instances/${id}`, JSON.stringify({ priority })),
      }),
  });

/** @param {Order} it @param {number} done @param {number} skipped */
const counts = (it, done, skipped) => `${count(done, 'instance')} ${it.done}${skipped ? `, and ${number(skipped)} skipped for their status` : ''}.`;

/** @param {string} text @param {() => unknown} onclick */
const tellWithStop = (text, onclick) => tell([text, ' ', h('button.link', { onclick }, 'Stop')]);

/** The server carries it out, so it goes on when the tab is closed. @param {Order} it @param {Query} query */
export async function giveToMatching(it, query) {
  const given = Object.entries(query).filter(([name, value]) => value && name !== 'cursor' && name !== 'limit');
  const labels = given.filter(([name]) => name.startsWith('label.')).map(([name, value]) => [name.slice('label.'.length), value]);
  const others = Object.fromEntries(given.filter(([name]) => !name.startsWith('label.')));
  // The server refuses a filter with no condition, and this one holds for all that exist.
  const filter = { created_before: '0s', ...others, suspending: others.suspending === 'true', labels: Object.fromEntries(labels) };
  try {
    /** @type {Operation} */
    let operation = await send('POST', 'operations', JSON.stringify({ ...it.operation, filter }));
    const path = `operations/${operation.id}`;
    while (!(operation = await get(path, { wait: '500ms' })).finished_at) {
      tellWithStop(counts(it, operation.done, operation.skipped), () => send('DELETE', path).catch((error) => tell(message(error), true)));
    }
    tell(`${operation.status === 'stopped' ? 'Stopped. ' : ''}${counts(it, operation.done, operation.skipped)}`);
  } catch (error) {
    tell(`${capital(message(error))}.`, true);
  }
  await refresh();
}

/** Stops at the first failure that is not about one instance's status. @param {Order} it @param {Instance[]} all */
export async function giveToAll(it, all) {
  const line = all.values();
  let [done, skipped, failure, isStopped] = [0, 0, '', false];
  const sum = () => counts(it, done, skipped);
  const progress = setInterval(() => tellWithStop(sum(), () => (isStopped = true)), 500);
  const work = async () => {
    for (const { id, status } of line) {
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
