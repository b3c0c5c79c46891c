// @ts-check
// The switch that narrows every page to one namespace.

import { caller, getUnnarrowed } from '../api.js';
import { h } from '../dom.js';
import { seldom } from '../live.js';
import { chosenNamespace } from '../namespace.js';
import { go, here, href } from '../place.js';
import { select } from './basics.js';
/** @import { Page } from '../live.js' */
/** @import { Version } from '../wire.js' */

/** @type {string[]} Those that have a flow. Only a caller that is not confined is offered them. */
let deployed = [];

async function loadDeployed() {
  if (caller.namespaces) return;
  /** @type {{ flows: Version[] }} */
  const { flows } = await getUnnarrowed('flows');
  deployed = flows.map((it) => it.flow.split('/')[0].toLowerCase());
}

/** Makes a page's refreshes keep the switch's choices up to date too. @param {Page} page @returns {Page} */
export function withNamespaces(page) {
  const load = seldom(loadDeployed);
  return { ...page, load: async () => (await Promise.all([page.load(), load()]))[0] };
}

/** An instance or a flow belongs to one namespace, so the switch leaves its page, and drops the filters that name it. @param {string} namespace */
function switchTo(namespace) {
  const { section, rest, query } = here();
  go(href(section, { ...(rest ? {} : query), flow: null, version: null, task: null, target: null, cursor: null, namespace }));
}

export function namespaceSwitch() {
  const chosen = chosenNamespace();
  const names = [...new Set([...(caller.namespaces ?? deployed), chosen])].filter(Boolean).sort();
  if (!caller.role) return null;
  if (!chosen && names.length < 2) return caller.namespaces && h('p.namespace.clip.faint', { title: names[0] }, `Namespace: ${names[0]}`);
  const all = ['', caller.namespaces ? 'All your namespaces' : 'All namespaces'];
  return h('div.namespace', { class: chosen && 'narrowed' }, select('Namespace', chosen, [all, ...names.map((it) => [it])], switchTo));
}
