// Sends CloudEvents. Each has its id before the first try, so the engine drops the repeat that a lost reply causes.

import { randomUUID } from 'node:crypto';

import type { AcceptedEvent } from '../records.js';
import type { Abortable, Api } from './api.js';

/** A CloudEvent. Any other property is an extension attribute. */
export interface CloudEvent {
  type: string;
  data?: unknown;
  /** An event with the `source` and `id` of an earlier one is dropped. The default is random. */
  id?: string | undefined;
  /** The default is `/penstock/client`. */
  source?: string | undefined;
  subject?: string | undefined;
  [attribute: string]: unknown;
}

export function toEnvelope({ id = randomUUID(), source = '/penstock/client', ...rest }: CloudEvent): object {
  return { specversion: '1.0', ...rest, id, source };
}

export async function sendEvents(
  api: Api,
  path: string,
  events: readonly CloudEvent[],
  { signal }: Abortable,
): Promise<AcceptedEvent[]> {
  const body = events.map(toEnvelope);
  return (await api.call<{ events: AcceptedEvent[] }>('POST', path, { body, idempotent: true, signal })).events;
}
