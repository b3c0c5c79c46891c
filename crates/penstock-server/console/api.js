// @ts-check
// Requests to the API, and the token and role that they are made with.

import { parse } from './json.js';
/** @import { Role } from './wire.js' */

const ROLES = ['read', 'run', 'admin'];
const STORED = 'penstock.token';
const PATIENCE_MS = 30_000;

export const caller = {
  /** @type {Role | null} Null until the server has let us in. */
  role: null,
  token: sessionStorage.getItem(STORED) ?? localStorage.getItem(STORED),
};

export class Problem extends Error {
  /** @param {number} status Zero if there was no reply. @param {string} detail */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/** @param {unknown} error @param {number[]} statuses */
export const hasStatus = (error, ...statuses) => error instanceof Problem && statuses.includes(error.status);

/** @param {Role} needed */
export const may = (needed) => ROLES.indexOf(caller.role ?? '') >= ROLES.indexOf(needed);

/**
 * @param {string} method
 * @param {string} path Below `/v1/`. It stays relative, so that a proxy may serve everything under a prefix.
 * @param {string} [body]
 * @returns {Promise<any>}
 */
export async function send(method, path, body) {
  const headers = new Headers(caller.token ? { authorization: `Bearer ${caller.token}` } : {});
  const reply = await fetch(`v1/${path}`, { method, headers, body, signal: AbortSignal.timeout(PATIENCE_MS) }).catch(() => {
    throw new Problem(0, 'the server does not answer');
  });
  const isJson = reply.headers.get('content-type')?.includes('json');
  const value = isJson ? parse(await reply.text(), reply.ok && /^instances\/[^/]+\/input$/.test(path)) : null;
  if (reply.status === 401) caller.role = null;
  if (!reply.ok) throw new Problem(reply.status, value?.detail ?? `the server answered ${reply.status}`);
  return value;
}

/** @param {string} path @param {Record<string, string>} query */
export const get = (path, query = {}) => send('GET', `${path}?${new URLSearchParams(query)}`.replace(/\?$/, ''));

/** Escapes each part of a name, such as a flow's `namespace/name`. @param {string} name */
export const escaped = (name) => name.split('/').map(encodeURIComponent).join('/');

export async function identify() {
  caller.role = (await get('caller')).role;
}

/** @param {string} token @param {boolean} isKept Whether it outlives the tab. */
export async function signIn(token, isKept) {
  signOut();
  if (!/^[!-~]+$/.test(token)) throw new Problem(401, 'a token is one word of letters, digits and punctuation');
  caller.token = token;
  await identify().catch((error) => {
    caller.token = null;
    throw error;
  });
  (isKept ? localStorage : sessionStorage).setItem(STORED, token);
}

export function signOut() {
  for (const storage of [localStorage, sessionStorage]) storage.removeItem(STORED);
  Object.assign(caller, { role: null, token: null });
}
