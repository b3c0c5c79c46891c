// @ts-check
// Finds instances by a filter whose `key` may be an id, or the end of one as lists show it.

import { get } from './api.js';
/** @import { Query } from './place.js' */
/** @import { Instances } from './wire.js' */

const WHOLE_ID = /^[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}$/i;
const SHORT_ID = /^(…|\.\.\.)?[0-9a-f]{8,12}$/i;

/** The id of the instance that a short id stands for. Any other text stays as it is. @param {string} text @returns {Promise<string>} */
export const wholeId = async (text) => (SHORT_ID.test(text) && (await get('instances', { id: text })).instances[0]?.id) || text;

/** Gives a function that finds the page as it then is. @param {Query} query @returns {() => Promise<Instances>} */
export function searchFor(query) {
  const { key = '', ...others } = query;
  let id = WHOLE_ID.test(key) || SHORT_ID.test(key) ? key : '';
  return async () => {
    /** @type {Instances} */
    const byKey = await get('instances', { limit: '50', ...query });
    if (byKey.instances.length || !id) return byKey;
    /** @type {Instances} */
    const byId = await get('instances', { limit: '50', ...others, id });
    // The server reads every id to find an end, so refreshes ask only for what it has found.
    if (SHORT_ID.test(id) && byId.instances.length < 2) id = byId.instances[0]?.id ?? '';
    return byId;
  };
}
