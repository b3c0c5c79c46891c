// Refuses misspelt options, which JavaScript would otherwise ignore without a word.

/** `known` has each of the type's names, so the compiler keeps the two alike. */
export function checkOptions<Options extends object>(
  what: string,
  options: Options | undefined,
  known: Record<keyof NoInfer<Options>, 1>,
): void {
  const given: unknown = options;
  if (given === undefined) return;
  const names = () => `\`${Object.keys(known).join('`, `')}\``;
  if (typeof given !== 'object' || given === null) throw new TypeError(`${what} takes an object with ${names()}`);
  const unknown = Object.keys(given).find((name) => !Object.hasOwn(known, name));
  if (unknown !== undefined) throw new TypeError(`${what} has no option \`${unknown}\`; it takes ${names()}`);
}
