// @ts-check
// Gets a token from the identity provider, by the authorization code flow with PKCE.

import { exchange, hasStatus, send } from './api.js';

/** The sign-in that this tab has left for: its `state`, its `verifier`, and the `page` to come back to. */
const PENDING = 'penstock.sign-in';

/** The console's own address, which may be under a proxy's prefix. */
const redirectUri = () => location.origin + location.pathname;

/** @param {Uint8Array} bytes */
const base64url = (bytes) => btoa(String.fromCharCode(...bytes)).replaceAll('+', '-').replaceAll('/', '_').replaceAll('=', '');

const randomText = () => base64url(crypto.getRandomValues(new Uint8Array(32)));

/** @returns {Promise<{ authorization_endpoint: string, client_id: string, scope: string, parameters: Record<string, string> } | null>} */
const authorization = async () => (await send('GET', 'sign-in')).oidc;

/** A server answers 503 only if it has a provider, which it cannot read at present. */
export const hasProvider = () => authorization().then(Boolean, (error) => hasStatus(error, 503) || Promise.reject(error));

export async function leaveForProvider() {
  // Elsewhere a browser has no `crypto.subtle`, and the token would travel in the clear.
  if (!isSecureContext) throw new Error('to sign in with the identity provider, open the console over HTTPS');
  const request = await authorization();
  if (!request) throw new Error('this server has no `oidc.client_id`, so sign in with a token');
  const [state, verifier, url] = [randomText(), randomText(), new URL(request.authorization_endpoint)];
  const digest = await crypto.subtle.digest('SHA-256', new TextEncoder().encode(verifier));
  const parameters = {
    ...request.parameters,
    response_type: 'code',
    client_id: request.client_id,
    scope: request.scope,
    redirect_uri: redirectUri(),
    state,
    code_challenge: base64url(new Uint8Array(digest)),
    code_challenge_method: 'S256',
  };
  for (const [name, value] of Object.entries(parameters)) url.searchParams.set(name, value);
  sessionStorage.setItem(PENDING, JSON.stringify({ state, verifier, page: location.hash }));
  location.assign(url);
}

export const isBackFromProvider = () => ['code', 'error'].some((name) => new URLSearchParams(location.search).has(name));

/**
 * Replaces the provider's answer in the address bar with the page that was wanted, and redeems its code.
 * @returns {Promise<{ token: string, expires_at: string | null }>}
 */
export async function redeemAnswer() {
  const answer = Object.fromEntries(new URLSearchParams(location.search));
  /** @type {{ state: string, verifier: string, page: string } | null} */
  const pending = JSON.parse(sessionStorage.getItem(PENDING) ?? 'null');
  // Anyone can make a link with their own code, or with an error of their own wording.
  const isAwaited = pending !== null && pending.state === answer.state;
  history.replaceState(null, '', redirectUri() + (isAwaited ? pending.page : ''));
  if (!isAwaited) throw new Error('that sign-in was not begun in this tab, or is over; sign in again');
  sessionStorage.removeItem(PENDING);
  if (answer.error) {
    throw new Error(`the identity provider refused: ${[answer.error, answer.error_description].filter(Boolean).join(': ')}`);
  }
  const body = JSON.stringify({ code: answer.code, code_verifier: pending.verifier, redirect_uri: redirectUri() });
  // With no token, since a refused code says nothing of the token that the tab has.
  return (await exchange('POST', 'sign-in', body, null)).value;
}
