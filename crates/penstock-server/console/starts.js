// @ts-check
// Starts that are safe to repeat, and what their replies told.

import { caller, exchange, isOutage } from './api.js';
/** @import { Instance } from './wire.js' */

/** @type {Map<string, string>} The keys of the starts that got no reply, by request. */
const unanswered = new Map();
/** @type {{ instance: Instance, token: string | null } | null} */
let last = null;

/** `crypto.randomUUID` is missing from a page that is served without TLS. */
export const randomName = () => `console-${crypto.getRandomValues(new BigUint64Array(1))[0].toString(36)}`;

/**
 * A start whose reply was lost may have been made. So each has a key, and the same request is repeated with the same key.
 * @param {string} path @param {(key: string) => string} body @param {string} reason
 * @returns {Promise<{ instance: Instance, isNew: boolean }>}
 */
export async function start(path, body, reason) {
  const { token } = caller;
  const request = `${path} ${body('')}`;
  const key = unanswered.get(request) ?? randomName();
  unanswered.set(request, key);
  const { status, value } = await exchange('POST', path, body(key), token, { reason }).catch((error) => {
    if (isOutage(error)) error.message += '. It is safe to press the button again';
    throw error;
  });
  unanswered.delete(request);
  last = { instance: value, token };
  return { instance: value, isNew: status === 201 };
}

/** The instance as its start gave it, if that start was this tab's last, with the same token. @param {string} id */
export const asStarted = (id) => (last?.instance.id === id && last.token === caller.token ? last.instance : null);
