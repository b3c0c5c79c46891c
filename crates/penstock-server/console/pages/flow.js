// @ts-check
// One version of a flow: its graph, its file and its latest instances.

import { escaped, get } from '../api.js';
import { h } from '../dom.js';
import { isAtRows, seldom } from '../live.js';
import { card, heading, instanceLink, level, select, statusBadge, table, time } from '../parts/basics.js';
import { command } from '../parts/buttons.js';
import { ask } from '../parts/dialog.js';
import { graph } from '../parts/graph.js';
import { startForm } from '../parts/start.js';
import { go, href, refined } from '../place.js';
import { took } from './instances.js';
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

/** @param {string} name @param {Query} query @returns {Page} */
export function flowPage(name, query) {
  /** @type {() => Promise<[Flow, Definition]>} */
  const getFlow = seldom(async () => {
    const flow = await get(`flows/${escaped(name)}`, query.version ? { version: query.version } : {});
    return [flow, await get(`definitions/${flow.digest}`)];
  });
  return {
    title: name,
    isHeld: isAtRows,
    async load() {
      const [{ flow, version, versions, deployed_at, needs, source }, definition] = await getFlow();
      /** @type {Instances} */
      const { instances } = await get('instances', { flow, version, limit: '5' });
      return () => [
        heading(flow, ['Deployed ', time(deployed_at), needs.length > 0 && ` · needs ${needs.join(', ')}`],
          select('Version', version, versions.toReversed().map((it) => [it]), (it) => go(refined({ version: it }))),
          command('run', 'Start…', () => ask(startForm(definition)), { class: 'primary' })),
        h('div.columns.split', {},
          h('div.stack', {},
            card('Latest instances', h('a', { href: href('instances', { flow, version }) }, 'See all'),
              instances.length
                ? table(['Instance', 'Status', 'Priority', 'Created', 'Took#'], instances.map(row))
                : h('p.padded.faint', {}, 'This version has no instances.')),
            card('File', null, h('pre.code.file', { tabindex: 0 }, source))),
          card('Graph', null, graph(definition.tasks))),
      ];
    },
  };
}
