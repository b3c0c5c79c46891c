// Durations, which are read here and not by the engine, so that a unit test reads them alike.

/** Milliseconds, or text such as `90s`, `1h30m`, `7d` or `PT10M`. */
export type Duration = number | string;

const UNITS = [604_800_000, 86_400_000, 3_600_000, 60_000, 1000, 1];
const part = (unit: string) => String.raw`(?:(\d+(?:\.\d+)?) ?${unit} *)?`;
const SHORT = new RegExp(`^(?=\\d)${['w', 'd', 'h', 'm', 's', 'ms'].map(part).join('')}$`);
const ISO = new RegExp(`^P(?=.)${part('W')}${part('D')}(?:T(?=.)${['H', 'M', 'S'].map(part).join('')})?$`);

/** A negative duration, such as the time until a moment that has passed, is zero. */
export function toMilliseconds(duration: Duration, name: string): number {
  const ms = typeof duration === 'string' ? parseDuration(duration) : duration;
  if (Number.isFinite(ms)) return Math.max(ms, 0);
  throw new RangeError(`${name} is \`${duration}\`, and must be milliseconds, or text such as 10m or PT10M`);
}

/** Gives milliseconds, or NaN. */
export function parseDuration(text: string): number {
  const match = SHORT.exec(text) ?? ISO.exec(text);
  return match === null ? NaN : UNITS.reduce((sum, unit, index) => sum + unit * Number(match[index + 1] ?? 0), 0);
}
