// @ts-check
// Requests to the API, and the token and role that they are made with.

import { setClock } from './clock.js';
import { parse } from './json.js';
import { chosenNamespace } from './namespace.js';
import { forgetToken, storedToken, storeToken } from './token.js';
/** @import { Caller, Role } from './wire.js' */

const ROLES = ['read', 'run', 'deploy', 'admin'];
const PATIENCE_MS = 30_000;

export const caller = {
  /** @type {Role | null} Null until the server has let us in. */
  role: null,
  name: '',
  /** @type {string[] | null} Those that it is confined to, if it is. */
  namespaces: null,
  token: storedToken(),
};

export class Problem extends Error {
  /** @param {number} status Zero if no reply came from the server itself. @param {string} detail */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/** @param {unknown} error @param {number[]} statuses */
export const hasStatus = (error, ...statuses) => error instanceof Problem && statuses.includes(error.status);

/** Whether the server or its store has failed, and not the request. A change may then have been made all the same. @param {unknown} error */
export const isOutage = (error) => error instanceof Problem && (error.status === 0 || error.status >= 500);

/** Whether pages show only some namespaces, by the token or by the reader's choice. */
export const isNarrowed = () => Boolean(caller.namespaces || chosenNamespace());

/** @param {Role} needed */
export const may = (needed) => ROLES.indexOf(caller.role ?? '') >= ROLES.indexOf(needed);

/**
 * @param {string} method
 * @param {string} path Below `/v1/`. It stays relative, so that a proxy may serve everything under a prefix.
 * @param {string} [body]
 * @param {{ namespace?: string, reason?: string }} [scope] What a `GET` is narrowed to, and why a change is made.
 * @returns {Promise<{ status: number, value: any }>}
 */
export async function exchange(method, path, body, token = caller.token, scope = {}) {
  const { namespace, reason } = scope;
  const [headers, askedAt] = [new Headers(token ? { authorization: `Bearer ${token}` } : {}), Date.now()];
  if (namespace) headers.set('penstock-namespace', encodeURI(namespace));
  if (reason?.trim()) headers.set('penstock-reason', encodeURIComponent(reason.trim()));
  const doubt = method === 'GET' ? '' : ', so the change may or may not have been made';
  const lost = () => Promise.reject(new Problem(0, `the server does not answer${doubt}`));
  const reply = await fetch(`v1/${path}`, { method, headers, body, signal: AbortSignal.timeout(PATIENCE_MS) }).catch(lost);
  const [{ ok, status }, text] = [reply, await reply.text().catch(lost)];
  let value;
  try {
    value = status === 204 ? null : parse(text, ok && /^instances\/[^/]+\/input$/.test(path));
  } catch {
    // The server answers only in JSON, so this is a proxy's page.
  }
  if (ok ? value === undefined : typeof value?.detail !== 'string') {
    throw new Problem(0, `the server does not answer, and a proxy gave ${status} in its place${doubt}`);
  }
  setClock(reply.headers.get('date'), askedAt);
  if (status === 401 && token === caller.token) caller.role = null;
  if (!ok) throw new Problem(status, value.detail);
  return { status, value };
}

/** @param {string} method @param {string} path @param {string} [body] @param {string} [reason] It goes into the audit log. */
export const send = async (method, path, body, reason) => (await exchange(method, path, body, caller.token, { reason })).value;

/** Reads within the chosen namespace. @param {string} path @param {Record<string, string>} query */
export const get = async (path, query = {}, namespace = chosenNamespace()) =>
  (await exchange('GET', `${path}?${new URLSearchParams(query)}`.replace(/\?$/, ''), undefined, caller.token, { namespace })).value;

/** Reads all that the token reaches, whichever namespace is chosen. @param {string} path @param {Record<string, string>} [query] */
export const getUnnarrowed = (path, query) => get(path, query, '');

/** Gives null for what does not exist. @param {string} path @param {Record<string, string>} [query] */
export const getIfAny = (path, query) => get(path, query).catch((error) => (hasStatus(error, 404) ? null : Promise.reject(error)));

/** Escapes each part of a name, such as a flow's `namespace/name`. @param {string} name */
export const escaped = (name) => name.split('/').map(encodeURIComponent).join('/');

/** @param {string | null} token */
async function callerOf(token) {
  /** @type {Caller} */
  const { role, name, namespaces } = (await exchange('GET', 'caller', undefined, token)).value;
  return { token, role, name, namespaces: namespaces ?? null };
}

export async function identify() {
  const { token } = caller;
  let found;
  try {
    found = await callerOf(token);
  } catch (error) {
    if (!token || !hasStatus(error, 401)) throw error;
    // The token may be left from another server at this address, and this server may need none.
    found = await callerOf(null).catch(() => Promise.reject(error));
    forgetToken(token);
  }
  // The reader may have signed in or out meanwhile.
  if (caller.token === token) Object.assign(caller, found);
}

/** @param {string} token @param {boolean} isKept Whether it outlives the tab. */
export async function signIn(token, isKept) {
  if (!/^[!-~]+$/.test(token)) throw new Problem(401, 'a token is one word of letters, digits and punctuation');
  const found = await callerOf(token);
  if (caller.token) forgetToken(caller.token);
  Object.assign(caller, found);
  storeToken(token, isKept);
}
