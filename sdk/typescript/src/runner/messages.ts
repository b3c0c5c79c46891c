// What the application's thread and the worker thread tell each other.

import type { Connection } from '../connection.js';
import type { WireError } from '../flows/errors.js';
import type { Priority, Problem } from '../records.js';

export interface ExchangeSettings extends Connection {
  id: string;
  pool: string;
  functions: string[];
  slots: number;
  /** The body of the request that registers the runner's flows, if it has any. */
  registration: string | undefined;
}

/** An attempt, as the protocol gives it. */
export interface Attempt {
  token: string;
  function: string;
  input: unknown;
  idempotency_key: string;
  attempt: number;
  last_progress: unknown;
  priority: Priority;
  instance: string;
  task: string;
  /** For a flow: how many entries its journal has. */
  journal?: number;
  traceparent?: string;
  tracestate?: string;
}

/** An entry of a flow's journal. */
export interface Entry {
  id?: string;
  took?: number;
  output?: unknown;
  error?: WireError;
  retry_in?: number;
  begin?: unknown;
  abandon?: boolean;
  cancel?: boolean;
  retry?: string | null;
  from?: number;
  leave?: string;
  scheduled_at?: string;
}

/** What a reply tells of one flow. */
export interface JournalPage {
  token: string;
  after: number;
  entries?: Entry[];
  length: number;
  yield?: boolean;
}

/** The JSON member that goes beside a result's token, such as `"output":7`, or null to give the attempt back. */
export type Outcome = string | null;

export const DEFERRED: Outcome = '"deferred":true';
export const YIELDED = '"pause":{}';

/** What has happened in one turn of the application's event loop. The lists apply in this order. */
export interface News {
  /** How many deliveries, which are messages with attempts or pages, the application's thread has acted on so far. */
  deliveries: number;
  /** Flows that have just come, each with the number of entries that the runner already has. */
  follows: [token: string, seen: number][];
  entries: [token: string, json: string][];
  outcomes: [token: string, outcome: Outcome][];
  pauses: [token: string, seen: number | undefined][];
}

export type ToWorker =
  | ({ kind: 'news' } & News)
  | { kind: 'progress'; token: string; json: string }
  | { kind: 'drain'; timeout: number };

export type FromWorker =
  | { kind: 'connected' }
  | { kind: 'attempts'; attempts: Attempt[] }
  | { kind: 'pages'; pages: JournalPage[] }
  | { kind: 'cancels'; tokens: string[]; reason: string }
  | { kind: 'log'; message: string }
  | { kind: 'left'; unsent: number }
  | { kind: 'refused'; problem: Problem };
