// @ts-check
// Finds instances by a filter whose `key` may be an id, or the end of one as lists show it. The API filters by neither.

import { get, getIfAny } from './api.js';
/** @import { Query } from './place.js' */
/** @import { Instance, Instances } from './wire.js' */

/** @typedef {Instances & { isCutShort?: boolean }} Found */

export const MOST_SEARCHED = 10_000;
const WHOLE_ID = /^[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}$/i;
const SHORT_ID = /^(?:…|\.\.\.)?([0-9a-f]{8,12})$/i;

/** Reads pages until one has an id with this end. @param {Query} filter @param {string} end @returns {Promise<Found>} */
async function scan(filter, end) {
  let cursor = '';
  for (let read = 0; read < MOST_SEARCHED; read += 1000) {
    /** @type {Instances} */
    const page = await get('instances', { ...filter, limit: '1000', cursor });
    const instances = page.instances.filter((it) => it.id.endsWith(end));
    if (instances.length || !page.next_cursor) return { instances, next_cursor: null };
    cursor = page.next_cursor;
  }
  return { instances: [], next_cursor: null, isCutShort: true };
}

/** The server judges the other filters, on the instances of the same millisecond. @param {Query} filter @param {string} id */
async function byId(filter, id) {
  /** @type {Instance | null} */
  const one = await getIfAny(`instances/${id}`);
  if (!one) return [];
  const around = { created_after: one.created_at, created_before: new Date(Date.parse(one.created_at) + 1).toISOString() };
  return (await scan({ ...around, ...filter }, one.id)).instances;
}

/** Gives a function that finds the page as it then is. @param {Query} query @returns {() => Promise<Found>} */
export function searchFor(query) {
  const { key = '', ...others } = query;
  const end = SHORT_ID.exec(key)?.[1].toLowerCase();
  /** @type {Found | undefined} The scan is costly, so refreshes only read again what it has found. */
  let scanned;
  return async () => {
    /** @type {Instances} */
    const page = await get('instances', { limit: '50', ...query });
    if (page.instances.length) return page;
    if (end) scanned ??= await scan(others, end);
    const ids = WHOLE_ID.test(key) ? [key] : (scanned?.instances.map((it) => it.id) ?? []);
    return { ...page, ...scanned, instances: (await Promise.all(ids.map((id) => byId(others, id)))).flat() };
  };
}
