// Sends CloudEvents. Each has its id before the first try, so the engine drops the repeat that a lost reply causes.

import { randomUUID } from 'node:crypto';

import type { AcceptedEvent } from '../records.js';
import type { Api } from './api.js';

/** A CloudEvent. Any other property is an extension attribute, with a name of `a-z` and `0-9` and a simple value. */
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

/** The engine takes any property for an attribute, so a misspelt one would send the event without what it holds. */
export function checkEvent({ data, data_base64, ...attributes }: CloudEvent): void {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === undefined) continue;
    const isSimple = typeof value !== 'object' || value === null || 'toJSON' in value;
    const isMeantAsData = name === 'payload' && data === undefined && data_base64 === undefined;
    if (isSimple && !isMeantAsData && /^[a-z0-9]+$/.test(name)) continue;
    const rule = 'an attribute has a name of a-z and 0-9, and is text, a number or a boolean';
    throw new TypeError(`an event cannot have this \`${name}\`; its payload goes in \`data\`, and ${rule}`);
  }
}

export function toEnvelope(event: CloudEvent): object {
  checkEvent(event);
  const { id = randomUUID(), source = '/penstock/client', ...rest } = event;
  return { specversion: '1.0', ...rest, id, source };
}

export async function sendEvents(
  api: Api,
  path: string,
  events: readonly CloudEvent[],
  signal: AbortSignal | undefined,
): Promise<AcceptedEvent[]> {
  const body = events.map(toEnvelope);
  return (await api.call<{ events: AcceptedEvent[] }>('POST', path, { body, idempotent: true, signal })).events;
}
