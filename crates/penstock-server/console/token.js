// @ts-check
// Keeps the token: for this tab, or for the browser. Signing out ends it in every tab.

const TOKEN = 'penstock.token';
/** The time of the last sign-out. A tab's own token holds only while the tab's copy of this equals the browser's. */
const SIGNED_OUT = 'penstock.signed-out';
/** When the tab's token expires, in milliseconds, if it is the identity provider's. */
const RENEW_AT = 'penstock.renew-at';

const lastSignOut = () => localStorage.getItem(SIGNED_OUT) ?? '';

export function storedToken() {
  // A tab that was closed or asleep has missed the sign-out's event.
  if ((sessionStorage.getItem(SIGNED_OUT) ?? '') !== lastSignOut()) sessionStorage.removeItem(TOKEN);
  return sessionStorage.getItem(TOKEN) ?? localStorage.getItem(TOKEN);
}

/** @param {string} token @param {boolean} isKept Whether it outlives the tab. */
export function storeToken(token, isKept) {
  sessionStorage.removeItem(TOKEN);
  sessionStorage.removeItem(RENEW_AT);
  sessionStorage.setItem(SIGNED_OUT, lastSignOut());
  (isKept ? localStorage : sessionStorage).setItem(TOKEN, token);
}

/** @param {number} expiryMs That of the token that was stored last. */
export const scheduleRenewal = (expiryMs) => sessionStorage.setItem(RENEW_AT, String(expiryMs));

/** Whether the tab's token was due for renewal by this time. Only the first call for a token can say so. @param {number} timeMs */
export function takeRenewal(timeMs) {
  const isDue = Number(sessionStorage.getItem(RENEW_AT) ?? Infinity) <= timeMs;
  sessionStorage.removeItem(RENEW_AT);
  return isDue;
}

/** @param {string} token */
export function forgetToken(token) {
  for (const storage of [localStorage, sessionStorage]) if (storage.getItem(TOKEN) === token) storage.removeItem(TOKEN);
}

export function forgetTokensInAllTabs() {
  for (const storage of [localStorage, sessionStorage]) storage.removeItem(TOKEN);
  localStorage.setItem(SIGNED_OUT, String(Date.now()));
}

/** @param {() => void} react */
export const onSignOutElsewhere = (react) =>
  addEventListener('storage', ({ key }) => {
    if (key === SIGNED_OUT) react();
  });
