// @ts-check
// Fits text into the graph's boxes. SVG does not wrap, and letters differ too much in width to be counted.

/** As in the style of `.graph text`. */
export const [NAME_FONT, SMALL_FONT] = ['600 13px', '11px'];
const context = /** @type {CanvasRenderingContext2D} */ (document.createElement('canvas').getContext('2d'));

/** @param {string} text @param {string} font */
export function widthOf(text, font) {
  context.font = `${font} Inter, system-ui, sans-serif`;
  return context.measureText(text).width;
}

/** Breaks at a space where there is one. What is left after the last line becomes `…`. @param {string} text @param {string} font @param {number} width */
export function wrapped(text, font, width, mostLines = 12) {
  const [letters, lines] = [[...text.trim().replace(/\s+/g, ' ')], /** @type {string[]} */ ([])];
  while (letters.length > 0 && lines.length < mostLines) {
    let fitting = 1;
    while (fitting < letters.length && widthOf(letters.slice(0, fitting + 1).join(''), font) <= width) fitting++;
    const space = fitting < letters.length ? letters.lastIndexOf(' ', fitting) : -1;
    lines.push(letters.splice(0, space > fitting / 3 ? space + 1 : fitting).join('').trimEnd());
  }
  return letters.length > 0 ? lines.with(-1, `${[...lines[lines.length - 1]].slice(0, -2).join('')}…`) : lines;
}
