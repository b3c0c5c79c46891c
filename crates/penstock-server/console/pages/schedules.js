// @ts-check
// The flows that start by themselves.

import { escaped, get, send } from '../api.js';
import { h } from '../dom.js';
import { capital, number } from '../format.js';
import { badge, empty, flowLink, heading, instanceLink, nothing, table, time } from '../parts/basics.js';
import { command } from '../parts/buttons.js';
import { report } from '../parts/dialog.js';
/** @import { Page } from '../live.js' */
/** @import { Schedule } from '../wire.js' */

/** @param {boolean} paused */
export const state = (paused) => (paused ? badge('suspended', 'Paused') : badge('completed', 'Active'));

/** @param {'schedules' | 'limits'} kind @param {string} name @param {boolean} paused */
export function pauseButton(kind, name, paused) {
  const verb = paused ? 'resume' : 'pause';
  const change = () => report(send('POST', `${kind}/${escaped(name)}/${verb}`).then(() => `${name} is ${verb}d.`));
  return command('admin', capital(verb), change, { key: 'pause' });
}

/** @param {Schedule} it */
const row = (it) =>
  h('tr', { key: it.flow },
    h('td', {}, flowLink(it.flow, it.version), h('span.faint', {}, ` ${it.version}`)),
    h('td', {}, state(it.paused)),
    h('td', {}, it.trigger),
    h('td', {}, time(it.next_at)),
    h('td', {}, it.last_instance ? instanceLink(it.last_instance, time(it.last_at)) : nothing()),
    h('td.number', { title: 'Runs that were left out because the last had not ended' }, number(it.skipped)),
    h('td.number', {}, pauseButton('schedules', it.flow, it.paused)));

/** @returns {Page} */
export const schedulesPage = () => ({
  title: 'Schedules',
  async load() {
    /** @type {{ schedules: Schedule[] }} */
    const { schedules } = await get('schedules');
    return () => [
      heading('Schedules', 'What comes due during a pause is not made up for.'),
      h('section.card', {}, schedules.length
        ? table(['Flow', 'State', 'Trigger', 'Next run', 'Last run', 'Skipped#', ''], schedules.map(row))
        : empty('No flow has a schedule.', 'Give one a ', h('code', {}, 'schedule'), ', and deploy it.')),
    ];
  },
});
