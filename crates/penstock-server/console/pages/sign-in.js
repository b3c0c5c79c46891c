// @ts-check
// Asks for a token.

import { caller, signIn } from '../api.js';
import { h, submitted } from '../dom.js';
import { message } from '../format.js';
import { live, refresh } from '../live.js';
import { brand } from '../parts/basics.js';
import { field, option } from '../parts/dialog.js';

let problem = '';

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
      h('p.faint', {}, 'To make one, on the server: ', h('code', {}, 'penstock token create --role read'))));
}
