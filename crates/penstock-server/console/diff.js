// @ts-check
// Finds the lines in which two texts differ.

/** @typedef {{ kind: 'same' | 'removed' | 'added', text: string }} Line */

/** The table of common lengths has a cell for each pair of lines. Past this size, all between the first and the last change counts as replaced. */
const MOST_CELLS = 4_000_000;

/** @param {Line['kind']} kind @param {string[]} texts @returns {Line[]} */
const lines = (kind, texts) => texts.map((text) => ({ kind, text }));

/** By the longest common subsequence. @param {string[]} before @param {string[]} after @returns {Line[]} */
function align(before, after) {
  if (before.length * after.length > MOST_CELLS) return [...lines('removed', before), ...lines('added', after)];
  const width = after.length + 1;
  const common = new Uint16Array((before.length + 1) * width);
  for (let i = before.length - 1; i >= 0; i--) {
    for (let j = after.length - 1; j >= 0; j--) {
      const at = i * width + j;
      common[at] = before[i] === after[j] ? common[at + width + 1] + 1 : Math.max(common[at + width], common[at + 1]);
    }
  }
  /** @type {Line[]} */
  const found = [];
  let [i, j] = [0, 0];
  while (i < before.length && j < after.length) {
    const at = i * width + j;
    const kind = before[i] === after[j] ? 'same' : common[at + width] >= common[at + 1] ? 'removed' : 'added';
    found.push({ kind, text: kind === 'added' ? after[j] : before[i] });
    if (kind !== 'added') i++;
    if (kind !== 'removed') j++;
  }
  return [...found, ...lines('removed', before.slice(i)), ...lines('added', after.slice(j))];
}

/** Every line of both texts, in order. @param {string} oldText @param {string} newText */
export function diff(oldText, newText) {
  const [before, after] = [oldText, newText].map((text) => text.replace(/\r?\n$/, '').split(/\r?\n/));
  const shorter = Math.min(before.length, after.length);
  let [head, tail] = [0, 0];
  while (head < shorter && before[head] === after[head]) head++;
  while (head + tail < shorter && before.at(-1 - tail) === after.at(-1 - tail)) tail++;
  return [
    ...lines('same', before.slice(0, head)),
    ...align(before.slice(head, before.length - tail), after.slice(head, after.length - tail)),
    ...lines('same', before.slice(before.length - tail)),
  ];
}
