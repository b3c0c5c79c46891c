"""One try of a step: what its function is given, where it runs, and how it ends."""

import asyncio
import contextvars
import hashlib
import inspect
import operator
import threading
import uuid
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from . import _tracing
from ._duration import Duration, seconds
from ._function import takes_step
from ._json import encode_exact
from ._protocol import error_result, exception_result
from ._task import Cancelled, Failure

# The id of the step whose function is running.
current_step: contextvars.ContextVar[str | None] = contextvars.ContextVar("penstock_step", default=None)

# The `traceparent` and `tracestate` of an attempt.
Trace = tuple[str | None, str | None]


class NestedCall(RuntimeError):
    """A step has made a call of its flow. No retry could mend that."""


@dataclass(frozen=True)
class Retry:
    """A step is tried up to `attempts` times in all. The first pause is `delay`, and each is `factor` times the last.

    No pause is longer than `max_delay`, which by default is an hour, or `delay` if that is longer.

    `when` gets the step's exception, and tells whether to try again. For a try that timed out, it gets a
    `Failure` with the type `timeout` and the status 408.
    """

    attempts: int = 3
    delay: Duration = 1.0
    factor: float = 2.0
    max_delay: Duration | None = None
    when: Callable[[BaseException], bool] | None = None

    def __post_init__(self) -> None:
        if operator.index(self.attempts) < 1 or not self.factor >= 1:
            raise ValueError("a retry's attempts and factor must be at least 1")
        # Either would give a true value for every error.
        if isinstance(self.when, type) or inspect.iscoroutinefunction(self.when):
            raise TypeError("`when` must be a plain function, such as `lambda error: isinstance(error, KeyError)`")
        self.pause_after(1)

    def pause_after(self, tries: int) -> float:
        """The seconds between this many failed tries and the next."""
        delay = seconds(self.delay)
        most = max(delay, 3600.0) if self.max_delay is None else seconds(self.max_delay)
        try:
            return min(delay * float(self.factor) ** (tries - 1), most)
        except OverflowError:
            return most if delay else 0.0


class Step:
    """One try of a step, as its function sees it. Any thread may use it."""

    def __init__(self, id: str, flow_key: str, attempt: int, trace: Trace, cancel: threading.Event) -> None:
        self.id = id
        """The step's name and count, as in `reserve#1`."""
        self.attempt = attempt
        """1 at first, and higher after each try that failed."""
        self.traceparent = trace[0]
        """The W3C context of the span of the flow's attempt, or `None` if the instance is in no trace."""
        self.tracestate = trace[1]
        self._flow_key = flow_key
        self._cancel = cancel

    def __repr__(self) -> str:
        return f"<Step {self.id}, attempt {self.attempt}>"

    @property
    def idempotency_key(self) -> str:
        """The same in every try of this step, after a crash or a `retry` too. It is new after the step's undo."""
        return str(uuid.UUID(hashlib.sha256(f"{self._flow_key}\n{self.id}".encode()).hexdigest()[:32]))

    @property
    def cancelled(self) -> bool:
        """Whether the function should stop, which it does by raising `Cancelled`."""
        return self._cancel.is_set()

    def sleep(self, seconds: float) -> None:
        """Blocks like `time.sleep`, but raises `Cancelled` as soon as the step should stop."""
        if self._cancel.wait(min(seconds, threading.TIMEOUT_MAX)):
            raise Cancelled


StepFunction = Callable[[], object] | Callable[[Step], object]
# Gives the function to run for a step's name and its own function.
Stubs = Callable[[str, StepFunction], StepFunction]


@dataclass(frozen=True)
class StepPlan:
    """What `flow.step` was given."""

    function: Callable[..., object]
    retry: Retry | None
    timeout: float | None
    limit: str | Mapping[str, object] | None
    context: contextvars.Context
    # A plain flow's step keeps to the flow's thread where it can, so that it may use what is bound to that thread.
    is_inline: bool


@dataclass(frozen=True)
class Ending:
    result: bytes
    is_failure: bool = True
    may_retry: bool = False
    retry_after: float = 0.0
    # The event loop cancelled the function, as a loop that shuts down does.
    is_interruption: bool = False


class Try:
    """The function is called on a thread. If it gives an awaitable, that goes on to the runner's event loop."""

    def __init__(
        self,
        id: str,
        plan: StepPlan,
        flow_key: str,
        number: int,
        trace: Trace,
        began_at: float,
        loop: asyncio.AbstractEventLoop,
        on_end: Callable[["Try", Ending], None],
    ) -> None:
        self.plan, self.began_at = plan, began_at
        self.is_overdue = False
        self._cancel = threading.Event()
        self.step = Step(id, flow_key, number, trace, self._cancel)
        self._loop, self._on_end = loop, on_end
        self._task: asyncio.Task[None] | None = None

    def run(self) -> None:
        self.plan.context.copy().run(self._call)

    def timeout_ending(self) -> Ending:
        """This calls the retry's `when`, so the caller must hold no lock."""
        detail = f"the step {self.step.id} did not end within {self.plan.timeout:g} s"
        failure = Failure(detail, type="timeout", status=408, title="The step timed out")
        return self.plan.context.copy().run(self._raised, failure)

    def stop(self) -> None:
        if not self._cancel.is_set():
            self._cancel.set()
            # The loop may be the user's, and closed.
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(lambda: self._task and self._task.cancel())

    def _call(self) -> None:
        current_step.set(self.step.id)
        function = self.plan.function
        try:
            self.step.sleep(0)
            _tracing.enter(self.step.traceparent, self.step.tracestate)
            value = function(self.step) if takes_step(function) else function()
            if inspect.isawaitable(value):
                self._loop.call_soon_threadsafe(self._schedule, value)
                return
            ending = self._returned(value)
        except BaseException as error:
            ending = self._raised(error)
        self._on_end(self, ending)

    def _schedule(self, awaitable: Awaitable[object]) -> None:
        ending = Ending(error_result({"title": "CancelledError"}), may_retry=True, is_interruption=True)

        async def run() -> None:
            nonlocal ending
            try:
                self.step.sleep(0)
                ending = self._returned(await awaitable)
            except asyncio.CancelledError:
                pass
            except BaseException as error:
                # Ctrl-C lands in whatever the main thread runs, and is meant for the whole program.
                if isinstance(error, KeyboardInterrupt) and threading.current_thread() is threading.main_thread():
                    raise
                ending = self._raised(error)

        def finish(_: object) -> None:
            if inspect.iscoroutine(awaitable):
                # A coroutine that was cancelled before its first step would warn that it was never awaited.
                awaitable.close()
            self._on_end(self, ending)

        self._task = self._loop.create_task(run(), name=f"penstock-{self.step.id}")
        self._task.add_done_callback(finish)

    def _returned(self, value: object) -> Ending:
        try:
            return Ending(b'"output":' + encode_exact(value, f"the result of the step {self.step.id}"), False)
        except ValueError as error:
            return Ending(error_result({"title": "The result is not JSON", "detail": str(error)}))

    def _raised(self, error: BaseException) -> Ending:
        retry = self.plan.retry
        try:
            may_retry = retry is not None and not isinstance(error, NestedCall | Cancelled)
            may_retry = may_retry and (retry is None or retry.when is None or bool(retry.when(error)))
            retry_after = float(error.retry_after or 0) if isinstance(error, Failure) else 0.0
        except BaseException as fault:
            return Ending(exception_result(fault))
        return Ending(exception_result(error), may_retry=may_retry, retry_after=retry_after)
