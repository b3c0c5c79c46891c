// @ts-check
// Places a flow's tasks: a list runs downwards, what a task holds goes inside it, and jumps run in lanes on the right.

/** @import { Task } from '../wire.js' */

/** @typedef {{ task: Task, x: number, y: number, width: number, height: number }} Box */
/** @typedef {{ points: number[][], hasHead?: boolean, isDashed?: boolean }} Line */
/** @typedef {{ text: string, x: number, y: number }} Caption */
/** @typedef {{ boxes: Box[], lines: Line[], captions: Caption[] }} Drawing */
/** @typedef {{ width: number, height: number, axis: number, draw: (x: number, y: number, into: Drawing) => void }} Block */

export const HEAD = 44;
const [WIDTH, GAP, PAD, LANE, LETTER] = [184, 26, 12, 12, 6.5];

/** @param {string} text @param {number} most */
export const clipped = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

/** @param {Task} task @returns {Block} */
function placeTask(task) {
  const lists = task.lists.map((list) => placeList(list.tasks));
  const inner = lists.reduce((sum, list) => sum + list.width + PAD, PAD);
  const [width, height] = lists.length
    ? [inner, HEAD + GAP + Math.max(...lists.map((list) => list.height)) + GAP]
    : task.kind ? [WIDTH, HEAD] : [64, 24];
  const axis = lists.length === 1 ? PAD + lists[0].axis : width / 2;
  /** @type {Block['draw']} */
  const draw = (x, y, into) => {
    into.boxes.push({ task, x, y, width, height });
    const [middle, fork, top, join] = [x + axis, y + HEAD + 8, y + HEAD + GAP, y + height - 12];
    let left = x + PAD;
    lists.forEach((list, at) => {
      const [{ role, tasks }, own] = [task.lists[at], left + list.axis];
      const isDashed = role === 'catch';
      into.lines.push({ points: [[middle, y + HEAD], [middle, fork], [own, fork], [own, top]], hasHead: true, isDashed });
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
      const label = clipped(task.edges.flatMap((edge) => (edge.to === name && edge.label) || []).join(', '), 16);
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
  const jumps = all.filter((way) => way.to !== way.from + 1).map((way) => {
    const to = way.to < 0 ? way.from : way.to;
    return { ...way, low: Math.min(way.from, to), high: Math.max(way.from, to), lane: 0 };
  });
  // The shortest go innermost, so that few cross.
  for (const jump of jumps.toSorted((a, b) => a.high - a.low - (b.high - b.low))) {
    const lanes = jumps.filter((it) => it.low <= jump.high && jump.low <= it.high).map((it) => it.lane);
    const passed = Math.max(...rights.slice(jump.low, jump.high + 1), ...(jump.to < 0 ? [] : lanes));
    jump.lane = Math.max(passed + LANE, rights[jump.from] + 20 + LETTER * jump.label.length);
  }

  /** @type {Block['draw']} */
  const draw = (x, y, into) => {
    blocks.forEach((block, at) => block.draw(x + axis - block.axis, y + tops[at], into));
    for (const { from, to, label } of all.filter((way) => way.to === way.from + 1 && way.to < tasks.length)) {
      into.lines.push({ points: [[x + axis, y + tops[from] + blocks[from].height], [x + axis, y + tops[to]]], hasHead: true });
      if (label) into.captions.push({ text: label, x: x + axis + 8, y: y + tops[to] - 10 });
    }
    for (const jump of jumps) {
      const siblings = jumps.filter((it) => it.from === jump.from);
      const rise = Math.min(14, HEAD / siblings.length) * (siblings.length - 1 - siblings.indexOf(jump));
      const [from, lane] = [[x + rights[jump.from], y + tops[jump.from] + blocks[jump.from].height - 10 - rise], x + jump.lane];
      const to = jump.to < 0 ? [] : [[lane, y + tops[jump.to] + 12], [x + rights[jump.to], y + tops[jump.to] + 12]];
      into.lines.push({ points: [from, [lane, from[1]], ...to], hasHead: true });
      into.captions.push({ text: jump.label, x: from[0] + 7, y: from[1] - 4 });
    }
  };
  return { width: Math.max(...rights, ...jumps.map((jump) => jump.lane + 2)), height, axis, draw };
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
