// @ts-check
// Why an instance is not moving, as the server explains it.

import { h } from '../dom.js';
import { capital, exact, faultText, taskName } from '../format.js';
import { href } from '../place.js';
import { facts, instanceLink, time } from './basics.js';
import { command } from './buttons.js';
import { ask } from './dialog.js';
import { eventForm } from './event-form.js';
import { prose } from './prose.js';
/** @import { ExpectedEvent, Explanation, Fault, Instance, Reason } from '../wire.js' */

/** @param {Fault} it */
export const fault = (it) => h('div.fault', {}, h('p', {}, prose(faultText(it))), h('code.faint', {}, `${it.status} · ${it.type}`));

/** @param {Instance} instance @param {ExpectedEvent} event */
function expected(instance, event) {
  const { type, attributes, correlations } = event;
  return h('div', {},
    type ? h('a', { href: href('events', { type }) }, h('code', {}, type)) : 'Any type',
    [...Object.entries(attributes ?? {}), ...Object.entries(correlations)].map(([name, value]) => [' ', h('code.chip', {}, `${name} = ${JSON.stringify(value)}`)]),
    ' ', command('run', 'Send…', () => ask(eventForm(instance, event))));
}

/** @param {Instance} instance @param {Reason} it @param {string} summary */
const reason = (instance, it, summary) =>
  h('div.reason', {},
    !summary.includes(it.text) && h('p', {}, prose(capital(it.text))),
    facts([
      ['Task', it.task && h('code', { title: it.task }, taskName(it.task))],
      ['Attempt', it.attempt],
      ['Due', it.due_at && [time(it.due_at), h('span.faint', {}, ` · ${exact(it.due_at)}`)]],
      ['Expects', it.events?.length ? it.events.map((event) => expected(instance, event)) : null],
      ['Child', it.child && instanceLink(it.child)],
      ['Behind', it.behind && instanceLink(it.behind)],
      ['Pool', it.pool && h('a', { href: href('runners') }, it.pool)],
      ['Limit', it.limit && h('a', { href: href('limits') }, it.limit)],
      [`${capital(it.kind)} key`, it.key && h('code', {}, it.key)],
      ['In line with', it.level && h('a', { href: href('instances', { status: 'pending', priority: it.level }) }, `other ${it.level} instances`)],
      ['Last error', it.last_error && fault(it.last_error)],
    ], 'pairs'));

/** @param {Instance} instance @param {Explanation} explanation */
export function explained(instance, { summary, reasons }) {
  const { status, error } = instance;
  return h('section.why', { class: reasons.some((it) => it.runnable === false) ? 'faulted' : status, 'aria-label': 'Explanation' },
    h('h2', {}, prose(capital(summary))),
    reasons.map((it) => reason(instance, it, summary)),
    error && !reasons.some((it) => it.last_error) && fault(error));
}
