// @ts-check
// The corner that says whether the page is up to date, and how old its figures are.

import { hasStatus, isOutage } from '../api.js';
import { h } from '../dom.js';
import { duration } from '../format.js';
import { isOverdue, live } from '../live.js';

/** @returns {[string, string]} Its name and its class. A failure goes before the reader's own pause. */
function state() {
  if (hasStatus(live.error, 0)) return ['Offline', 'offline'];
  if (isOutage(live.error)) return ['Unavailable', 'offline'];
  if (isOverdue()) return ['No answer', 'offline'];
  if (live.error !== null) return ['Not updated', 'held'];
  if (live.isPaused) return ['Paused', 'paused'];
  return live.page?.isHeld?.() ? ['Held', 'held'] : ['Live', 'live'];
}

export function connection() {
  const [name, tone] = state();
  const onclick = () => {
    live.isPaused = !live.isPaused;
    live.redraw();
  };
  const seconds = Math.floor((Date.now() - live.loadedAt) / 1000);
  return [
    h('span.age.faint', {}, live.view && `Updated ${seconds > 0 ? `${duration(1000 * seconds)} ago` : 'just now'}`),
    h('button.tool.pulse', { class: tone, title: live.isPaused ? 'Resume refreshing' : 'Pause refreshing', onclick }, h('span.dot'), name),
  ];
}
