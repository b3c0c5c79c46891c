// @ts-check
// Asks for a token, or takes it from a sign-in link or the identity provider, and signs out.

import { caller, signIn } from '../api.js';
import { now, TOLERANCE_MS } from '../clock.js';
import { h, submitted } from '../dom.js';
import { live, refresh } from '../live.js';
import { hasProvider, leaveForProvider, redeemAnswer } from '../oidc.js';
import { brand } from '../parts/basics.js';
import { closeDialog, field, option } from '../parts/dialog.js';
import { problem } from '../parts/prose.js';
import { href } from '../place.js';
import { forgetTokensInAllTabs, onSignOutElsewhere, scheduleRenewal, takeRenewal } from '../token.js';

/** @type {unknown} Why the last token that was offered was not taken. */
let refusal = null;
/** @type {boolean | null} Whether the form has a button for the identity provider. Null until the server is asked. */
let offersProvider = null;

/** A sign-in link ends in `#token=TOKEN`. A browser sends that part to no server, so it is in no proxy's log. */
const LINK = '#token=';

export const isSignInLink = () => location.hash.startsWith(LINK);

/** Takes the token out of the address bar, so that it is not bookmarked or shared with a view. */
export async function signInFromLink() {
  const token = location.hash.slice(LINK.length);
  history.replaceState(null, '', href(''));
  refusal = await signIn(token, false).then(() => null, (error) => error);
  // A link that fails must not leave the tab with the rights of an earlier token.
  if (refusal) Object.assign(caller, { role: null, token: null });
}

export async function signInFromProvider() {
  try {
    const { token, expires_at } = await redeemAnswer();
    await signIn(token, false);
    if (expires_at) scheduleRenewal(Date.parse(expires_at));
  } catch (error) {
    refusal = error;
  }
}

/** @param {unknown} error */
function showRefusal(error) {
  refusal = error;
  live.redraw();
}

const useProvider = () => leaveForProvider().catch(showRefusal);

async function askForProvider() {
  offersProvider = false;
  offersProvider = await hasProvider().catch(() => null);
  if (offersProvider) live.redraw();
}

/** A token that is refused before its time is not renewed, since the next might be refused too, without end. */
function renewIfExpired() {
  const isDue = takeRenewal(now() + TOLERANCE_MS);
  // Leaving would lose what the person has typed in the dialog.
  if (isDue && caller.token && !document.querySelector('dialog[open]')) useProvider();
}

function leave() {
  Object.assign(caller, { role: null, token: null });
  // What the token has fetched goes at once, even if the server does not answer.
  live.view = null;
  closeDialog();
  live.redraw();
  refresh();
}

export function signOut() {
  forgetTokensInAllTabs();
  leave();
}

onSignOutElsewhere(leave);

const onsubmit = submitted(async ({ token, keep }) => {
  try {
    await signIn(token.trim().replace(/^bearer\s+/i, ''), Boolean(keep));
    refusal = null;
    await refresh();
  } catch (error) {
    showRefusal(error);
  }
});

export function signInForm() {
  if (offersProvider === null) askForProvider();
  renewIfExpired();
  const error = refusal ?? (caller.token ? live.error : null);
  return h('main.sign-in', {},
    h('form.card.fields', { onsubmit },
      brand(),
      h('h1', {}, 'Sign in'),
      offersProvider && h('button.button.primary', { type: 'button', onclick: useProvider }, 'Sign in with your identity provider'),
      field('Token', h('input', { type: 'password', name: 'token', required: true, autofocus: true, autocomplete: 'current-password' })),
      option('keep', 'Stay signed in on this browser'),
      error !== null && h('p.banner', { role: 'alert' }, problem(error)),
      h('button.button', { class: !offersProvider && 'primary' }, 'Sign in'),
      h('p.faint', {}, 'On the server, ', h('code', {}, 'penstock token show'), ' prints the admin token, and ',
        h('code', {}, 'penstock token create --role read'), ' makes one that only reads.')));
}
