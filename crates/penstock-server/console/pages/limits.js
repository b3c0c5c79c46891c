// @ts-check
// The limits on concurrency and rate, and who waits for them.

import { get, send } from '../api.js';
import { h } from '../dom.js';
import { number } from '../format.js';
import { refresh } from '../live.js';
import { empty, heading, instanceLink, LEVELS, meter, nothing, table, time } from '../parts/basics.js';
import { command } from '../parts/buttons.js';
import { ask, field } from '../parts/dialog.js';
import { pauseButton, state } from './schedules.js';
/** @import { Page } from '../live.js' */
/** @import { Limit } from '../wire.js' */

/** @param {Limit} limit */
const askToChange = ({ name, concurrency, rate }) =>
  ask({
    title: `Change ${name}`,
    body: [
      field('Concurrency', h('input', { name: 'concurrency', type: 'number', min: 1, value: concurrency }), 'Empty for no bound.'),
      field('Rate', h('input', { name: 'rate', value: rate }), 'As in 50/s, 600/m or 5/10s. Empty for no bound.'),
    ],
    verb: 'Save',
    async use(fields) {
      const change = { concurrency: fields.concurrency ? Number(fields.concurrency) : null, rate: fields.rate.trim() || null };
      await send('PATCH', `limits/${encodeURIComponent(name)}`, JSON.stringify(change));
      await refresh();
    },
  });

/** Its name, state, use and waiters. @param {Limit} limit */
export const limitCells = ({ name, paused, held, concurrency, waiting }) => [
  h('td', {}, name),
  h('td', {}, state(paused)),
  h('td', {}, h('span.usage', {}, concurrency ? [meter(held, concurrency), `${number(held)} of ${number(concurrency)}`] : number(held))),
  h('td.number', { title: LEVELS.map((it) => `${waiting[it]} ${it}`).join(', ') }, number(waiting.high + waiting.medium + waiting.low)),
];

/** @param {Limit} it */
const row = (it) =>
  h('tr', { key: it.name },
    limitCells(it),
    h('td', {}, it.rate ?? nothing()),
    h('td', {}, time(it.oldest_waiting_at)),
    h('td', {}, it.waiters.length ? instanceLink(it.waiters[0]) : nothing()),
    h('td', {}, h('div.actions', {}, command('admin', 'Change…', () => askToChange(it)), pauseButton('limits', it.name, it.paused))));

/** @returns {Page} */
export const limitsPage = () => ({
  title: 'Limits',
  async load() {
    /** @type {{ limits: Limit[] }} */
    const { limits } = await get('limits');
    return () => [
      heading('Limits', 'Each holds across all hosts. An instance that waits for one holds no worker.'),
      h('section.card', {}, limits.length
        ? table(['Limit', 'State', 'In use', 'Waiting#', 'Rate', 'Oldest waiter', 'Next in line', ''], limits.map(row))
        : empty('There are no limits.', 'Make one with ', h('code', {}, 'penstock limits set NAME --concurrency 10'))),
    ];
  },
});
