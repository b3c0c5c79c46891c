"""Runs Python functions for Penstock's flows, and starts, reads and commands their instances."""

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
from ._handle import Handle
from ._runner import Runner
from ._task import Cancelled, Deferred, Failure, Task
from ._types import (
    AcceptedEvent,
    Deployment,
    Fault,
    Filter,
    HistoryEntry,
    Instance,
    Priority,
    RunnerInfo,
    Start,
    State,
    Status,
)

__all__ = [
    "AcceptedEvent",
    "ApiError",
    "AsyncClient",
    "AsyncHandle",
    "Cancelled",
    "Client",
    "Conflict",
    "Deferred",
    "Deployment",
    "Failure",
    "Fault",
    "Filter",
    "Handle",
    "HistoryEntry",
    "Instance",
    "InstanceCancelled",
    "InstanceFaulted",
    "Invalid",
    "NotFound",
    "PenstockError",
    "Priority",
    "Runner",
    "RunnerInfo",
    "Start",
    "State",
    "Status",
    "Task",
    "Unauthorized",
    "Unavailable",
]
