// @ts-check
// Asks for a token, or takes it from a sign-in link.

import { caller, signIn } from '../api.js';
import { h, submitted } from '../dom.js';
import { message } from '../format.js';
import { live, refresh } from '../live.js';
import { brand } from '../parts/basics.js';
import { field, option } from '../parts/dialog.js';
import { href } from '../place.js';

let problem = '';

/** A sign-in link ends in `#token=TOKEN`. A browser sends that part to no server, so it is in no proxy's log. */
const LINK = '#token=';

export const isSignInLink = () => location.hash.startsWith(LINK);

/** Takes the token out of the address bar, so that it is not bookmarked or shared with a view. */
export async function signInFromLink() {
  const token = location.hash.slice(LINK.length);
  history.replaceState(null, '', href(''));
  problem = await signIn(token, false).then(() => '', message);
}

const onsubmit = submitted(async ({ token, keep }) => {
  try {
    await signIn(token.trim().replace(/^bearer\s+/i, ''), Boolean(keep));
    problem = '';
    await refresh();
  } catch (error) {
    problem = message(error);
    live.redraw();
  }
});

export function signInForm() {
  const refusal = problem || (caller.token && message(live.error));
  return h('main.sign-in', {},
    h('form.card.fields', { onsubmit },
      brand(),
      h('h1', {}, 'Sign in'),
      field('Token', h('input', { type: 'password', name: 'token', required: true, autofocus: true, autocomplete: 'current-password' })),
      option('keep', 'Stay signed in on this browser'),
      refusal && h('p.banner', { role: 'alert' }, `${refusal}.`),
      h('button.button.primary', {}, 'Sign in'),
      h('p.faint', {}, 'On the server, ', h('code', {}, 'penstock token show'), ' prints the admin token, and ',
        h('code', {}, 'penstock token create --role read'), ' makes one that only reads.')));
}
