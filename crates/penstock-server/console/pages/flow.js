// @ts-check
// One version of a flow: its graph, its file, its latest instances, and its release.

import { escaped, get, send } from '../api.js';
import { h } from '../dom.js';
import { isAtRows, seldom } from '../live.js';
import { badge, card, heading, instanceLink, level, select, statusBadge, table, time } from '../parts/basics.js';
import { command } from '../parts/buttons.js';
import { changes } from '../parts/changes.js';
import { ask, tellDone } from '../parts/dialog.js';
import { reasonField } from '../parts/fields.js';
import { countMarks, graph } from '../parts/graph.js';
import { migrateAllForm } from '../parts/migration.js';
import { startForm } from '../parts/start.js';
import { go, href, refined } from '../place.js';
import { auditLink } from './audit.js';
import { took } from './instances.js';
/** @import { Child } from '../dom.js' */
/** @import { Page } from '../live.js' */
/** @import { Query } from '../place.js' */
/** @import { Definition, Flow, Instance, Instances } from '../wire.js' */

/** @param {Instance} it */
const row = (it) =>
  h('tr', { key: it.id },
    h('td.text', {}, instanceLink(it.id, it.key)),
    h('td', {}, statusBadge(it)),
    h('td', {}, level(it.priority)),
    h('td', {}, time(it.created_at)),
    h('td.number', {}, it.finished_at && took(it)));

/** @param {Flow} it */
function releaseCommands(it) {
  const { flow, version, versions, promoted, disabled } = it;
  /** @param {string} verb @param {string} whom @param {string} effect @param {string} [body] */
  const confirmed = (verb, whom, effect, body) =>
    command('deploy', `${verb}…`, () => ask({
      title: `${verb} ${whom}?`,
      body: [h('p', {}, effect), reasonField()],
      verb,
      async use({ reason }) {
        await send('POST', `flows/${escaped(flow)}/${verb.toLowerCase()}`, body, reason);
        await tellDone(`${whom} is ${verb.toLowerCase()}d.`);
      },
    }));
  return [
    !promoted && confirmed('Promote', `${flow} ${version}`, 'Starts by name, and the schedule, then run this version. Instances under way keep theirs.', JSON.stringify({ version })),
    versions.length > 1 && command('deploy', 'Migrate…', () => ask(migrateAllForm(it))),
    disabled
      ? confirmed('Enable', flow, 'The flow takes starts again.')
      : confirmed('Disable', flow, 'No version of the flow takes starts, and its schedule pauses. Instances under way go on.'),
  ];
}

/** @param {Flow} it */
const about = ({ flow, deployed_at, needs, confined_to }) => [
  'Deployed ', time(deployed_at),
  needs.length > 0 && ` · needs ${needs.join(', ')}`,
  confined_to && ` · confined to ${confined_to.join(', ')}`,
  auditLink({ flow }),
];

/** @param {Flow} it @param {string} compared The other version, if one is chosen. */
function comparer({ version, versions }, compared) {
  const others = versions.filter((it) => it !== version).toReversed().map((it) => [it, `Changes from ${it}`]);
  return others.length > 0 && select('Compare', compared, [['', 'The whole file'], ...others], (it) => go(refined({ compare: it })));
}

/** @param {string} name @param {Query} query @returns {Page} */
export function flowPage(name, query) {
  /** @type {() => Promise<[Flow, Definition]>} */
  const getFlow = seldom(async () => {
    const flow = await get(`flows/${escaped(name)}`, query.version ? { version: query.version } : {});
    return [flow, await get(`definitions/${flow.digest}`)];
  });
  const getChanges = seldom(async () => {
    const [flow] = await getFlow();
    return query.compare ? changes(await get(`flows/${escaped(name)}`, { version: query.compare }), flow) : null;
  });
  const getCounts = seldom(async () => {
    const [{ flow, version }] = await getFlow();
    return (await get('instances/count', { flow, version, group_by: 'task' })).groups;
  }, 10_000);
  return {
    title: name,
    isHeld: isAtRows,
    async load() {
      const [shown, definition] = await getFlow();
      const { flow, version, versions, source, promoted, disabled } = shown;
      /** @type {[Instances, Record<string, number>, Child]} */
      const [{ instances }, counts, changed] = await Promise.all([get('instances', { flow, version, limit: '5' }), getCounts(), getChanges()]);
      const listAt = (/** @type {string} */ task) => go(href('instances', { flow, version, task }));
      return () => [
        heading([flow, promoted && badge('completed', 'Promoted'), disabled && badge('suspended', 'Disabled')], about(shown),
          select('Version', version, versions.toReversed().map((it) => [it]), (it) => go(refined({ version: it, compare: null }))),
          releaseCommands(shown),
          command('run', 'Start…', () => ask(startForm(definition)), { class: 'primary' })),
        h('div.columns.split', {},
          h('div.stack', {},
            card('Latest instances', h('a', { href: href('instances', { flow, version }) }, 'See all'),
              instances.length
                ? table(['Instance', 'Status', 'Priority', 'Created', 'Took#'], instances.map(row))
                : h('p.padded.faint', {}, 'This version has no instances.')),
            card('File', comparer(shown, query.compare ?? ''), changed ?? h('pre.code.file', { tabindex: 0 }, source))),
          card('Graph', h('span.faint', {}, 'With the number of instances at each task'), graph(definition.tasks, new Map(countMarks(definition.tasks, counts)), listAt))),
      ];
    },
  };
}
