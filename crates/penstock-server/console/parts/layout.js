// @ts-check
// Places a flow's tasks: a list runs downwards, what a task holds goes inside it, and jumps run in lanes on the right.

import { NAME_FONT, SMALL_FONT, widthOf, wrapped } from './wrap.js';
/** @import { Task } from '../wire.js' */

/** @typedef {{ text: string, kind: 'name' | 'about', y: number }} Row */
/** @typedef {{ task: Task, rows: Row[], x: number, y: number, width: number, height: number }} Box */
/** @typedef {{ points: number[][], hasHead?: boolean, isDashed?: boolean, isLoop?: boolean }} Line */
/** @typedef {{ text: string, x: number, y: number }} Caption */
/** @typedef {{ boxes: Box[], lines: Line[], captions: Caption[] }} Drawing */
/** @typedef {{ width: number, height: number, axis: number, draw: (x: number, y: number, into: Drawing) => void }} Block */

/** Where a box's text begins. */
export const INDENT = 28;
const [WIDTH, WIDEST, GAP, PAD, LANE, ROW, WIDEST_LABEL] = [184, 260, 26, 12, 12, 15, 220];
/** The room that a name leaves for a count, as in `×12`. */
const COUNT = 36;

/** A task's name, what it does and its condition, wrapped. @param {Task} task @param {number} least The width that it has anyway. */
function placeText({ name, kind, detail, condition }, least) {
  const abouts = [[kind, detail].filter(Boolean).join(' · '), condition ? `if ${condition}` : ''];
  const wanted = INDENT + Math.max(widthOf(name, NAME_FONT) + COUNT, ...abouts.map((it) => widthOf(it, SMALL_FONT) + PAD));
  const width = Math.max(least, Math.min(Math.ceil(wanted) + 1, WIDEST));
  const names = wrapped(name, NAME_FONT, width - INDENT - COUNT);
  const texts = [...names, ...abouts.flatMap((it) => wrapped(it, SMALL_FONT, width - INDENT - PAD))];
  /** @type {Row[]} */
  const rows = texts.map((text, at) => ({ text, kind: at < names.length ? 'name' : 'about', y: 19 + ROW * at }));
  return { rows, width, head: 14 + ROW * rows.length };
}

/** @param {Task} task @returns {Block} */
function placeTask(task) {
  if (!task.kind) return { width: 64, height: 24, axis: 32, draw: (x, y, into) => into.boxes.push({ task, rows: [], x, y, width: 64, height: 24 }) };
  const lists = task.lists.map((list) => placeList(list.tasks));
  // A `listen` that holds tasks runs them for each event.
  const isLoop = lists.length > 0 && (task.kind === 'for' || task.kind === 'listen');
  const margin = isLoop ? PAD + LANE : PAD;
  const inner = lists.reduce((sum, list) => sum + list.width + PAD, margin);
  const { rows, width, head } = placeText(task, Math.max(WIDTH, inner));
  const jumps = new Set(task.edges.map((edge) => edge.to).filter((to) => to !== 'continue')).size;
  // Each jump needs a row for its label, below where other jumps arrive.
  const height = lists.length ? head + GAP + Math.max(...lists.map((list) => list.height)) + GAP : Math.max(head, 26 + ROW * jumps);
  const first = margin + (width - inner) / 2;
  const axis = lists.length === 1 ? first + lists[0].axis : width / 2;
  /** @type {Block['draw']} */
  const draw = (x, y, into) => {
    into.boxes.push({ task, rows, x, y, width, height });
    const [middle, fork, top, join] = [x + axis, y + head + 8, y + head + GAP, y + height - 12];
    let left = x + first;
    if (isLoop) into.lines.push({ points: [[middle, join], [x + LANE, join], [x + LANE, fork], [middle - 2, fork]], hasHead: true, isLoop });
    lists.forEach((list, at) => {
      const [{ role, tasks }, own] = [task.lists[at], left + list.axis];
      const isDashed = role === 'catch';
      into.lines.push({ points: [[middle, y + head], [middle, fork], [own, fork], [own, top]], hasHead: true, isDashed });
      if (isDashed) into.captions.push({ text: 'on error', x: own + 7, y: top - 7 });
      if (tasks.at(-1)?.edges.some((edge) => edge.to === 'continue')) {
        into.lines.push({ points: [[own, top + list.height], [own, join], [middle, join], [middle, y + height]], isDashed });
      }
      list.draw(left, top, into);
      left += list.width + PAD;
    });
  };
  return { width, height, axis, draw };
}

/** The ways on from each task, one for each target. A target of -1 is outside the list. @param {Task[]} tasks */
function ways(tasks) {
  const places = new Map(tasks.map((task, at) => [task.name, at]));
  // Only the flow's own list holds its end.
  const hasEnd = tasks.at(-1)?.kind === '';
  return tasks.flatMap((task, from) =>
    [...new Set(task.edges.map((edge) => edge.to))].map((name) => {
      const isOut = name === 'exit' || name === 'end';
      const to = name === 'continue' ? from + 1 : isOut ? (hasEnd ? tasks.length - 1 : -1) : (places.get(name) ?? -1);
      const labels = task.edges.filter((edge) => edge.to === name).flatMap((edge) => edge.label ?? (task.kind === 'switch' ? 'default' : []));
      const [label = ''] = wrapped(labels.join(', '), SMALL_FONT, WIDEST_LABEL, 1);
      return { from, to, label: to < 0 ? `${label && `${label}: `}${name}` : label };
    }));
}

/** @param {Task[]} tasks @returns {Block} */
function placeList(tasks) {
  const blocks = tasks.map(placeTask);
  const axis = Math.max(...blocks.map((block) => block.axis));
  const rights = blocks.map((block) => axis - block.axis + block.width);
  let height = -GAP;
  const tops = blocks.map((block) => (height += GAP + block.height) - block.height);

  const all = ways(tasks);
  const steps = all.filter((way) => way.to === way.from + 1);
  /** The right edge of each task, or of the label below it. */
  const reaches = rights.map((right, at) => Math.max(right, axis + 12 + widthOf(steps.find((way) => way.from === at)?.label ?? '', SMALL_FONT)));
  const jumps = all.filter((way) => way.to !== way.from + 1).map((way) => {
    const to = way.to < 0 ? way.from : way.to;
    return { ...way, low: Math.min(way.from, to), high: Math.max(way.from, to), lane: 0 };
  });
  // The shortest go innermost, so that few cross.
  for (const jump of jumps.toSorted((a, b) => a.high - a.low - (b.high - b.low))) {
    const lanes = jumps.filter((it) => it.low <= jump.high && jump.low <= it.high).map((it) => it.lane);
    const passed = Math.max(...reaches.slice(jump.low, jump.high + 1), ...(jump.to < 0 ? [] : lanes));
    jump.lane = Math.max(passed + LANE, rights[jump.from] + 20 + widthOf(jump.label, SMALL_FONT));
  }

  /** @type {Block['draw']} */
  const draw = (x, y, into) => {
    blocks.forEach((block, at) => block.draw(x + axis - block.axis, y + tops[at], into));
    for (const { from, to, label } of steps) {
      if (to < tasks.length) into.lines.push({ points: [[x + axis, y + tops[from] + blocks[from].height], [x + axis, y + tops[to]]], hasHead: true });
      if (label) into.captions.push({ text: label, x: x + axis + 8, y: y + tops[from] + blocks[from].height + (to < tasks.length ? 16 : 11) });
    }
    for (const jump of jumps) {
      const siblings = jumps.filter((it) => it.from === jump.from);
      const rise = ROW * (siblings.length - 1 - siblings.indexOf(jump));
      const [from, lane] = [[x + rights[jump.from], y + tops[jump.from] + blocks[jump.from].height - 10 - rise], x + jump.lane];
      const to = jump.to < 0 ? [] : [[lane, y + tops[jump.to] + 12], [x + rights[jump.to], y + tops[jump.to] + 12]];
      into.lines.push({ points: [from, [lane, from[1]], ...to], hasHead: true });
      into.captions.push({ text: jump.label, x: from[0] + 7, y: from[1] - 4 });
    }
  };
  return { width: Math.max(...reaches, ...jumps.map((jump) => jump.lane + 2)), height, axis, draw };
}

/** With a start and an end, which are tasks of no kind. @param {Task[]} tasks */
export function layout(tasks) {
  /** @type {(task: string, edges: Task['edges']) => Task} */
  const mark = (task, edges) => ({ task, name: '', kind: '', detail: null, condition: null, lists: [], edges });
  const whole = placeList([mark('Start', [{ to: 'continue', label: null }]), ...tasks, mark('End', [])]);
  /** @type {Drawing} */
  const drawing = { boxes: [], lines: [], captions: [] };
  whole.draw(PAD, PAD, drawing);
  return { ...drawing, width: whole.width + 2 * PAD, height: whole.height + 2 * PAD };
}
