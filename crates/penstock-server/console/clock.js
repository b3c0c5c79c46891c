// @ts-check
// The server's time. Ages and countdowns go by it, because the browser's clock may be wrong.

/** The `Date` header has whole seconds, so a smaller difference cannot be told from none. */
export const TOLERANCE_MS = 2000;
let offsetMs = 0;

export const now = () => Date.now() + offsetMs;

/** @param {string | null} date A reply's `Date` header. @param {number} askedAt When it was asked for, by `Date.now()`. */
export function setClock(date, askedAt) {
  const [told, answeredAt] = [Date.parse(date ?? ''), Date.now()];
  // A slow reply does not say when its header was written.
  if (Number.isNaN(told) || answeredAt - askedAt > TOLERANCE_MS / 2) return;
  const measuredMs = told + 500 - answeredAt;
  if (Math.abs(measuredMs - offsetMs) > TOLERANCE_MS) offsetMs = measuredMs;
}
