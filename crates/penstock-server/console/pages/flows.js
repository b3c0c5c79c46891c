// @ts-check
// The deployed flows.

import { get } from '../api.js';
import { h } from '../dom.js';
import { empty, flowLink, heading, table, time } from '../parts/basics.js';
import { command } from '../parts/buttons.js';
import { askWhenReady } from '../parts/dialog.js';
import { startForm } from '../parts/start.js';
import { href } from '../place.js';
/** @import { Page } from '../live.js' */
/** @import { Version } from '../wire.js' */

const VERSIONS_SHOWN = 4;

/** @param {Version[]} versions From the highest. */
function row(versions) {
  const promoted = versions.find((it) => it.promoted);
  const { flow, digest, deployed_at, disabled } = promoted ?? versions[0];
  const start = () => askWhenReady(get(`definitions/${digest}`).then(startForm));
  const chips = versions.slice(0, VERSIONS_SHOWN).map(({ version }) => h('a.chip', { href: href(`flows/${flow}`, { version }) }, version));
  return h('tr', { key: flow },
    h('td.text', {}, flowLink(flow), disabled && h('span.faint', {}, ' (disabled)')),
    h('td.text', {}, promoted?.version ?? 'None'),
    h('td.text', {}, chips, versions.length > VERSIONS_SHOWN && h('span.faint', {}, `+${versions.length - VERSIONS_SHOWN}`)),
    h('td', {}, time(deployed_at)),
    h('td', {}, h('a', { href: href('instances', { flow }) }, 'All'), ' · ', h('a', { href: href('instances', { flow, status: 'faulted' }) }, 'Faulted')),
    h('td.number', {}, command('run', 'Start…', start)));
}

/** @returns {Page} */
export const flowsPage = () => ({
  title: 'Flows',
  async load() {
    /** @type {{ flows: Version[] }} */
    const { flows } = await get('flows');
    /** @type {Map<string, Version[]>} */
    const byName = new Map();
    for (const it of flows) byName.set(it.flow, [it, ...(byName.get(it.flow) ?? [])]);
    return () => [
      heading('Flows', 'A start by name runs the promoted version.'),
      h('section.card', {}, flows.length
        ? table(['Flow', 'Promoted', 'Versions', 'Deployed', 'Instances', ''], [...byName.values()].map(row))
        : empty('No flow is deployed yet.', 'Deploy one with ', h('code', {}, 'penstock deploy FILE'))),
    ];
  },
});
