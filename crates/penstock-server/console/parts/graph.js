// @ts-check
// Draws a flow, and on it where an instance is and has been.

import { h } from '../dom.js';
import { compact, count } from '../format.js';
import { INDENT, layout } from './layout.js';
/** @import { Box, Line } from './layout.js' */
/** @import { Entry, Instance, Task } from '../wire.js' */

/** @typedef {{ status: string, isCurrent?: boolean, runs?: number, instances?: number }} Mark */

/** How far a wide graph shrinks before it scrolls. */
const SMALLEST = 0.72;
/** @type {WeakMap<Task[], ReturnType<typeof layout>>} Measuring text is too slow for every redraw. */
const layouts = new WeakMap();

/** @param {Instance} instance @param {Entry[]} history @returns {Map<string, Mark>} By task. */
export function marks({ status, started_at, waiting_for, error }, history) {
  /** @type {Map<string, Mark>} */
  const found = new Map();
  for (const entry of history) found.set(entry.task, { status: entry.status, runs: (found.get(entry.task)?.runs ?? 0) + 1 });
  /** @param {string} task @param {string} status */
  const light = (task, status) => found.set(task, { ...found.get(task), status, isCurrent: true });
  if (status !== 'faulted') {
    for (const { task, kind } of waiting_for) light(task, status === 'running' && kind !== 'action' ? 'waiting' : status);
  } else if (error?.instance) light(error.instance, status);
  if (started_at) found.set('Start', { status: 'completed' });
  if (status === 'completed') found.set('End', { status });
  return found;
}

/** Marks each task with the number of instances at it. @param {Task[]} tasks @param {Record<string, number>} counts By the names that lead to a task. @returns {[string, Mark][]} */
export const countMarks = (tasks, counts, prefix = '') =>
  tasks.flatMap(({ task, name, lists }) => {
    const inner = lists.flatMap((list) => countMarks(list.tasks, counts, `${prefix}${name}/`));
    return Object.hasOwn(counts, prefix + name) ? [[task, { status: 'waiting', instances: counts[prefix + name] }], ...inner] : inner;
  });

/** @param {Line} line */
function wire({ points, hasHead, isDashed, isLoop }) {
  const corners = points.filter((point, at) => String(point) !== String(points[at - 1]));
  /** @type {(from: number[], to: number[]) => number[]} */
  const near = (from, to) => from.map((it, axis) => it + Math.max(-5, Math.min(5, (to[axis] - it) / 2)));
  const steps = corners.map((point, at) =>
    at === 0 || at === corners.length - 1 ? point : `${near(point, corners[at - 1])}Q${point} ${near(point, corners[at + 1])}`);
  return h('path.wire', { class: isLoop ? 'loop' : isDashed && 'dashed', d: `M${steps.join('L')}`, 'marker-end': hasHead && 'url(#head)' });
}

/** @param {Box} box @param {Mark | undefined} mark @param {(task: string) => void} [onPick] */
function node({ task, rows, x, y, width, height }, mark, onPick) {
  const isGroup = task.lists.length > 0;
  const props = {
    class: [isGroup && 'group', mark && `marked ${mark.status}`, mark?.isCurrent && 'current'].filter(Boolean).join(' '),
    transform: `translate(${x} ${y})`,
  };
  if (!task.kind) return h('g.node.mark', props, h('rect', { width, height, rx: 12 }), h('text', { x: 32, y: 16 }, task.task));
  const about = [task.kind, task.detail, task.condition && `if ${task.condition}`].filter(Boolean).join(' · ');
  const runs = mark?.instances ? compact(mark.instances) : (mark?.runs ?? 0) > 1 ? `×${mark?.runs}` : '';
  return h('g.node', { ...props, 'data-pickable': Boolean(onPick), onclick: onPick && (() => onPick(task.task)) },
    h('title', {}, `${task.name}${mark ? ` (${mark.instances ? count(mark.instances, 'instance') : mark.status})` : ''}\n${about}`),
    mark?.isCurrent && h('rect.halo', { x: -3, y: -3, width: width + 6, height: height + 6, rx: 11 }),
    h('rect', { width, height, rx: 8 }),
    h('circle', { cx: 15, cy: 15, r: 4 }),
    rows.map((row) => h('text', { class: row.kind, x: INDENT, y: row.y }, row.text)),
    h('text.runs', { x: width - 9, y: 19 }, runs));
}

/** @param {Task[]} tasks @param {Map<string, Mark>} marked @param {(task: string) => void} [onPick] For a click on a task. */
export function graph(tasks, marked, onPick) {
  const drawing = layouts.get(tasks) ?? layout(tasks);
  layouts.set(tasks, drawing);
  const { boxes, lines, captions, width, height } = drawing;
  const current = [...marked].filter(([, mark]) => mark.isCurrent);
  // A function's tasks are not drawn, so its call is lit for them.
  const markOf = (/** @type {Task} */ { task, lists }) => {
    const inner = current.find(([pointer]) => pointer.startsWith(`${task}/`))?.[1];
    return inner ? { status: inner.status, isCurrent: lists.length === 0 } : marked.get(task);
  };
  const head = h('marker', { id: 'head', viewBox: '0 0 8 8', refX: 8, refY: 4, markerWidth: 5, markerHeight: 5, orient: 'auto' },
    h('path', { d: 'M0 0 8 4 0 8z' }));
  const style = { maxWidth: `${width}px`, minWidth: `${width * SMALLEST}px` };
  return h('div.graph', { tabindex: 0, role: 'group', 'aria-label': 'The tasks of the flow' },
    h('svg', { viewBox: `0 0 ${width} ${height}`, style },
      head,
      boxes.map((box) => node(box, markOf(box.task), onPick)),
      lines.map(wire),
      captions.map(({ text, x, y }) => h('text.caption', { x, y }, text))));
}

/** Scrolls a large graph, and not the page, to its first lit task, or else to its start. */
export function revealCurrent() {
  const frame = document.querySelector('.graph');
  const target = frame?.querySelector('.current') ?? frame?.querySelector('.node');
  if (!frame || !target) return;
  const [outer, inner] = [frame.getBoundingClientRect(), target.getBoundingClientRect()];
  frame.scrollBy(inner.x - outer.x - (outer.width - inner.width) / 2, inner.y - outer.y - (outer.height - inner.height) / 2);
}
