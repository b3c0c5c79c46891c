// @ts-check
// The commands that suit one instance or many: which instances each fits, and how it is sent.

import { send } from '../api.js';
import { h } from '../dom.js';
import { capital } from '../format.js';
import { option } from './dialog.js';
import { priorityField, reasonField } from './fields.js';
/** @import { Child } from '../dom.js' */
/** @import { Instance } from '../wire.js' */

/**
 * @typedef {object} Command
 * @property {string} done What an instance then is, as in `suspended`.
 * @property {(instance: Instance) => boolean} fits
 * @property {Record<string, unknown>} operation Its fields in an operation.
 * @property {(id: string, reason?: string) => Promise<Instance>} send
 */

/**
 * @typedef {object} Prompt What is asked before a command is given.
 * @property {(whom: string) => string} title
 * @property {(whom: string) => string} verb
 * @property {Child} [body]
 * @property {boolean} [isGrave]
 * @property {(fields: Record<string, string>) => Command} command
 */

/** Whether it can still run. A faulted one can, by a retry. @param {Instance} instance */
export const isOpen = ({ status }) => status !== 'completed' && status !== 'cancelled';

/** @param {string} done @param {Command['fits']} fits @param {string} command @param {Record<string, boolean>} flags @returns {Command} */
function define(done, fits, command, flags = {}) {
  const query = Object.entries(flags).map(([name, value]) => `?${name}=${value}`).join('');
  return { done, fits, operation: { command, ...flags }, send: (id, reason) => send('POST', `instances/${id}/${command}${query}`, undefined, reason) };
}

/** @param {Instance} it */
const isMoving = (it) => ['pending', 'running', 'waiting'].includes(it.status) && !it.suspending;

export const RETRY = define('retried', (it) => it.status === 'faulted', 'retry');
export const RETRY_NOW = define('retried', (it) => isMoving(it) && it.waiting_for.some((wait) => wait.kind === 'retry'), 'retry', { now: true });
export const SUSPEND = define('suspended', isMoving, 'suspend');
export const RESUME = define('resumed', (it) => it.status === 'suspended' || it.suspending, 'resume');

/** @param {string} verb @param {Command} command @returns {Prompt} */
export const confirmation = (verb, command) => ({ title: (whom) => `${verb} ${whom}?`, verb: (whom) => `${verb} ${whom}`, command: () => command });

/** @type {Prompt} */
export const CANCEL = {
  title: (whom) => `Cancel ${whom}?`,
  verb: (whom) => `Cancel ${whom}`,
  body: [
    h('p', {}, 'Actions in flight end first, and then any undos and cancel handlers run. A cancel cannot be taken back.'),
    option('force', 'Force: drop the actions in flight, and run no undo or handler'),
  ],
  isGrave: true,
  command: ({ force }) => define('cancelled', isOpen, 'cancel', { force: Boolean(force) }),
};

/** @type {Prompt} */
export const PRIORITY = {
  title: (whom) => `Change the priority of ${whom}`,
  verb: () => 'Change priority',
  body: priorityField(),
  command: ({ priority }) => ({
    done: `moved to ${priority}`,
    fits: isOpen,
    operation: { command: 'priority', priority },
    send: (id, reason) => send('PATCH', `instances/${id}`, JSON.stringify({ priority }), reason),
  }),
};

/** @param {Prompt} prompt @param {string} whom @param {Child} about @param {(command: Command, reason: string) => unknown} give @returns {import('./dialog.js').Form} */
export const formFor = ({ title, verb, body, isGrave, command }, whom, about, give) =>
  ({ title: title(whom), verb: verb(whom), body: [about, body, reasonField()], isGrave, use: (fields) => void give(command(fields), fields.reason) });

/** Whether a cancel or a suspend is stored, and has yet to take effect. @param {Command} command @param {Instance} reply */
export const isStillStopping = ({ done }, { cancelling, suspending, finished_at }) =>
  !finished_at && ((done === 'cancelled' && cancelling) || (done === 'suspended' && suspending));

/** What has come of a command, by the instance that it gave. @param {Command} command @param {Instance} reply */
export function outcome(command, reply) {
  if (!isStillStopping(command, reply)) return `${capital(command.done)}.`;
  return command.done === 'cancelled'
    ? 'Cancelling. It ends when its actions in flight and its clean-up have ended.'
    : 'Suspending. It stops when its actions in flight have ended.';
}
