// What the application's thread and the worker thread tell each other.

import type { Connection } from '../connection.js';
import type { Priority, Problem } from '../records.js';

export interface ExchangeSettings extends Connection {
  id: string;
  pool: string;
  functions: string[];
  slots: number;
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
}

/** The JSON member that goes beside a result's token, such as `"output":7`, or null to give the attempt back. */
export type Outcome = string | null;

export const DEFERRED: Outcome = '"deferred":true';

export type ToWorker =
  | { kind: 'ended'; outcomes: [token: string, outcome: Outcome][] }
  | { kind: 'progress'; token: string; json: string }
  | { kind: 'drain'; timeout: number };

export type FromWorker =
  | { kind: 'connected' }
  | { kind: 'attempts'; attempts: Attempt[] }
  | { kind: 'cancels'; tokens: string[]; reason: string }
  | { kind: 'log'; message: string }
  | { kind: 'left'; unsent: number }
  | { kind: 'refused'; problem: Problem };
