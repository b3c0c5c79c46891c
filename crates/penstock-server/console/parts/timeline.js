// @ts-check
// Where an instance's time went: a lane for its state, and a row for each task and each failed attempt.

import { now } from '../clock.js';
import { h } from '../dom.js';
import { capital, clock, duration, exact, taskName } from '../format.js';
import { badge, facts } from './basics.js';
import { fault } from './explanation.js';
import { fold } from './folds.js';
import { prose } from './prose.js';
import { tree } from './tree.js';
/** @import { Entry, Instance, Span } from '../wire.js' */

const KINDS = ['queued', 'running', 'waiting', 'preempted', 'suspended'];

/** How many tasks enclose one. Each adds its index to the pointer. @param {string} pointer */
const depth = (pointer) => (pointer.match(/\/\d+\//g)?.length ?? 1) - 1;

/** The names of the tasks that enclose one, as in `pay/retry`. @param {string} pointer */
const enclosing = (pointer) => [...pointer.matchAll(/\/\d+\/([^/]+)(?=\/)/g)].map((it) => taskName(it[1])).join('/');

/** The rows of a fork's branches alternate, so none of them is indented under another. @param {string} pointer */
const indentation = (pointer) => Math.min(depth(pointer.replace(/(\/fork\/branches\/\d+\/).*/, '$1')), 5);

/** The tasks that have yet to end. @param {Instance} instance @returns {Entry[]} */
const unended = ({ status, waiting_for, started_at, created_at, finished_at }) =>
  waiting_for.filter((wait) => wait.task && !finished_at).map(({ task, kind, since }) => ({
    task, kind, status: status === 'running' && kind !== 'action' ? 'waiting' : status, output: null, error: null, retry_at: null, finished_at: '',
    started_at: since ?? started_at ?? created_at,
  }));

/** @param {Entry} entry @param {string} id */
const particulars = (entry, id) =>
  h('div.particulars', {},
    facts([
      ['Status', badge(entry.status)],
      ['Began', exact(entry.started_at)],
      ['Next attempt', entry.retry_at && exact(entry.retry_at)],
      ['Task', entry.task && h('code', {}, entry.task)],
      ['Command', entry.detail && prose(entry.detail)],
      ['By', entry.actor],
      ['Reason', entry.reason],
    ], 'pairs'),
    entry.error && fault(entry.error),
    entry.sent !== undefined && [h('p.faint', {}, 'It sent:'), tree('arguments', entry.sent, `${id} sent`), entry.output != null && h('p.faint', {}, 'Its output:')],
    entry.output_omitted
      ? h('p.faint', {}, 'The history does not keep this output: it is large, or that of a subtask.')
      : entry.output !== null && tree('output', entry.output, `${id} output`));

/** @param {Instance} instance @param {Span[]} spans @param {Entry[]} history @param {number} skipped How many earlier entries are left out. */
export function timeline(instance, spans, history, skipped) {
  const first = Date.parse(instance.created_at);
  // The server's time is known only to within a few seconds.
  const known = [history.at(-1)?.finished_at, spans.at(-1)?.from].map((at) => (at ? Date.parse(at) : 0));
  const last = Math.max(instance.finished_at ? Date.parse(instance.finished_at) : now(), ...known);
  const ms = (/** @type {string | null} */ at) => (at ? Date.parse(at) : last);
  const share = (/** @type {number} */ length) => `${(100 * length) / (last - first || 1)}%`;
  /** @param {string} kind @param {string} from @param {string | null} to */
  const bar = (kind, from, to) =>
    h('span.bar', {
      class: kind,
      title: `${capital(kind)} for ${duration(ms(to) - ms(from))}, from ${clock(from)}`,
      style: { left: share(ms(from) - first), width: share(Math.min(ms(to), last) - ms(from)) },
    });

  const totals = KINDS.map((kind) => {
    const own = spans.filter((span) => span.kind === kind);
    const total = own.reduce((sum, span) => sum + ms(span.to) - ms(span.from), 0);
    return own.length > 0 && h('span', { class: kind }, h('span.dot'), `${capital(kind)} `, h('b', {}, duration(total)));
  });
  const entries = [...history.slice(skipped), ...unended(instance)].map((entry, at) => ({ entry, key: `${skipped + at} ${entry.task}` }));
  entries.sort(({ entry: a }, { entry: b }) => a.started_at.localeCompare(b.started_at) || depth(a.task) - depth(b.task));
  const summary = (/** @type {Entry} */ entry) =>
    h('summary.lane', {},
      h('span.what', { style: { paddingLeft: `${12 * indentation(entry.task)}px` } },
        h('span.dot', { class: entry.status }),
        entry.actor
          ? h('span.clip', {}, capital(entry.kind), ' ', h('span.faint', {}, `by ${entry.actor}`))
          : h('span.clip', {}, taskName(entry.task), ' ',
            h('span.faint', {}, entry.status === 'completed' ? entry.kind : entry.status, enclosing(entry.task) && ` in ${enclosing(entry.task)}`))),
      h('span.track', {},
        bar(entry.status, entry.started_at, entry.finished_at),
        entry.retry_at && bar('pause', entry.finished_at, entry.retry_at)),
      h('span.number.faint', {}, duration(ms(entry.finished_at) - ms(entry.started_at))));
  const rows = entries.map(({ entry, key }) => fold(key, summary(entry), () => particulars(entry, key)));

  return h('div.timeline', {},
    h('div.legend', {}, totals),
    h('div.lane', {}, h('span'), h('span.axis', {}, h('span', {}, clock(first)), h('span', {}, clock(last)))),
    h('div.lane.whole', {},
      h('b', {}, 'Instance'),
      h('span.track', {}, spans.map((span) => bar(span.kind, span.from, span.to))),
      h('b.number', {}, duration(last - first))),
    h('div', { 'data-rows': true }, rows));
}
