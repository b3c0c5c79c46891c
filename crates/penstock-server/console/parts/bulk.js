// @ts-check
// Gives a command to many instances: to those that are selected, or to all that match a filter.

import { caller, get, getUnnarrowed, hasStatus, send } from '../api.js';
import { now, TOLERANCE_MS } from '../clock.js';
import { h } from '../dom.js';
import { count, number } from '../format.js';
import { refreshAfterChange } from '../live.js';
import { withinNamespace } from '../namespace.js';
import { href } from '../place.js';
import { formFor, isStillStopping, RESUME } from './commands.js';
import { askWhenReady, tell, tellProblem } from './dialog.js';
import { problem } from './prose.js';
/** @import { Child } from '../dom.js' */
/** @import { Query } from '../place.js' */
/** @import { Instance, Operation } from '../wire.js' */
/** @import { Command, Prompt } from './commands.js' */

/** Fewer than a browser's connections to one host, so that the page can still refresh. */
const AT_ONCE = 4;
const LABEL = 'label.';

/** @param {Command} it @param {number} done @param {number} skipped */
const counts = (it, done, skipped) => `${count(done, 'instance')} ${it.done}${skipped ? `, and ${number(skipped)} skipped` : ''}.`;

/** @param {Child} text @param {() => unknown} onclick */
const tellWithStop = (text, onclick) => tell([text, ' ', h('button.link', { onclick }, 'Stop')]);

/** The conditions among a list's parameters. @param {Query} query @returns {Query} */
export const conditions = (query) => Object.fromEntries(Object.entries(query).filter(([name, value]) => value && name !== 'cursor' && name !== 'limit'));

/** @param {Query} filter */
export const filterChips = (filter) => Object.entries(filter).map(([name, value]) => [h('code.chip', {}, `${name} = ${value}`), ' ']);

/** @param {Query} filter @returns {Promise<number>} */
export const countOf = async (filter) => (await get('instances/count', filter)).count;

/** The server carries it out, so it goes on when the tab is closed. @param {Record<string, unknown>} fields @param {Query} query @param {string} reason @returns {Promise<Operation>} */
export function startOperation(fields, query, reason) {
  const given = Object.entries(query);
  const labels = given.filter(([name]) => name.startsWith(LABEL)).map(([name, value]) => [name.slice(LABEL.length), value]);
  const others = Object.fromEntries(given.filter(([name]) => !name.startsWith(LABEL)));
  const filter = { ...others, suspending: others.suspending === 'true', labels: Object.fromEntries(labels) };
  return send('POST', 'operations', JSON.stringify({ ...fields, filter }), reason);
}

/** The reader may choose another namespace meanwhile. @param {Operation} operation @param {(operation: Operation) => void} [onProgress] */
export async function finished(operation, onProgress) {
  while (!(operation = await getUnnarrowed(`operations/${operation.id}`, { wait: '500ms' })).finished_at) onProgress?.(operation);
  return operation;
}

/** @param {Command} it @param {Query[]} filters One operation for each, in turn. @param {string} reason */
async function giveToMatching(it, filters, reason) {
  let [done, skipped, isStopped] = [0, 0, false];
  try {
    for (const filter of filters) {
      const started = await startOperation(it.operation, filter, reason);
      const stop = () => send('DELETE', `operations/${started.id}`).catch(tellProblem);
      const ended = await finished(started, (so) => tellWithStop(counts(it, done + so.done, skipped + so.skipped), stop));
      [done, skipped, isStopped] = [done + ended.done, skipped + ended.skipped, ended.status === 'stopped'];
      if (isStopped) break;
    }
    const mayLinger = it.done === 'cancelled' || it.done === 'suspended';
    tell([isStopped && 'Stopped. ', counts(it, done, skipped), mayLinger && ' Any with an action in flight stop when it ends.',
      skipped > 0 && [' ', h('a', { href: href('operations') }, 'See why')]]);
  } catch (error) {
    tell([problem(error), ' ', h('a', { href: href('operations') }, 'See the operations')], true);
  }
  await refreshAfterChange();
}

/** Asks with the number of instances and the filter. @param {Prompt} prompt @param {Query} query @param {() => void} [onConfirm] */
export function askForMatching(prompt, query, onConfirm) {
  const shown = withinNamespace(conditions(query));
  /** @type {Query} Instances that are created while the dialog is open were not counted, so they are left alone. */
  const filter = { created_before: new Date(now() + TOLERANCE_MS).toISOString(), ...shown };
  // An instance that was suspended during an action is still `running`, and would stop after the others were resumed.
  const addsSuspending = prompt.command({}) === RESUME && filter.status === 'suspended';
  const filters = addsSuspending ? [{ ...filter, status: 'running', suspending: 'true' }, filter] : [filter];
  return askWhenReady(Promise.all(filters.map(countOf)).then((totals) => {
    const chips = filterChips(shown);
    const about = [
      h('p', {}, chips.length ? ['This is for all that match ', chips] : `This is for every instance${caller.namespaces ? ' of your namespaces' : ''}: there is no filter.`),
      addsSuspending && totals[0] > 0 && h('p', {}, `It includes ${number(totals[0])} still suspending.`),
      h('p.faint', {}, 'Those whose status does not allow it are skipped. It goes on if you close this tab.'),
    ];
    return formFor(prompt, count(totals.reduce((sum, it) => sum + it), 'instance'), about, (it, reason) => {
      onConfirm?.();
      giveToMatching(it, filters, reason);
    });
  }));
}

/**
 * The server judges each status, because a row's may be out of date. It stops at the first failure of any other kind.
 * @param {Command} it @param {Instance[]} all @param {string} [reason]
 */
export async function giveToEach(it, all, reason) {
  const line = all.values();
  let [done, skipped, stopping, isStopped] = [0, 0, 0, false];
  /** @type {Child} */
  let failure = null;
  const sum = () => [counts(it, done, skipped), stopping > 0 && ` ${number(stopping)} will stop when the actions in flight have ended.`];
  const progress = setInterval(() => tellWithStop(sum(), () => (isStopped = true)), 500);
  const work = async () => {
    for (const { id } of line) {
      if (isStopped || failure) break;
      try {
        if (isStillStopping(it, await it.send(id, reason))) stopping++;
        done++;
      } catch (error) {
        if (!hasStatus(error, 404, 409)) throw error;
        skipped++;
      }
    }
  };
  await Promise.all(Array.from({ length: AT_ONCE }, () => work().catch((error) => (failure = problem(error)))));
  clearInterval(progress);
  tell(failure ? [sum(), ' Then it stopped. ', failure] : [isStopped && 'Stopped. ', sum()], Boolean(failure));
  await refreshAfterChange();
}
