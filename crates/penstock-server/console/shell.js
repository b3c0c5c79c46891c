// @ts-check
// What surrounds every page: the navigation, the state of the connection, and who is signed in.

import { caller, hasStatus, may } from './api.js';
import { h } from './dom.js';
import { showKeys } from './keys.js';
import { isOverdue, live } from './live.js';
import { chosenNamespace } from './namespace.js';
import { signOut } from './pages/sign-in.js';
import { brand, empty, icon } from './parts/basics.js';
import { connection } from './parts/connection.js';
import { notice } from './parts/dialog.js';
import { namespaceSwitch } from './parts/namespaces.js';
import { problem } from './parts/prose.js';
import { here, href, refined } from './place.js';
import { isDark, switchTheme } from './theme.js';

/** Each with its icon. */
const SECTIONS = [
  ['', 'Overview', 'M2 8h3l2-5 2.5 10L11 8h3'],
  ['instances', 'Instances', 'M2.5 4h.01M2.5 8h.01M2.5 12h.01M6 4h8M6 8h8M6 12h8'],
  ['flows', 'Flows', 'M6 2h4v3H6zM2 11h4v3H2zM10 11h4v3h-4zM8 5v3M4 11V8h8v3'],
  ['schedules', 'Schedules', 'M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2M8 5v3l2 1.5'],
  ['events', 'Events', 'M9 2 3 9h4.5L7 14l6-7H8.5z'],
  ['limits', 'Limits', 'M3.5 13a6 6 0 1 1 9 0M8 9l2.5-3'],
  ['runners', 'Runners', 'M2 3h12v4H2zM2 9h12v4H2zM4.5 5h.01M4.5 11h.01'],
  ['operations', 'Operations', 'M2 4.5 8 2l6 2.5L8 7zM2 8l6 2.5L14 8M2 11.5 8 14l6-2.5'],
  ['audit', 'Audit log', 'M3.5 2h9v12h-9zM6 5.5h4M6 8h4M6 10.5h2'],
];

/** @param {string} label @param {string} path @param {() => void} onclick */
const tool = (label, path, onclick) => h('button.tool', { title: label, 'aria-label': label, onclick }, icon(path));

function tools() {
  const theme = () => {
    switchTheme();
    live.redraw();
  };
  return h('div.tools', {},
    connection(),
    tool(isDark() ? 'Use the light theme' : 'Use the dark theme', 'M13.5 9.5a6 6 0 1 1-7-7 5 5 0 0 0 7 7', theme),
    tool('Keyboard shortcuts', 'M1.5 4h13v8h-13zM4.5 7h.01M8 7h.01M11.5 7h.01M5.5 9.5h5', showKeys),
    caller.token && h('div.caller', {},
      caller.role && [h('b.clip', { title: caller.name }, caller.name), h('span.faint', {}, `Role: ${caller.role}`)],
      h('button.link', { onclick: signOut }, 'Sign out')));
}

/** Where to go from a page that did not load. What is not in the chosen namespace may be in another. @param {string} section */
const wayOut = (section) =>
  chosenNamespace() && hasStatus(live.error, 404)
    ? h('a', { href: refined({ namespace: null }) }, `Look outside ${chosenNamespace()}`)
    : h('a', { href: href(section) }, 'Start over');

export function shell() {
  const { section } = here();
  const link = (/** @type {string[]} */ [path, name, drawing]) =>
    h('a', { href: href(path), 'aria-current': path === section && 'page' }, icon(drawing), name);
  const sections = SECTIONS.filter(([path]) => path !== 'audit' || may('admin'));
  const failure = live.error !== null ? problem(live.error) : isOverdue() && 'The server has yet to answer.';
  return h('div.shell', {},
    h('button.skip', { onclick: () => document.querySelector('main')?.focus() }, 'Skip to the content'),
    h('aside', {}, brand(), namespaceSwitch(), h('nav.sections', { 'aria-label': 'Pages' }, sections.map(link)), tools()),
    h('main', { tabindex: -1 },
      failure && live.view && h('p.banner', { role: 'alert' }, failure, ' What you see may be out of date.'),
      live.view
        ? h('div.page', {}, live.view())
        : failure && h('section.card', { role: 'alert' }, empty(failure, wayOut(section)))),
    notice());
}
