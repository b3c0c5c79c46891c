// @ts-check
// The forms that move instances to another version of their flow.

import { send } from '../api.js';
import { h } from '../dom.js';
import { count } from '../format.js';
import { withinNamespace } from '../namespace.js';
import { go, href } from '../place.js';
import { finished, startOperation } from './bulk.js';
import { tellDone } from './dialog.js';
import { choiceField, mapField, reasonField, requestBody, taskMap } from './fields.js';
import { groupList } from './groups.js';
/** @import { Flow, Instance } from '../wire.js' */
/** @import { Form } from './dialog.js' */

/** @param {string[]} versions From the lowest. @param {string} from */
const fields = (versions, from) => [
  choiceField('version', 'To the version', versions.filter((it) => it !== from).toReversed().map((it) => [it])),
  mapField(),
  reasonField(),
];

/** A dry run comes first, and its result is what the reader confirms. @param {Flow} flow @returns {Form} */
export const migrateAllForm = ({ flow, version: from, versions }) => ({
  title: `Move the instances of ${flow} away from ${from}`,
  body: fields(versions, from),
  verb: 'Dry run',
  async use({ version, map, reason }) {
    const migration = { command: 'migrate', version, map: taskMap(map) };
    const filter = withinNamespace({ flow, version: from });
    const none = `No instance of ${from} is under way. To move those of another version, choose that version on the flow’s page.`;
    const trial = await finished(await startOperation({ ...migration, dry_run: true }, filter, reason));
    return {
      title: `${count(trial.done, 'instance')} would move to ${version}`,
      body: [h('p', {}, trial.done + trial.skipped > 0 ? 'Nothing has changed yet. Those that do not fit stay as they are.' : none), groupList(trial.groups)],
      verb: trial.done > 0 ? `Migrate ${count(trial.done, 'instance')}` : undefined,
      async use() {
        await startOperation(migration, { ...filter, created_before: trial.created_at }, reason);
        go(href('operations'));
      },
    };
  },
});

/** One instance moves whole or not at all, and a refusal names its conflicts, so it needs no dry run. @param {Instance} instance @param {Flow} flow @returns {Form} */
export function migrateForm({ id, version: from }, { versions }) {
  const title = `Migrate this instance from ${from}`;
  if (versions.every((it) => it === from)) return { title, body: h('p', {}, 'No other version of its flow is deployed.') };
  return {
    title,
    body: fields(versions, from),
    verb: 'Migrate',
    async use({ version, map, reason }) {
      const { migrating_to } = await send('POST', `instances/${id}/migrate`, requestBody({ version, map: taskMap(map), reason }));
      await tellDone(migrating_to ? `It moves to ${version} as soon as it can.` : `Migrated to ${version}.`);
    },
  };
}
