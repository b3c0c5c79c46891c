// @ts-check
// A line for each level over time, which can be read with the pointer or the arrow keys.

import { h } from '../dom.js';
import { capital, clock } from '../format.js';
import { live } from '../live.js';
import { card, LEVELS } from './basics.js';
/** @import { Activity, Load } from '../wire.js' */

/** @type {string | null} The time that is being read. All charts share it, so that cause and effect line up. */
let reading = null;

/** A top for the axis whose half is round too. @param {number} most */
function ceiling(most) {
  const size = 10 ** Math.floor(Math.log10(Math.max(most, 1)));
  return size * ([1, 2, 4, 6, 8].find((it) => it * size >= most) ?? 10);
}

/** @param {string | null} at */
function read(at) {
  if (at === reading) return;
  reading = at;
  live.redraw();
}

/** @param {string} title @param {Activity['points']} points @param {(load: Load) => number} value @param {(value: number) => string} format */
export function chart(title, points, value, format) {
  const times = points.map((point) => Date.parse(point.at));
  const [first, last] = [times[0], times[times.length - 1]];
  const top = ceiling(Math.max(...points.flatMap((point) => LEVELS.map((name) => value(point.levels[name])))));
  const x = (/** @type {number} */ at) => (100 * (times[at] - first)) / (last - first || 1);
  const found = points.findIndex((point) => point.at === reading);
  const chosen = found < 0 ? points.length - 1 : found;

  const lines = LEVELS.toReversed().map((name) => {
    const line = points.map((point, at) => `${x(at).toFixed(2)},${(100 - (100 * value(point.levels[name])) / top).toFixed(2)}`).join(' ');
    return h('g', { class: name }, h('polygon', { points: `0,100 ${line} 100,100` }), h('polyline', { points: line }));
  });
  const legend = LEVELS.map((name) =>
    h('span', { class: name }, h('span.dot'), `${capital(name)} `, h('b', {}, format(value(points[chosen].levels[name])))));
  /** @param {PointerEvent} event */
  const onpointermove = (event) => {
    const box = /** @type {Element} */ (event.currentTarget).getBoundingClientRect();
    const time = first + ((last - first) * (event.clientX - box.left)) / box.width;
    read(points[times.findIndex((it) => it >= time)]?.at ?? null);
  };
  /** @param {KeyboardEvent} event */
  const onkeydown = ({ key }) => read(points[chosen + Number(key === 'ArrowRight') - Number(key === 'ArrowLeft')]?.at ?? reading);
  const leave = () => read(null);
  const label = `${title}, from ${clock(first)} to ${clock(last)}`;

  return card(title, h('div.legend', {}, legend),
    h('div.chart', {},
      h('div.scale', {}, [top, top / 2, 0].map((it) => h('span', {}, it ? format(it) : '0'))),
      h('div.plot', { tabindex: 0, role: 'img', 'aria-label': label, onpointermove, onkeydown, onpointerleave: leave, onblur: leave },
        h('svg', { viewBox: '0 0 100 100', preserveAspectRatio: 'none' }, h('path.rules', { d: 'M0 0H100M0 50H100M0 100H100' }), lines),
        found >= 0 && h('div.cursor', { style: { left: `${x(found)}%` } }, h('span', {}, clock(times[found])))),
      h('div.axis', {}, [first, (first + last) / 2, last].map((it) => h('span', {}, clock(it))))));
}
