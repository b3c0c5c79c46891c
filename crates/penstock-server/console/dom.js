// @ts-check
// Describes elements, and brings the document in line with a description by changing only what differs. So focus,
// selected text, scroll positions and half-typed fields outlive a refresh. A string only ever becomes a text node.

/** @typedef {Record<string, any>} Props Attributes, `onevent` handlers, and a `key` that is unique among siblings. */
/** @typedef {{ tag: string, props: Props, children: (View | string)[] }} View */
/** @typedef {View | string | number | false | null | undefined | Children} Child */
/** @typedef {Child[]} Children */

const SVG = 'http://www.w3.org/2000/svg';
/** @type {WeakMap<Node, View>} */
const drawn = new WeakMap();

/** @param {Children} children @returns {(View | string)[]} What is left out keeps its place, as empty text. */
const flatten = (children) =>
  children.flatMap((it) => (Array.isArray(it) ? flatten(it) : typeof it === 'number' ? String(it) : it || ''));

/**
 * @param {string} selector A tag and its classes, as in `div.card.wide`.
 * @param {Props} props
 * @param {Children} children
 * @returns {View}
 */
export function h(selector, props = {}, ...children) {
  const [tag, ...classes] = selector.split('.');
  const names = [...classes, props.class].filter(Boolean).join(' ');
  return { tag, props: { ...props, class: names || null }, children: flatten(children) };
}

/** @param {Element} parent @param {Children} children */
export function patch(parent, ...children) {
  const views = flatten(children);
  const keyed = new Map([...parent.children].map((node) => [drawn.get(node)?.props.key, node]));
  const plain = [...parent.childNodes].filter((node) => drawn.get(node)?.props.key === undefined).values();
  const nodes = views.map((view) => {
    const old = typeof view === 'string' || view.props.key === undefined ? plain.next().value : keyed.get(view.props.key);
    if (typeof view === 'string') return old instanceof Text ? old : new Text();
    if (old && drawn.get(old)?.tag === view.tag) return old;
    const isSvg = view.tag === 'svg' || parent.namespaceURI === SVG;
    return isSvg ? document.createElementNS(SVG, view.tag) : document.createElement(view.tag);
  });
  // Removing first spares the others a move, which would cost them the focus.
  const kept = new Set(nodes);
  for (const node of [...parent.childNodes]) if (!kept.has(node)) node.remove();
  let next = parent.firstChild;
  nodes.forEach((node, at) => {
    const view = views[at];
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
    if (typeof view !== 'string') update(/** @type {HTMLElement} */ (node), view);
    else if (node.nodeValue !== view) node.nodeValue = view;
  });
}

/** @param {HTMLElement} element @param {View} view */
function update(element, view) {
  const before = drawn.get(element)?.props ?? {};
  drawn.set(element, view);
  patch(element, view.children);
  for (const name of Object.keys({ ...before, ...view.props })) {
    const value = view.props[name];
    if (name === 'key' || (value === before[name] && name !== 'checked')) continue;
    if (name === 'style') Object.assign(element.style, value);
    else if (/^(on.*|checked|indeterminate|value)$/.test(name)) Reflect.set(element, name, value ?? null);
    else if (value === false || value == null) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? '' : value);
  }
}

/** If a change removes or disables what has the focus, gives it to what was around that, so Tab goes on from there. @param {() => void} change */
export function keepingFocus(change) {
  const path = [];
  for (let it = document.activeElement; it instanceof HTMLElement && it !== document.body; it = it.parentElement) path.push(it);
  change();
  const heir = path.find((it) => it.isConnected && !it.matches(':disabled'));
  if (!heir || heir === path[0]) return;
  if (heir.tabIndex < 0) heir.tabIndex = -1;
  heir.focus({ preventScroll: true });
}

/** @param {(fields: Record<string, string>) => void} use @returns {(event: SubmitEvent) => void} */
export const submitted = (use) => (event) => {
  event.preventDefault();
  const fields = [...new FormData(/** @type {HTMLFormElement} */ (event.currentTarget))];
  use(Object.fromEntries(fields.map(([name, value]) => [name, String(value)])));
};

/** @param {(value: string) => void} use @returns {(event: Event) => void} */
export const changed = (use) => (event) => use(/** @type {HTMLInputElement} */ (event.currentTarget).value);
