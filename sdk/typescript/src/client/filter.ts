// The conditions of a listing or a count.

import type { Priority, Status } from '../records.js';
import type { RequestOptions } from './api.js';

/** Text is RFC 3339, a date in UTC, or a duration before now, as in `2h`. */
type Moment = Date | string | undefined;

export interface Filter {
  /** One, or several with commas between them. */
  namespace?: string | undefined;
  /** `namespace/name`, or `namespace/name@version`. */
  flow?: string | undefined;
  version?: string | undefined;
  status?: Status | undefined;
  priority?: Priority | undefined;
  key?: string | undefined;
  /** A task at which the instance now waits. */
  task?: string | undefined;
  /** An id, or at least its last 8 digits. */
  id?: string | undefined;
  parent?: string | undefined;
  rerunOf?: string | undefined;
  /** As a count by `error` names it. */
  error?: string | undefined;
  labels?: Record<string, string> | undefined;
  suspending?: boolean | undefined;
  createdAfter?: Moment;
  createdBefore?: Moment;
  finishedAfter?: Moment;
  finishedBefore?: Moment;
}

export interface AuditFilter extends Pick<Filter, 'namespace'> {
  actor?: string | undefined;
  action?: string | undefined;
  target?: string | undefined;
  /** `namespace/name`. */
  flow?: string | undefined;
  after?: Moment;
  before?: Moment;
}

/**
 * A mistake must not match everything. So an unknown condition is passed on for the engine to refuse, and an empty one,
 * which the engine would ignore, is refused here.
 */
export function toQuery(filter: Filter & AuditFilter): NonNullable<RequestOptions['query']> {
  const { labels = {}, rerunOf, createdAfter, createdBefore, finishedAfter, finishedBefore, ...rest } = filter;
  for (const [name, value] of Object.entries<unknown>({ ...filter })) {
    const isEmpty = value === '' || (Array.isArray(value) && value.join('') === '');
    if (isEmpty) throw new TypeError(`the filter's \`${name}\` is empty; leave it out to match everything`);
  }
  for (const [name, value] of Object.entries<unknown>(labels)) {
    if ((value ?? '') === '') throw new TypeError(`the filter's label \`${name}\` has no value`);
  }
  return {
    rerun_of: rerunOf,
    created_after: createdAfter,
    created_before: createdBefore,
    finished_after: finishedAfter,
    finished_before: finishedBefore,
    ...rest,
    ...Object.fromEntries(Object.entries(labels).map(([name, value]) => [`label.${name}`, value])),
  };
}
