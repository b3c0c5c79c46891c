// @ts-check
// Opens the page that the address names.

import { keepingFocus, patch } from './dom.js';
import { listenToKeys } from './keys.js';
import { live, open } from './live.js';
import { isBackFromProvider } from './oidc.js';
import { auditPage } from './pages/audit.js';
import { eventsPage } from './pages/events.js';
import { flowPage } from './pages/flow.js';
import { flowsPage } from './pages/flows.js';
import { instancePage } from './pages/instance.js';
import { instancesPage } from './pages/instances.js';
import { limitsPage } from './pages/limits.js';
import { operationsPage } from './pages/operations.js';
import { overviewPage } from './pages/overview.js';
import { runnersPage } from './pages/runners.js';
import { schedulesPage } from './pages/schedules.js';
import { isSignInLink, signInForm, signInFromLink, signInFromProvider } from './pages/sign-in.js';
import { empty } from './parts/basics.js';
import { ignoreRepeatedPresses } from './parts/buttons.js';
import { closeDialog, forgetNotice } from './parts/dialog.js';
import { forgetChoices } from './parts/folds.js';
import { revealCurrent } from './parts/graph.js';
import { withNamespaces } from './parts/namespaces.js';
import { here, href } from './place.js';
import { shell } from './shell.js';
/** @import { Page } from './live.js' */
/** @import { Place } from './place.js' */

/** @param {Place} place @returns {Page} */
function pageAt({ section, rest, query: parameters }) {
  // Every request carries the namespace, so it is no filter of a page's own.
  const query = Object.fromEntries(Object.entries(parameters).filter(([name]) => name !== 'namespace'));
  switch (section) {
    case '': return overviewPage(query);
    case 'instances': return rest ? instancePage(rest) : instancesPage(query);
    case 'flows': return rest ? flowPage(rest, query) : flowsPage();
    case 'schedules': return schedulesPage();
    case 'events': return eventsPage(query);
    case 'limits': return limitsPage();
    case 'runners': return runnersPage();
    case 'operations': return operationsPage();
    case 'audit': return auditPage(query);
    default: return { title: 'No such page', load: async () => () => empty('There is no such page.') };
  }
}

const app = /** @type {HTMLElement} */ (document.getElementById('app'));
let path = '';

async function navigate() {
  closeDialog();
  if (isBackFromProvider()) await signInFromProvider();
  if (isSignInLink()) await signInFromLink();
  forgetChoices();
  const place = here();
  const page = withNamespaces(pageAt(place));
  document.title = `${page.title} · Penstock`;
  await open(page);
  if (live.page !== page) return;
  // The last page stayed on screen while this one loaded, and may have opened a dialog.
  closeDialog();
  const [before, after] = [path, (path = `${place.section}/${place.rest}`)];
  if (before !== after || place.query.cursor) scrollTo(0, 0);
  if (before && before !== after) document.querySelector('main')?.focus({ preventScroll: true });
  if (live.needsToken) document.querySelector('input')?.focus();
  revealCurrent();
}

live.redraw = () => keepingFocus(() => patch(app, live.needsToken ? signInForm() : shell()));
live.reset = () => {
  forgetNotice();
  live.page = withNamespaces(pageAt(here()));
};
ignoreRepeatedPresses();
addEventListener('hashchange', navigate);
listenToKeys(() => {
  history.pushState(null, '', href('instances'));
  return navigate();
});
navigate();
