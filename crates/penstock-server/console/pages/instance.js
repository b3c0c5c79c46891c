// @ts-check
// Why is this order stuck? One instance: its explanation, its graph, its timeline and its data.

import { get, getIfAny, hasStatus, may } from '../api.js';
import { h } from '../dom.js';
import { capital, exact, number, shortId } from '../format.js';
import { live } from '../live.js';
import { badge, card, facts, flowLink, heading, instanceLink, labels, level, statusBadge, time } from '../parts/basics.js';
import { explained } from '../parts/explanation.js';
import { graph, marks } from '../parts/graph.js';
import { commands, mendingCommands } from '../parts/instance-commands.js';
import { askToRerun } from '../parts/mending.js';
import { stateCards } from '../parts/state.js';
import { timeline } from '../parts/timeline.js';
import { tree } from '../parts/tree.js';
import { href } from '../place.js';
import { asStarted } from '../starts.js';
import { auditLink } from './audit.js';
/** @import { Child } from '../dom.js' */
/** @import { Page } from '../live.js' */
/** @import { Query } from '../place.js' */
/** @import { Definition, Entry, Explanation, History, Instance, Instances, State, Timeline } from '../wire.js' */

/** A long history is read over several refreshes. */
const PAGES_AT_ONCE = 10;
const ROWS_AT_ONCE = 100;
const RELATIVES_SHOWN = 10;

/** The newest children or reruns of an instance. @param {Query} filter @returns {Promise<Child>} */
async function getRelatives(filter) {
  /** @type {Instances} */
  const { instances, next_cursor } = await get('instances', { ...filter, limit: String(RELATIVES_SHOWN) });
  const link = (/** @type {Instance} */ it) => [h('span.dot', { class: it.status, title: capital(it.status) }), ' ', instanceLink(it.id), ' '];
  return instances.length > 0 && [instances.map(link), h('a', { href: href('instances', filter) }, next_cursor ? 'List all' : 'List')];
}

/** @param {Instance} it @param {Child} children @param {Child} reruns */
const details = (it, children, reruns) =>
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
    ['Children', children],
    ['Rerun of', it.rerun_of && instanceLink(it.rerun_of)],
    ['Reruns', reruns],
    ['Moving to', it.migrating_to],
    ['Fairness key', it.fairness_key],
    ['Labels', Object.keys(it.labels).length > 0 && labels(it.labels)],
  ]));

/** @param {Instance} it */
const about = (it) => [flowLink(it.flow, it.version), ` ${it.version} · `, h('code.whole', {}, it.id), auditLink({ target: it.id })];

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

  /** @returns {ReturnType<Page['load']>} */
  async function loadStored(triesLeft = 2) {
    /** @type {Instance} */
    const instance = (lastSeen = await get(path));
    /** @type {[Definition, Explanation, Timeline, State]} */
    const [definition, explanation, { spans, truncated }, state] = await Promise.all([
      known?.digest === instance.digest ? known.definition : get(`definitions/${instance.digest}`),
      get(`${path}/explanation`),
      get(`${path}/timeline`),
      get(`${path}/state`),
    ]);
    const [{ history, isWhole }, input, children, reruns] =
      await Promise.all([getHistory(), getInput(instance), getRelatives({ parent: instance.id }), getRelatives({ rerun_of: instance.id })]);
    const { key, flow, status } = instance;
    // The parts were read one after another, and must not contradict each other.
    if (triesLeft > 0 && !instance.finished_at && (await get(path)).status !== status) return loadStored(triesLeft - 1);
    known = { digest: instance.digest, definition };
    const rerunFrom = instance.finished_at && may('deploy') ? (/** @type {string} */ task) => askToRerun(instance, definition.tasks, task) : undefined;
    return () => {
      const skipped = Math.max(0, history.length - rows);
      const more = isWhole
        ? skipped > 0 && h('button.link', { onclick: showMore }, `Show earlier tasks (${number(skipped)})`)
        : h('span.faint', {}, 'Reading more of the history…');
      return [
        heading([key ?? flow, ' ', statusBadge(instance)], about(instance), commands(instance)),
        status !== 'completed' && explained(instance, explanation),
        h('div.actions.mending', { role: 'toolbar', 'aria-label': 'Mend' }, mendingCommands(instance, state, definition.tasks)),
        details(instance, children, reruns),
        h('div.columns.split', {},
          h('div.stack', {},
            card('Timeline', [more, truncated && h('span.faint', {}, 'Too long to show every state')], timeline(instance, spans, history, skipped)),
            stateCards(state),
            card('Input', null, tree('input', input)),
            status === 'completed' && card('Output', null, tree('output', instance.output))),
          card('Graph', rerunFrom && h('span.faint', {}, 'Click a task to rerun from it'), graph(definition.tasks, marks(instance, history), rerunFrom))),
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
