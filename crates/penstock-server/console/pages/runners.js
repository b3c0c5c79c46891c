// @ts-check
// Is anything listening? The pools with their waiting calls, and the runners that serve them.

import { get, isNarrowed } from '../api.js';
import { h } from '../dom.js';
import { count, number } from '../format.js';
import { seldom } from '../live.js';
import { card, empty, heading, meter, nothing, table, time } from '../parts/basics.js';
/** @import { Page } from '../live.js' */
/** @import { Pool, Runner } from '../wire.js' */

/** @param {{ running: number, slots: number }} it */
const slotsCell = ({ running, slots }) => h('td', {}, h('span.usage', {}, meter(running, slots), `${number(running)} of ${number(slots)}`));

/** A narrowed page does not count the runners that are not confined, so a count of none is no alarm there. @param {Pool} it */
function poolRow(it) {
  const unserved = Object.entries(it.unserved).map(([name, calls]) => h('div.alarm', {}, h('code', {}, name), ` (${count(calls, 'call')})`));
  return h('tr', { key: it.name },
    h('td.text', {}, it.name),
    h('td.number', { class: it.runners === 0 && !isNarrowed() && 'alarm' }, number(it.runners)),
    slotsCell(it),
    h('td.number', {}, number(it.waiting.high + it.waiting.medium + it.waiting.low)),
    h('td', {}, time(it.oldest_waiting_at)),
    h('td.text', {}, unserved.length ? unserved : nothing()));
}

/** @param {Runner} it */
const runnerRow = (it) =>
  h('tr', { key: it.id },
    h('td.text', {}, it.id),
    h('td.text', {}, it.pool),
    h('td.text', {}, it.namespaces?.join(', ') ?? h('span.faint', {}, 'Not confined')),
    slotsCell(it),
    h('td.text', {}, it.functions.map((name) => [h('span.chip', {}, name), ' '])),
    h('td', {}, time(it.seen_at)));

/** @returns {Page} */
export function runnersPage() {
  // The server reads the whole queue for this.
  const getQueue = seldom(() => get('queue'), 10_000);
  return {
    title: 'Runners',
    async load() {
      /** @type {[{ pools: Pool[] }, { runners: Runner[] }]} */
      const [{ pools }, { runners }] = await Promise.all([getQueue(), get('runners')]);
      return () => [
        heading('Runners', 'The processes that run your functions, by pool.'),
        pools.length > 0 && card('Pools', h('span.faint', {}, 'Counted every 10 seconds'),
          table(['Pool', 'Runners#', 'Slots in use', 'Waiting calls#', 'Oldest call', 'Functions with no runner'], pools.map(poolRow))),
        card('Runners', null, runners.length
          ? table(['Runner', 'Pool', 'Namespaces', 'Slots in use', 'Functions', 'Last seen'], runners.map(runnerRow))
          : isNarrowed()
            ? empty('No runner of these namespaces is connected.', 'A runner whose token is not confined is not shown here.')
            : empty('No runner is connected.', 'A runner is a program of yours that uses the Python or TypeScript SDK.')),
      ];
    },
  };
}
