// @ts-check
// The limits on concurrency and rate, and who waits for them.

import { get, isNarrowed, send } from '../api.js';
import { h } from '../dom.js';
import { number } from '../format.js';
import { empty, heading, instanceLink, LEVELS, meter, nothing, table, time } from '../parts/basics.js';
import { command } from '../parts/buttons.js';
import { ask, field, tellDone } from '../parts/dialog.js';
import { reasonField } from '../parts/fields.js';
import { pauseButton, state } from './schedules.js';
/** @import { Page } from '../live.js' */
/** @import { Limit } from '../wire.js' */

/** @param {string} text @returns {number | null} */
function concurrencyOf(text) {
  if (!/^([1-9]\d{0,8})?$/.test(text)) throw new Error('the concurrency must be a whole number from 1 to 999999999, or empty for no bound');
  return text ? Number(text) : null;
}

/** @param {Limit} limit */
const askToChange = ({ name, concurrency, rate }) =>
  ask({
    title: `Change ${name}`,
    body: [
      // A field of the type `number` gives letters as empty text, which would lift the limit.
      field('Concurrency', h('input', { name: 'concurrency', inputmode: 'numeric', autocomplete: 'off', value: concurrency }), 'Empty for no bound.'),
      field('Rate', h('input', { name: 'rate', autocomplete: 'off', value: rate }), 'As in 50/s, 600/m or 5/10s. Empty for no bound.'),
      reasonField(),
    ],
    verb: 'Save',
    async use(fields) {
      const given = { concurrency: concurrencyOf(fields.concurrency.trim()), rate: fields.rate.trim() || null };
      // Only what was edited is sent, because someone else may have changed the other field meanwhile.
      const change = { ...(given.concurrency !== concurrency && { concurrency: given.concurrency }), ...(given.rate !== rate && { rate: given.rate }) };
      if (Object.keys(change).length === 0) return;
      await send('PATCH', `limits/${encodeURIComponent(name)}`, JSON.stringify(change), fields.reason);
      await tellDone(`${name} is changed.`);
    },
  });

/** The permits in use are those of all keys together, while the concurrency is for each. @param {Limit} limit */
function usage({ held, concurrency, keys }) {
  if (!concurrency) return number(held);
  return keys.length > 0 ? `${number(held)}, up to ${number(concurrency)} a key` : [meter(held, concurrency), `${number(held)} of ${number(concurrency)}`];
}

/** Its name, state, use and waiters. @param {Limit} limit */
export function limitCells(limit) {
  const { name, paused, waiting } = limit;
  return [
    h('td.text', {}, name),
    h('td', {}, state(paused)),
    h('td', {}, h('span.usage', {}, usage(limit))),
    h('td.number', { title: LEVELS.map((it) => `${waiting[it]} ${it}`).join(', ') }, number(waiting.high + waiting.medium + waiting.low)),
  ];
}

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
        : isNarrowed()
          ? empty('No limit is granted here.', 'A namespace sees those in its setting ', h('code', {}, 'namespaces.NAME.limits'), '.')
          : empty('There are no limits.', 'Make one with ', h('code', {}, 'penstock limits set NAME --concurrency 10'))),
    ];
  },
});
