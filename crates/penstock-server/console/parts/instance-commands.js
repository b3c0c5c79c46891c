// @ts-check
// The buttons on an instance's page. Each is there only while the instance's status allows it.

import { escaped, get } from '../api.js';
import { h } from '../dom.js';
import { command } from './buttons.js';
import { CANCEL, formFor, isOpen, outcome, PRIORITY, RESUME, RETRY, RETRY_NOW, SUSPEND } from './commands.js';
import { ask, askWhenReady, report } from './dialog.js';
import { askToRerun, editForm, retryForm, skipForm } from './mending.js';
import { migrateForm } from './migration.js';
/** @import { Instance, State, Task } from '../wire.js' */
/** @import { Command } from './commands.js' */

/** @param {Instance} instance */
export function commands(instance) {
  const { id, key, flow } = instance;
  /** @param {Command} it @param {string} [reason] */
  const give = (it, reason) => report(it.send(id, reason).then((reply) => outcome(it, reply)));
  /** @param {string} verb @param {Command} it @param {string} [style] */
  const button = (verb, it, style, place = 'first') => it.fits(instance) && command('run', verb, () => give(it), { key: place, class: style });
  const about = h('p', {}, key && `${key} · `, `${flow} · `, h('code', {}, id));
  return [
    button('Retry', RETRY, 'primary') || button('Resume', RESUME, 'primary') || button('Suspend', SUSPEND),
    button('Retry now', RETRY_NOW, 'primary', 'second'),
    isOpen(instance) && command('run', 'Priority…', () => ask(formFor(PRIORITY, 'this instance', about, give))),
    isOpen(instance) && command('run', 'Cancel…', () => ask(formFor(CANCEL, 'this instance', about, give))),
  ];
}

/** Those that change its data or its version. @param {Instance} instance @param {State} state @param {Task[]} tasks */
export function mendingCommands(instance, state, tasks) {
  const { status, flow, error, finished_at } = instance;
  const isHalted = status === 'faulted' || status === 'suspended';
  const migrate = () => askWhenReady(get(`flows/${escaped(flow)}`).then((it) => migrateForm(instance, it)));
  return [
    status === 'faulted' && command('deploy', 'Retry with input…', () => ask(retryForm(instance, state))),
    (isHalted || status === 'waiting') && state.tasks.length > 0 && command('deploy', 'Skip…', () => ask(skipForm(instance, state))),
    isHalted && command('deploy', 'Edit context…', () => ask(editForm(instance, state))),
    isOpen(instance) && command('deploy', 'Migrate…', migrate),
    finished_at && command('deploy', 'Rerun…', () => askToRerun(instance, tasks, error?.instance)),
  ];
}
