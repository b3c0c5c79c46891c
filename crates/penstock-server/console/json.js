// @ts-check
// Reads JSON without changing the digits of a flow's numbers, where the browser can.

/** @type {((source: string) => unknown) | undefined} */
const verbatim = Reflect.get(JSON, 'rawJSON');
/** @type {(value: unknown) => boolean} Whether it is a number that was kept as written, which looks like an object. */
export const isVerbatim = Reflect.get(JSON, 'isRawJSON') ?? (() => false);

/** The API's fields that hold a flow's own data. The console shows their numbers, and never computes with them. */
const DATA = new Set(['input', 'output', 'sent', 'context', 'progress', 'event', 'attributes', 'correlations', 'input_schema']);

/** A number that JavaScript would print with other digits than it was written with. */
class Written {
  /** @param {number} value @param {string} source */
  constructor(value, source) {
    this.value = value;
    this.source = source;
  }
}

/** @param {any} value @param {boolean} isData @returns {any} */
function resolve(value, isData) {
  if (value instanceof Written) return isData && verbatim ? verbatim(value.source) : value.value;
  if (typeof value === 'object' && value !== null) {
    for (const name of Object.keys(value)) value[name] = resolve(value[name], isData || DATA.has(name));
  }
  return value;
}

/** @param {string} text @param {boolean} isData Whether all of it is a flow's own data. */
export function parse(text, isData) {
  /** @type {(name: string, value: unknown, context?: { source: string }) => unknown} */
  const note = (_, value, context) =>
    typeof value === 'number' && context && context.source !== String(value) ? new Written(value, context.source) : value;
  return resolve(JSON.parse(text, note), isData);
}
