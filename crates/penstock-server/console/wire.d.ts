// The API's replies, as far as the console reads them. `src/wire/` defines them.

export type Level = 'high' | 'medium' | 'low';
export type Role = 'read' | 'run' | 'deploy' | 'admin';
export type Status = 'pending' | 'running' | 'waiting' | 'suspended' | 'cancelled' | 'faulted' | 'completed';

export interface Caller { role: Role; name: string; namespaces?: string[] }

export interface Fault { type: string; status: number; title?: string; detail?: string; instance?: string }
export interface Wait { task: string; kind: string; since?: string; until: string | null; child?: string; limit?: string; pool?: string; key?: string; behind?: string }

export interface Instance {
  id: string; flow: string; version: string; digest: string; key: string | null;
  status: Status; priority: Level; host: string | null; waiting_for: Wait[]; preemptions: number;
  output: unknown; error: Fault | null; cancelling: boolean; suspending: boolean;
  created_at: string; start_at: string | null; scheduled_at: string | null; started_at: string | null; finished_at: string | null;
  parent: string | null; rerun_of: string | null; migrating_to: string | null; fairness_key: string | null; labels: Record<string, string>;
}
export interface Instances { instances: Instance[]; next_cursor: string | null }

export interface Group { count: number; tasks: string[]; reason: string | null; conflicts: { problem: string; remedy: string }[]; examples: string[] }
export interface Operation {
  id: string; command: string; filter: { labels: Record<string, string> } & Record<string, unknown>; version: string | null; dry_run: boolean;
  actor: string; reason: string | null; status: string; total: number; done: number; skipped: number; groups: Group[];
  created_at: string; finished_at: string | null;
}

export interface Entry {
  task: string; kind: string; status: string; output?: unknown; output_omitted?: boolean; error: Fault | null;
  retry_at: string | null; started_at: string; finished_at: string;
  sent?: unknown; actor?: string; reason?: string; detail?: string;
}
export interface History { history: Entry[]; next_cursor: string | null }
export interface Span { kind: string; from: string; to: string | null }
export interface Timeline { spans: Span[]; truncated: boolean }

export interface ExpectedEvent { type: string | null; attributes?: Record<string, unknown>; correlations: Record<string, unknown>; read_from?: Record<string, string> }
export interface Reason {
  kind: string; task: string | null; text: string; attempt?: number; last_error?: Fault; due_at?: string;
  events?: ExpectedEvent[];
  child?: string; limit?: string; key?: string; behind?: string; pool?: string; level?: Level; runnable?: boolean;
}
export interface Explanation { summary: string; reasons: Reason[] }

export interface State {
  context: unknown;
  tasks: {
    task: string; input?: unknown; progress: { done: number; total: number } | null;
    attempt?: { pool: string; function: string; status: string; runner: string | null; progress: unknown };
  }[];
}

export interface Task {
  task: string; name: string; kind: string; detail: string | null; condition: string | null;
  lists: { role: string; tasks: Task[] }[];
  edges: { to: string; label: string | null }[];
}
export interface Schema {
  type?: string | string[]; required?: string[]; properties?: Record<string, Schema>; default?: unknown; enum?: unknown[];
  title?: string; description?: string;
}
export interface Definition { flow: string; version: string; input_schema: Schema | null; tasks: Task[] }
export interface Version { flow: string; version: string; digest: string; deployed_at: string; promoted: boolean; disabled: boolean }
export interface Flow extends Version { versions: string[]; needs: string[]; confined_to?: string[]; source: string }

export interface Load {
  queued: number; running: number; oldest_wait_seconds: number;
  started: number; completed: number; faulted: number; preemptions: number;
}
export interface Point { at: string; levels: Record<Level, Load> }
export interface Activity {
  step_seconds: number; points: Point[]; latest: Point | null;
  workers: { total: number; busy: number; background: number; background_busy: number };
}
export interface Advice {
  advice: { code: string; title: string; evidence: string; remedy: string; flow?: string | null }[];
  silenced: string[];
}
export interface Host { name: string; version: string; format: number; background_workers: number; offers: string[]; loaded: number; joined_at: string }

export interface Runner { id: string; pool: string; namespaces?: string[]; functions: string[]; slots: number; running: number; seen_at: string }
export interface Pool {
  name: string; runners: number; slots: number; running: number;
  waiting: Record<Level, number>; oldest_waiting_at: string | null; unserved: Record<string, number>;
}

export interface Limit {
  name: string; concurrency: number | null; rate: string | null; paused: boolean; held: number;
  waiting: Record<Level, number>; oldest_waiting_at: string | null; waiters: string[]; keys: { key: string }[];
}
export interface Schedule {
  flow: string; version: string; trigger: string; paused: boolean;
  next_at: string | null; last_instance: string | null; last_at: string | null; skipped: number;
}
export interface Delivery { instance: string; consumed: boolean; started: boolean; dropped: boolean; deleted: boolean }
export interface Event {
  id: string; source: string; type: string; received_at: string; published: boolean;
  matched: Delivery[]; more_matched: boolean; starting: string[]; event: { subject?: string };
}
export interface AuditEntry { at: string; actor: string; action: string; target: string; flow: string | null; detail: string | null; reason: string | null }
export interface AuditEntries { entries: AuditEntry[]; next_cursor: string | null }
export interface Events { events: Event[]; next_cursor: string | null }
