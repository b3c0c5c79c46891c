// @ts-check
// The filters over the list of instances. Each lives in the address, under the API's name for it.

import { h, submitted } from '../dom.js';
import { capital } from '../format.js';
import { go, href, refined } from '../place.js';
import { LEVELS, select, tabs } from './basics.js';
import { tell } from './dialog.js';
/** @import { Child } from '../dom.js' */
/** @import { Query } from '../place.js' */
/** @import { Version } from '../wire.js' */

const STATUSES = ['pending', 'running', 'waiting', 'suspended', 'faulted', 'cancelled', 'completed'];
/** Every other parameter is shown as a chip, so that no filter applies unseen. */
const NO_CHIP = ['status', 'key', 'flow', 'version', 'priority', 'cursor', 'limit'];

/** @param {Record<string, string>} fields */
function search({ key, label }) {
  const [name, ...rest] = label.split('=');
  const value = rest.join('=').trim();
  if (label.trim() && !(name.trim() && value)) return tell('Write a label as name=value, as in customer=c-7.', true);
  tell(null);
  const field = document.querySelector('input[name=label]');
  if (field instanceof HTMLInputElement) field.value = '';
  go(refined({ key: key.trim(), ...(value ? { [`label.${name.trim()}`]: value } : {}) }));
}

/** What the address names is offered even if it is not deployed. @param {string} any @param {(string | undefined)[]} values */
const choices = (any, values) => [['', any], ...[...new Set(values)].flatMap((it) => (it ? [[it]] : []))];

/** @param {Query} query @param {Version[]} deployed */
export function filters(query, deployed) {
  const { flow = '', version = '', priority = '', status = '', key = '' } = query;
  const flows = choices('Any flow', [...deployed.map((it) => it.flow), flow]);
  const versions = choices('Any version', [...deployed.filter((it) => it.flow === flow).map((it) => it.version), version]);
  const levels = [['', 'Any priority'], ...LEVELS.map((it) => [it, capital(it)])];
  const chip = (/** @type {string} */ name) => {
    const text = name === 'task' ? `At ${query.task}` : `${name.replace(/^label\./, '')}=${query[name]}`;
    return h('a.chip', { key: name, href: refined({ [name]: null }), 'aria-label': `Remove ${text}` }, `${text}  ×`);
  };
  /** @type {(name: string) => [string, Child]} */
  const tab = (name) => [name, [h('span.dot', { class: name }), capital(name)]];
  return [
    tabs('status', status, [['', 'All'], ...STATUSES.map(tab)]),
    h('form.filters', { role: 'search', onsubmit: submitted(search) },
      h('input', { type: 'search', name: 'key', value: key, placeholder: 'Key or id', 'aria-label': 'Key or id' }),
      h('input', { type: 'search', name: 'label', placeholder: 'Label, as name=value', 'aria-label': 'Label' }),
      h('button.button', {}, 'Search'),
      select('Flow', flow, flows, (it) => go(refined({ flow: it, version: null }))),
      (flow || version) && select('Version', version, versions, (it) => go(refined({ version: it }))),
      select('Priority', priority, levels, (it) => go(refined({ priority: it }))),
      Object.keys(query).filter((name) => !NO_CHIP.includes(name)).map(chip),
      Object.keys(query).some((name) => name !== 'cursor') && h('a', { key: 'clear', href: href('instances') }, 'Clear')),
  ];
}
