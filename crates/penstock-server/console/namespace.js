// @ts-check
// The namespace that the console is narrowed to. It is part of the address, so a link, a reload and Back all keep it.

/** Empty for all that the token reaches. */
export const chosenNamespace = () => new URLSearchParams(/\?.*/.exec(location.hash)?.[0]).get('namespace') ?? '';

/** A change takes no `Penstock-Namespace`, so its filter must name the namespace. @param {Record<string, string>} filter */
export const withinNamespace = (filter) => (chosenNamespace() ? { namespace: chosenNamespace(), ...filter } : filter);
