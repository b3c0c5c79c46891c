"""What the client and the runner raise. Each error can be pickled, so it can leave a process pool."""

from typing import Any

from ._json import decode
from ._types import Fault, Instance


class PenstockError(Exception):
    """The base of the errors that come from the engine, or from the way to it."""


class ApiError(PenstockError):
    """A request failed. `status` is `None` if no reply came, and `problem` is the reply's RFC 9457 body."""

    def __init__(self, detail: str, status: int | None = None, problem: dict[str, Any] | None = None) -> None:
        super().__init__(detail)
        self.status = status
        self.problem = problem or {}


class Invalid(ApiError):
    """The request is malformed or too large."""


class Unauthorized(ApiError):
    """The token is missing or unknown, or its role does not allow the request."""


class NotFound(ApiError):
    """There is no such flow, instance or attempt."""


class Conflict(ApiError):
    """The request does not fit what is stored, such as a key with another input."""


class Unavailable(ApiError):
    """No host could serve the request. Unless the status is 429, the request may have taken effect."""


class InstanceFaulted(PenstockError):
    """The instance whose result was asked for has faulted with `error`."""

    def __init__(self, instance: Instance) -> None:
        super().__init__(instance)
        self.instance = instance
        self.error: Fault = instance["error"] or {"type": "about:blank", "status": 500}

    def __str__(self) -> str:
        cause = ": ".join(filter(None, [self.error.get("title"), self.error.get("detail")])) or self.error["type"]
        return f"the instance {self.instance['id']} of {self.instance['flow']} faulted: {cause}"


class InstanceCancelled(PenstockError):
    """The instance whose result was asked for was cancelled."""

    def __init__(self, instance: Instance) -> None:
        super().__init__(instance)
        self.instance = instance

    def __str__(self) -> str:
        return f"the instance {self.instance['id']} of {self.instance['flow']} was cancelled"


_BY_STATUS: dict[int, type[ApiError]] = {
    **dict.fromkeys([400, 413, 415, 422], Invalid),
    **dict.fromkeys([401, 403], Unauthorized),
    404: NotFound,
    **dict.fromkeys([409, 423], Conflict),
    **dict.fromkeys([408, 429, *range(500, 600)], Unavailable),
}


def refusal(status: int, body: bytes) -> ApiError:
    """The error for a reply that is not a success. The reply may be a proxy's, and so need not be a problem."""
    try:
        problem = dict(decode(body))
    except (TypeError, ValueError):
        problem = {}
    fallback = "the reply is a redirect, which is not followed" if 300 <= status < 400 else "the reply gives no reason"
    return _BY_STATUS.get(status, ApiError)(f"{problem.get('detail') or fallback} (HTTP {status})", status, problem)
