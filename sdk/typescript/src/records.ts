// What the HTTP API replies with. Fields have the API's own names, so its manual applies. Times are RFC 3339.

export type Priority = 'high' | 'medium' | 'low';

export type Status = 'pending' | 'running' | 'waiting' | 'suspended' | 'cancelled' | 'faulted' | 'completed';

/** An error as a flow's `catch` sees it. */
export interface Fault {
  type: string;
  status: number;
  title?: string;
  detail?: string;
  /** The JSON Pointer of the task that failed. */
  instance?: string;
  traceback?: string;
}

export interface Instance {
  id: string;
  /** `namespace/name`. */
  flow: string;
  version: string;
  digest: string;
  key: string | null;
  status: Status;
  priority: Priority;
  host: string | null;
  waiting_for: Wait[];
  preemptions: number;
  output: unknown;
  error: Fault | null;
  created_at: string;
  /** When it is to begin, while it waits for that time. */
  start_at: string | null;
  /** The time that it stands for, if it is a run of a schedule. */
  scheduled_at: string | null;
  started_at: string | null;
  finished_at: string | null;
  parent: string | null;
  rerun_of: string | null;
  migrating_to: string | null;
  fairness_key: string | null;
  labels: Record<string, string>;
  cancelling: boolean;
  suspending: boolean;
}

/** A task at which an instance waits. */
export interface Wait {
  task: string;
  kind: 'action' | 'event' | 'timer' | 'retry' | 'child' | 'limit' | 'runner' | 'start' | 'debounce' | 'singleton';
  /** When its task began. */
  since?: string;
  until: string | null;
  child?: string;
  limit?: string;
  /** The key of that limit, or of the flow's `singleton` or `debounce`. */
  key?: string;
  /** The instance whose turn it is at that singleton key. */
  behind?: string;
  pool?: string;
}

/** The run that stands for one of a schedule's times. */
export interface ScheduledRun {
  scheduled_at: string;
  id: string;
  /** False if the schedule, or an earlier backfill, had made it. */
  new: boolean;
}

/** An instance's data as of its last checkpoint. */
export interface State {
  context: unknown;
  tasks: TaskState[];
  /** The completed tasks that a cancel would undo, if there are any. */
  undoable?: Undoable[];
}

export interface Undoable {
  task: string;
  /** How many of its runs a cancel would undo. */
  count: number;
}

export interface TaskState {
  task: string;
  input?: unknown;
  /** The passes of a loop. */
  progress: { done: number; total: number } | null;
  /** Present while the task awaits a runner. */
  attempt?: AttemptState | null;
}

export interface AttemptState {
  pool: string;
  function: string;
  status: 'waiting' | 'paused' | 'running' | 'deferred';
  runner: string | null;
  /** What the function last gave to `task.progress`. */
  progress: unknown;
}

/** A task that has ended, a failed attempt, or an operator's command. */
export interface HistoryEntry {
  task: string;
  kind: string;
  status: 'completed' | 'skipped' | 'faulted' | 'cancelled' | 'retrying';
  output?: unknown;
  output_omitted: boolean;
  sent?: unknown;
  actor?: string;
  reason?: string;
  detail?: string;
  error: Fault | null;
  retry_at: string | null;
  started_at: string;
  finished_at: string;
}

export interface Count {
  count: number;
  groups?: Record<string, number>;
}

export interface AcceptedEvent {
  id: string;
  source: string;
  /** The event was already stored, perhaps by an earlier try of the same call. */
  duplicate: boolean;
}

export interface Deployment {
  flow: string;
  version: string;
  changed: boolean;
  promoted: boolean;
  advice: Diagnostic[];
  /** The names in its `use.secrets` that are not set on the host that answered, if there are any. */
  missing_secrets?: string[];
}

/** An error in a flow's file, or advice on it. */
export interface Diagnostic {
  severity: string;
  code: string | null;
  message: string;
  help: string | null;
  task: string | null;
  line: number;
  column: number;
}

/** A change that was made through the API or the command line. */
export interface AuditEntry {
  at: string;
  actor: string;
  action: string;
  target: string;
  flow: string | null;
  detail: string | null;
  reason: string | null;
}

export interface RunnerRecord {
  id: string;
  pool: string;
  functions: string[];
  slots: number;
  running: number;
  seen_at: string;
}

/** Why the API refused a request, as an RFC 9457 problem. */
export interface Problem {
  type: string;
  title: string;
  status: number;
  detail: string;
  /** For a flow that does not load. */
  diagnostics?: Diagnostic[];
  /** For a migration that does not fit. */
  conflicts?: { task: string; problem: string; remedy: string }[];
  /** For a batch: the first item that was refused, counted from 0. */
  index?: number;
  /** For a batch that was started in part: each start's instance, or null where it was refused. */
  started?: (string | null)[];
}
