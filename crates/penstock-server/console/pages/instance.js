// @ts-check
// Why is this order stuck? One instance: its explanation, its graph, its timeline and its data.

import { get, getIfAny, hasStatus } from '../api.js';
import { h } from '../dom.js';
import { exact, number, shortId } from '../format.js';
import { live } from '../live.js';
import { badge, card, facts, flowLink, heading, instanceLink, labels, level, statusBadge, time } from '../parts/basics.js';
import { command } from '../parts/buttons.js';
import { CANCEL, formFor, isOpen, outcome, PRIORITY, RESUME, RETRY, RETRY_NOW, SUSPEND } from '../parts/commands.js';
import { ask, report } from '../parts/dialog.js';
import { explained } from '../parts/explanation.js';
import { graph, marks } from '../parts/graph.js';
import { timeline } from '../parts/timeline.js';
import { tree } from '../parts/tree.js';
import { asStarted } from '../starts.js';
/** @import { Props } from '../dom.js' */
/** @import { Page } from '../live.js' */
/** @import { Command } from '../parts/commands.js' */
/** @import { Definition, Entry, Explanation, History, Instance, Timeline } from '../wire.js' */

/** A long history is read over several refreshes. */
const PAGES_AT_ONCE = 10;
const ROWS_AT_ONCE = 100;

/** @param {Instance} instance */
function commands(instance) {
  const { id, key, flow } = instance;
  const give = (/** @type {Command} */ it) => report(it.send(id).then((reply) => outcome(it, reply)));
  // The first three share a key, because each takes another's place.
  /** @param {string} verb @param {Command} it @param {Props} props */
  const button = (verb, it, props) => it.fits(instance) && command('run', verb, () => give(it), props);
  const about = h('p', {}, key && `${key} · `, `${flow} · `, h('code', {}, id));
  return [
    button('Retry', RETRY, { key: 'main', class: 'primary' }) || button('Resume', RESUME, { key: 'main', class: 'primary' }) || button('Suspend', SUSPEND, { key: 'main' }),
    button('Retry now', RETRY_NOW, { class: 'primary' }),
    isOpen(instance) && command('run', 'Priority…', () => ask(formFor(PRIORITY, 'this instance', about, give))),
    isOpen(instance) && command('run', 'Cancel…', () => ask(formFor(CANCEL, 'this instance', about, give))),
  ];
}

/** @param {Instance} it */
const details = (it) =>
  h('section.card', {}, facts([
    ['Priority', level(it.priority)],
    ['Created', time(it.created_at)],
    ['Scheduled for', it.scheduled_at && exact(it.scheduled_at)],
    ['Starts at', it.start_at && exact(it.start_at)],
    ['Started', time(it.started_at)],
    ['Ended', it.finished_at && time(it.finished_at)],
    ['Preemptions', number(it.preemptions)],
    ['Host', it.host ?? h('span.faint', {}, 'Not loaded')],
    ['Parent', it.parent && instanceLink(it.parent)],
    ['Rerun of', it.rerun_of && instanceLink(it.rerun_of)],
    ['Moving to', it.migrating_to],
    ['Fairness key', it.fairness_key],
    ['Labels', Object.keys(it.labels).length > 0 && labels(it.labels)],
  ]));

/** @param {Instance} it */
const about = (it) => [flowLink(it.flow, it.version), ` ${it.version} · `, h('code.whole', {}, it.id)];

/** What is left to show of an instance that the store no longer has. @param {Instance} it As it was last seen. */
function deleted(it) {
  const isCompleted = it.status === 'completed';
  return [
    heading([it.key ?? it.flow, ' ', isCompleted ? statusBadge(it) : badge('cancelled', 'Deleted')], about(it)),
    h('section.why', { 'aria-label': 'Explanation' },
      h('h2', {}, `It has ${isCompleted ? 'completed' : 'ended'}, and is no longer stored.`),
      h('p', {}, 'An instance is deleted on completion if its flow says so, or later by retention or by an operator.')),
    isCompleted && card('Output', null, tree('output', it.output)),
  ];
}

/** @param {string} id @returns {Page} */
export function instancePage(id) {
  const path = `instances/${encodeURIComponent(id)}`;
  let lastSeen = asStarted(id);
  /** @type {{ value: unknown } | undefined} It is kept once the instance has begun. Until then a debounce may replace it. */
  let finalInput;
  /** @type {{ digest: string, definition: Definition } | undefined} A migration changes the digest. */
  let known;
  let read = { history: /** @type {Entry[]} */ ([]), cursor: '', isWhole: false };
  let rows = ROWS_AT_ONCE;

  /** Goes on from where the last refresh stopped. */
  async function getHistory() {
    let { history, cursor } = read;
    let isWhole = false;
    for (let pages = 0; pages < PAGES_AT_ONCE && !isWhole; pages++) {
      /** @type {History} */
      const page = await get(`${path}/history`, { cursor });
      [history, cursor, isWhole] = [history.concat(page.history), page.next_cursor ?? cursor, !page.next_cursor];
    }
    return (read = { history, cursor, isWhole });
  }

  const showMore = () => {
    rows *= 2;
    live.redraw();
  };

  /** @param {Instance} instance */
  async function getInput({ started_at }) {
    const input = finalInput ?? { value: await get(`${path}/input`) };
    if (started_at) finalInput = input;
    return input.value;
  }

  async function loadStored() {
    /** @type {Instance} */
    const instance = (lastSeen = await get(path));
    /** @type {[Definition, Explanation, Timeline]} */
    const [definition, explanation, { spans, truncated }] = await Promise.all([
      known?.digest === instance.digest ? known.definition : get(`definitions/${instance.digest}`),
      get(`${path}/explanation`),
      get(`${path}/timeline`),
    ]);
    const [{ history, isWhole }, input] = await Promise.all([getHistory(), getInput(instance)]);
    const { key, flow, status } = instance;
    known = { digest: instance.digest, definition };
    return () => {
      const skipped = Math.max(0, history.length - rows);
      const more = isWhole
        ? skipped > 0 && h('button.link', { onclick: showMore }, `Show earlier tasks (${number(skipped)})`)
        : h('span.faint', {}, 'Reading more of the history…');
      return [
        heading([key ?? flow, ' ', statusBadge(instance)], about(instance), commands(instance)),
        status !== 'completed' && explained(instance, explanation),
        details(instance),
        h('div.columns.split', {},
          h('div.stack', {},
            card('Timeline', [more, truncated && h('span.faint', {}, 'Too long to show every state')], timeline(instance, spans, history, skipped)),
            card('Input', null, tree('input', input)),
            status === 'completed' && card('Output', null, tree('output', instance.output))),
          card('Graph', null, graph(definition.tasks, marks(instance, history)))),
      ];
    };
  }

  /** @param {unknown} error */
  async function loadDeleted(error) {
    if (!hasStatus(error, 404)) throw error;
    // For a minute after its deletion on completion, an instance is still given to those who wait for it.
    const last = (lastSeen = (await getIfAny(path, { wait: '1ms' })) ?? lastSeen);
    if (!last) throw error;
    return () => deleted(last);
  }

  return { title: `Instance ${shortId(id)}`, load: () => loadStored().catch(loadDeleted) };
}
