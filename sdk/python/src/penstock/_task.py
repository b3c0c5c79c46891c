"""What a runner's function is given, and the ways in which it can end."""

import operator
import threading
import traceback
from collections.abc import Callable, Mapping
from typing import Any

from ._duration import Duration, seconds
from ._json import encode, given
from ._types import Priority

_MAX_PROGRESS_BYTES = 64 * 1024
# Far more than the engine keeps, since the engine cannot hide a secret that was cut in two.
_MAX_TEXT_CHARACTERS = 256 * 1024


class Failure(Exception):
    """Raise this to fail with an error that a flow's `catch` can tell apart.

    `type` is a URI, or the short name of a standard error such as `validation`. `retry_after` is the least that a
    retry should wait: seconds, a `timedelta`, or text such as `10m`.
    """

    def __init__(
        self,
        detail: str,
        *,
        status: int | None = None,
        type: str | None = None,
        title: str | None = None,
        retry_after: Duration | None = None,
    ) -> None:
        super().__init__(detail)
        self.detail = detail
        self.status = None if status is None else operator.index(status)
        self.type = type
        self.title = title
        self.retry_after = None if retry_after is None else seconds(retry_after)


class Cancelled(BaseException):
    """Ends a cancelled function with no result. It is no `Exception`, so that `except Exception` lets it pass."""


class Deferred:
    """What `Task.defer` gives, so that a function can end with `return task.defer()`."""


class Task:
    """One attempt at a call, as its function sees it. Any thread may use it."""

    def __init__(self, attempt: Mapping[str, Any], cancel: threading.Event, report: Callable[[bytes], None]) -> None:
        self.token: str = attempt["token"]
        """Whoever has this can complete or fail the attempt."""
        self.idempotency_key: str = attempt["idempotency_key"]
        """The same in every attempt at this call, and in no other call."""
        self.attempt: int = attempt["attempt"]
        """1 at first, and higher after a retry or a runner's death."""
        self.last_progress: Any = attempt.get("last_progress")
        """What was last reported by a runner that died or gave the call back, or `None`."""
        self.instance: str = attempt["instance"]
        self.priority: Priority = attempt["priority"]
        self.pointer: str = attempt["task"]
        """The JSON Pointer of the task in its flow."""
        self.traceparent: str | None = attempt.get("traceparent")
        """The W3C context of the attempt's span, or `None` if the instance is in no trace."""
        self.tracestate: str | None = attempt.get("tracestate")
        self._cancel = cancel
        self._report = report
        self._is_deferred = False

    def __repr__(self) -> str:
        return f"<Task {self.pointer} of {self.instance}, attempt {self.attempt}>"

    @property
    def cancelled(self) -> bool:
        """Whether the function should stop, which it does by raising `Cancelled`."""
        return self._cancel.is_set()

    def sleep(self, seconds: float) -> None:
        """Blocks like `time.sleep`, but raises `Cancelled` as soon as the attempt is cancelled."""
        if self._cancel.wait(min(seconds, threading.TIMEOUT_MAX)):
            raise Cancelled

    def progress(self, value: object) -> None:
        """Reports any JSON of up to 64 KiB, without waiting. Of values in quick succession only the latest is sent."""
        encoded = encode(value)
        if len(encoded) > _MAX_PROGRESS_BYTES:
            raise ValueError(f"progress may have {_MAX_PROGRESS_BYTES} bytes of JSON, and this has {len(encoded)}")
        self._report(encoded)

    def defer(self) -> Deferred:
        """Leaves the attempt to `Client.complete` or `Client.fail` once the function returns, whatever it returns."""
        self._is_deferred = True
        return Deferred()


def error_fields(error: BaseException) -> dict[str, object]:
    """The protocol's `error` for an exception."""
    fields: dict[str, object]
    if isinstance(error, Failure):
        fields = given(type=_text(error.type), title=_text(error.title), detail=_text(error.detail))
        fields |= given(status=error.status, retry_after=error.retry_after)
    else:
        fields = given(title=type(error).__name__, detail=_text(error))
    if error.__traceback__ is not None:
        fields["traceback"] = _text("".join(traceback.format_exception(error)))
    return fields


def _text(value: object) -> str | None:
    if value is None:
        return None
    try:
        text = str(value)
    except Exception:
        text = f"<a {type(value).__name__} that cannot be printed>"
    return text[:_MAX_TEXT_CHARACTERS].encode(errors="backslashreplace").decode()
