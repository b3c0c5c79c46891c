"""Runs Python functions and flows for Penstock, and starts, reads and commands instances."""

from ._async import AsyncClient, AsyncHandle
from ._client import Client
from ._errors import (
    ApiError,
    Conflict,
    InstanceCancelled,
    InstanceFaulted,
    Invalid,
    NotFound,
    PenstockError,
    Unauthorized,
    Unavailable,
)
from ._flow import AsyncFlow, Flow
from ._flow_errors import FlowCancelled, StepFailed
from ._handle import Handle
from ._runner import Runner
from ._step import Retry, Step
from ._task import Cancelled, Deferred, Failure, Task
from ._types import (
    AcceptedEvent,
    AuditEntry,
    AuditFilter,
    Deployment,
    Event,
    Fault,
    Filter,
    HistoryEntry,
    Instance,
    Priority,
    RunnerInfo,
    ScheduledRun,
    Start,
    State,
    Status,
)

__all__ = [
    "AcceptedEvent",
    "ApiError",
    "AsyncClient",
    "AsyncFlow",
    "AsyncHandle",
    "AuditEntry",
    "AuditFilter",
    "Cancelled",
    "Client",
    "Conflict",
    "Deferred",
    "Deployment",
    "Event",
    "Failure",
    "Fault",
    "Filter",
    "Flow",
    "FlowCancelled",
    "Handle",
    "HistoryEntry",
    "Instance",
    "InstanceCancelled",
    "InstanceFaulted",
    "Invalid",
    "NotFound",
    "PenstockError",
    "Priority",
    "Retry",
    "Runner",
    "RunnerInfo",
    "ScheduledRun",
    "Start",
    "State",
    "Status",
    "Step",
    "StepFailed",
    "Task",
    "Unauthorized",
    "Unavailable",
]
