// @ts-check
// What has changed from one version's file to another's.

import { diff } from '../diff.js';
import { h } from '../dom.js';
import { count, number } from '../format.js';
/** @import { Line } from '../diff.js' */

/** How many unchanged lines are shown on each side of a change. */
const CONTEXT = 3;

/** @param {Line['kind'] | 'gap'} kind @param {string} text */
const run = (kind, text) => h({ same: 'span', gap: 'span.gap', removed: 'del', added: 'ins' }[kind], {}, text);

/** Neighbouring lines of one kind share an element, so that a large change stays cheap to draw. @param {Line[]} lines */
function runsOf(lines) {
  /** @type {{ kind: Line['kind'] | 'gap', texts: string[] }[]} */
  const runs = [];
  lines.forEach((line, at) => {
    const isNearChange = lines.slice(Math.max(0, at - CONTEXT), at + CONTEXT + 1).some((it) => it.kind !== 'same');
    const kind = isNearChange ? line.kind : 'gap';
    if (runs.at(-1)?.kind !== kind) runs.push({ kind, texts: [] });
    runs[runs.length - 1].texts.push(`${{ same: ' ', removed: '-', added: '+' }[line.kind]} ${line.text}`);
  });
  return runs.map(({ kind, texts }) => run(kind, kind === 'gap' ? `⋯ ${count(texts.length, 'unchanged line')}` : texts.join('\n')));
}

/** @param {{ version: string, source: string }} from @param {{ version: string, source: string }} to */
export function changes(from, to) {
  const lines = diff(from.source, to.source);
  const [added, removed] = ['added', 'removed'].map((kind) => lines.filter((it) => it.kind === kind).length);
  return [
    h('p.padded.faint', {}, `From ${from.version} to ${to.version}: ${count(added, 'line')} added, and ${number(removed)} removed.`),
    h('pre.code.file.changes', { tabindex: 0 }, runsOf(lines)),
  ];
}
