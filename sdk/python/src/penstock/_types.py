"""The shapes of the HTTP API's bodies. They are plain dictionaries, so a later engine's new fields are kept."""

from datetime import datetime
from typing import Any, Literal, TypedDict

from ._duration import Duration

Priority = Literal["high", "medium", "low"]
Status = Literal["pending", "running", "waiting", "suspended", "cancelled", "faulted", "completed"]
Mode = Literal["background", "foreground"]


class _Fault(TypedDict):
    type: str
    status: int


class Fault(_Fault, total=False):
    """A flow's error. `instance` is the JSON Pointer of the task that failed."""

    title: str
    detail: str
    instance: str
    traceback: str


class _Wait(TypedDict):
    task: str
    kind: str
    until: str | None


class Wait(_Wait, total=False):
    since: str
    child: str
    limit: str
    key: str
    behind: str
    pool: str


class Instance(TypedDict):
    id: str
    flow: str
    version: str
    digest: str
    key: str | None
    status: Status
    priority: Priority
    host: str | None
    waiting_for: list[Wait]
    preemptions: int
    output: Any
    error: Fault | None
    created_at: str
    start_at: str | None
    scheduled_at: str | None
    started_at: str | None
    finished_at: str | None
    parent: str | None
    rerun_of: str | None
    migrating_to: str | None
    fairness_key: str | None
    labels: dict[str, str]
    cancelling: bool
    suspending: bool


class _Event(TypedDict):
    type: str


class Event(_Event, total=False):
    """The CloudEvent of a start. One with the `source` and `id` of an earlier event is dropped."""

    data: Any
    id: str
    source: str
    subject: str


class _Start(TypedDict):
    flow: str


class Start(_Start, total=False):
    """One start of a batch."""

    input: Any
    key: str
    priority: Priority
    fairness_key: str
    fairness_weight: int
    start_at: str | datetime
    delay: Duration
    event: Event
    mode: Mode
    traceparent: str


class Filter(TypedDict, total=False):
    """The conditions of a listing. A time as text is RFC 3339, a date, or a duration before now, as in `2h`."""

    # One, or several with commas between them.
    namespace: str
    flow: str
    version: str
    status: Status
    priority: Priority
    key: str
    task: str
    # An id, or at least its last 8 digits.
    id: str
    parent: str
    rerun_of: str
    # As a count by `error` names it.
    error: str
    labels: dict[str, str]
    suspending: bool
    created_after: str | datetime
    created_before: str | datetime
    finished_after: str | datetime
    finished_before: str | datetime


class AuditFilter(TypedDict, total=False):
    """The conditions of a listing of the audit log. Namespaces and times are written as in a `Filter`."""

    actor: str
    action: str
    target: str
    flow: str
    namespace: str
    after: str | datetime
    before: str | datetime


class AuditEntry(TypedDict):
    at: str
    actor: str
    action: str
    target: str
    flow: str | None
    detail: str | None
    reason: str | None


class _HistoryEntry(TypedDict):
    task: str
    kind: str
    status: str
    output_omitted: bool
    error: Fault | None
    retry_at: str | None
    started_at: str
    finished_at: str


class HistoryEntry(_HistoryEntry, total=False):
    output: Any
    sent: Any
    actor: str
    reason: str
    detail: str


class LoopProgress(TypedDict):
    done: int
    total: int


class AttemptState(TypedDict):
    pool: str
    function: str
    status: Literal["waiting", "paused", "running", "deferred"]
    runner: str | None
    progress: Any


class _TaskState(TypedDict):
    task: str
    progress: LoopProgress | None


class TaskState(_TaskState, total=False):
    input: Any
    attempt: AttemptState


class Undoable(TypedDict):
    """A completed task, and how many of its runs a cancel would undo."""

    task: str
    count: int


class _State(TypedDict):
    context: Any
    tasks: list[TaskState]


class State(_State, total=False):
    undoable: list[Undoable]


class AcceptedEvent(TypedDict):
    id: str
    source: str
    duplicate: bool


class ScheduledRun(TypedDict):
    scheduled_at: str
    id: str
    new: bool


class _Deployment(TypedDict):
    flow: str
    version: str
    changed: bool
    promoted: bool
    advice: list[dict[str, Any]]


class Deployment(_Deployment, total=False):
    """`missing_secrets` has the names in the flow's `use.secrets` that are not set on the host that answered."""

    missing_secrets: list[str]


class RunnerInfo(TypedDict):
    id: str
    pool: str
    functions: list[str]
    slots: int
    running: int
    seen_at: str
