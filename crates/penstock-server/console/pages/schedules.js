// @ts-check
// The flows that start by themselves, and how their runs end.

import { escaped, get, getIfAny, send } from '../api.js';
import { h } from '../dom.js';
import { capital, count, inZone, number } from '../format.js';
import { seldom } from '../live.js';
import { badge, empty, flowLink, heading, instanceLink, nothing, statusBadge, table, time } from '../parts/basics.js';
import { command } from '../parts/buttons.js';
import { ask, field, report, tellDone } from '../parts/dialog.js';
import { priorityField, reasonField, requestBody } from '../parts/fields.js';
import { startAndShow } from '../parts/start.js';
import { href } from '../place.js';
/** @import { Page } from '../live.js' */
/** @import { Form } from '../parts/dialog.js' */
/** @import { Instance, Instances, Schedule } from '../wire.js' */

/** @typedef {{ last: Instance | null, isFailing: boolean }} Health */

/** @param {boolean} paused */
export const state = (paused) => (paused ? badge('suspended', 'Paused') : badge('completed', 'Active'));

/** @param {'schedules' | 'limits'} kind @param {string} name @param {boolean} paused */
export function pauseButton(kind, name, paused) {
  const verb = paused ? 'resume' : 'pause';
  const change = () => report(send('POST', `${kind}/${escaped(name)}/${verb}`).then(() => `${name} is ${verb}d.`));
  return command(kind === 'limits' ? 'admin' : 'deploy', capital(verb), change, { key: 'pause' });
}

/** A schedule is failing if the last of its runs to end has faulted. @param {Schedule} schedule @returns {Promise<Health>} */
async function getHealth({ flow, trigger, last_instance, last_at }) {
  /** @type {[Instance | null, Instances]} */
  const [last, { instances }] = await Promise.all([last_instance && getIfAny(`instances/${last_instance}`), get('instances', { flow, limit: '10' })]);
  // Runs that were asked for count too. An event's run has no time that it stands for.
  const runs = instances.filter((it) => it.scheduled_at || trigger.startsWith('on '));
  // If the last run was deleted on completion, the faults that are left from before it are no news.
  const ended = [...runs, last].find((it) => it?.finished_at && (last || it.created_at > (last_at ?? '')));
  return { last, isFailing: ended?.status === 'faulted' };
}

/** @param {Schedule} schedule @returns {Form} */
const triggerForm = ({ flow }) => ({
  title: `Run ${flow} now?`,
  body: [h('p', {}, 'This makes one run with the schedule’s input, even during a pause.'), priorityField('As the flow says'), reasonField()],
  verb: 'Run now',
  use: ({ priority, reason }) => startAndShow(`schedules/${escaped(flow)}/trigger`, (key) => requestBody({ key, priority }), reason),
});

/** @param {Schedule} schedule @returns {Form} */
const backfillForm = ({ flow }) => ({
  title: `Backfill ${flow}`,
  body: [
    h('p', {}, 'This makes a run for each past time in the range that has none, so it is safe to repeat.'),
    field('From', h('input', { name: 'from', required: true, autocomplete: 'off' }), 'A date in UTC as in 2030-01-31, a time with its zone, or a duration ago as in 3d.'),
    field('To', h('input', { name: 'to', autocomplete: 'off' }), 'Empty for now. A date includes its whole day.'),
    priorityField(undefined, 'low'),
    reasonField(),
  ],
  verb: 'Backfill',
  async use({ from, to, priority, reason }) {
    const { started, runs } = await send('POST', `schedules/${escaped(flow)}/backfill`, requestBody({ from: from.trim(), to: to.trim(), priority }), reason);
    await tellDone([`${count(started, 'run')} started, for ${count(runs.length, 'time')} in the range. `, h('a', { href: href('instances', { flow }) }, 'See them')]);
  },
});

/** @param {Schedule} it @param {Health} health */
function row(it, { last, isFailing }) {
  // The trigger's words end in the zone of a cron schedule.
  const zone = /^cron .*\(([^()]+)\)$/.exec(it.trigger)?.[1] ?? 'UTC';
  const when = (/** @type {string} */ at) => h('div.faint', {}, inZone(at, zone));
  const failing = isFailing && h('a', { href: href('instances', { flow: it.flow, status: 'faulted' }) }, badge('faulted', 'Failing'));
  return h('tr', { key: it.flow },
    h('td.text', {}, flowLink(it.flow, it.version), h('span.faint', {}, ` ${it.version}`)),
    h('td', {}, (it.paused || !failing) && state(it.paused), ' ', failing),
    h('td.text', {}, it.trigger),
    h('td.text', {}, time(it.next_at), it.next_at && when(it.next_at)),
    h('td.text', {}, it.last_at ? [last ? [instanceLink(last.id, time(it.last_at)), ' ', statusBadge(last)] : time(it.last_at), when(it.last_at)] : nothing()),
    h('td.number', { title: 'Runs that were left out because the last had not ended' }, number(it.skipped)),
    h('td', {}, h('div.actions', {},
      !it.trigger.startsWith('on ') && command('run', 'Run now…', () => ask(triggerForm(it))),
      /^(cron|every) /.test(it.trigger) && command('run', 'Backfill…', () => ask(backfillForm(it))),
      pauseButton('schedules', it.flow, it.paused))));
}

/** @returns {Page} */
export function schedulesPage() {
  /** @type {Map<string, () => Promise<Health>>} By flow and last run, so that a new run is looked at without delay. */
  let healths = new Map();
  const keyOf = (/** @type {Schedule} */ it) => `${it.flow} ${it.last_instance}`;
  return {
    title: 'Schedules',
    async load() {
      /** @type {{ schedules: Schedule[] }} */
      const { schedules } = await get('schedules');
      const getters = schedules.map((it) => healths.get(keyOf(it)) ?? seldom(() => getHealth(it), 10_000));
      healths = new Map(schedules.map((it, at) => [keyOf(it), getters[at]]));
      const found = await Promise.all(getters.map((getter) => getter()));
      return () => [
        heading('Schedules', 'What comes due during a pause is not made up for, unless you backfill it.'),
        h('section.card', {}, schedules.length
          ? table(['Flow', 'State', 'Trigger', 'Next run', 'Last run', 'Skipped#', ''], schedules.map((it, at) => row(it, found[at])))
          : empty('No flow has a schedule.', 'Give one a ', h('code', {}, 'schedule'), ', and deploy it.')),
      ];
    },
  };
}
