// @ts-check
// Asks for a token or takes it from a sign-in link, and signs out.

import { caller, signIn } from '../api.js';
import { h, submitted } from '../dom.js';
import { live, refresh } from '../live.js';
import { brand } from '../parts/basics.js';
import { closeDialog, field, option } from '../parts/dialog.js';
import { problem } from '../parts/prose.js';
import { href } from '../place.js';
import { forgetTokensInAllTabs, onSignOutElsewhere } from '../token.js';

/** @type {unknown} Why the last token that was offered was not taken. */
let refusal = null;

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
    refusal = error;
    live.redraw();
  }
});

export function signInForm() {
  const error = refusal ?? (caller.token ? live.error : null);
  return h('main.sign-in', {},
    h('form.card.fields', { onsubmit },
      brand(),
      h('h1', {}, 'Sign in'),
      field('Token', h('input', { type: 'password', name: 'token', required: true, autofocus: true, autocomplete: 'current-password' })),
      option('keep', 'Stay signed in on this browser'),
      error !== null && h('p.banner', { role: 'alert' }, problem(error)),
      h('button.button.primary', {}, 'Sign in'),
      h('p.faint', {}, 'On the server, ', h('code', {}, 'penstock token show'), ' prints the admin token, and ',
        h('code', {}, 'penstock token create --role read'), ' makes one that only reads.')));
}
