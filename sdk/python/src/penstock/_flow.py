"""What a flow's function is given: the calls whose outcomes are durable."""

import asyncio
import contextvars
import math
from collections.abc import Awaitable, Callable, Coroutine, Generator, Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from ._duration import Duration, seconds
from ._journal import CANCELLED
from ._json import OMITTED, encode_exact, given, stated
from ._run import BRIEF_WAIT_SECONDS, Call, RequestPlan, Run
from ._step import Retry, Step, StepPlan
from ._task import Cancelled, Failure

R = TypeVar("R")
StepFunction = Callable[[], object] | Callable[[Step], object]
# Gives the function to run for a step's name and its own function.
Stubs = Callable[[str, StepFunction], StepFunction]

_MAX_NAME_BYTES = 200
# A sleep of up to this long keeps its slot.
_MAX_SHORT_SLEEP_SECONDS = 0.1
# How long the slot is kept for a request that waits for nothing but the engine.
_ENGINE_SECONDS = 1.0


class StepFailed(Failure):
    """A step or another call has failed. It is made from the journal, and so is the same on every resumption.

    If the step raised an exception other than `Failure`, `title` is the name of its class and `detail` its message.
    """

    def __init__(self, step: str, error: Mapping[str, Any]) -> None:
        super().__init__(
            error.get("detail") or "", status=error.get("status"), type=error.get("type"), title=error.get("title")
        )
        self.args = (step, error)
        self.step = step
        """The call's name and count, as in `reserve#1`."""
        self.error = error
        """All the error's fields, with the step's `traceback`."""

    def __str__(self) -> str:
        return f"{self.step} failed: {': '.join(filter(None, [self.title, self.detail])) or self.type}"

    @property
    def is_timeout(self) -> bool:
        """Whether the error's type is the standard `timeout`."""
        return (self.type or "").rpartition("/")[2] == "timeout"


class FlowCancelled(Cancelled):
    """The instance was cancelled. The calls that the function makes from here on are its clean-up, and run as usual."""

    type: str = CANCELLED["type"]
    status: int = CANCELLED["status"]

    def __init__(self, step: str) -> None:
        super().__init__(step)
        self.step = step
        """The call at which the cancel was raised."""

    def __str__(self) -> str:
        return f"the instance was cancelled at {self.step}"


class _Calls(Generic[R]):
    """`R` is what a call gives: its output in a plain flow, and an awaitable of that in an async one."""

    def __init__(self, run: Run, stubs: Stubs | None) -> None:
        self.instance = run.instance
        """The instance's id."""
        self._run, self._stubs = run, stubs

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.instance}>"

    def step(
        self,
        name: str,
        function: StepFunction,
        *,
        retry: Retry | int | None = None,
        timeout: Duration | None = None,
        limit: str | None = None,
    ) -> R:
        """Runs a sync or async function of `()` or `(step)`, unless its result is saved. Gives the result as JSON.

        `retry` is a `Retry`, or its `attempts`. `timeout` and a permit of `limit` are for each try.
        """
        self._check("step", name)
        if not callable(function):
            raise TypeError(f"the step {name} needs a function to call, such as `lambda: work(input)`")
        if limit is not None and not isinstance(limit, str):
            raise TypeError(f"the limit of the step {name} must be a limit's name")
        plan = StepPlan(
            self._stubs(name, function) if self._stubs else function,
            retry if retry is None or isinstance(retry, Retry) else Retry(retry),
            _seconds(timeout),
            limit,
            contextvars.copy_context(),
            is_inline=timeout is None and self._may_run_inline(),
        )
        return self._give(self._run.open(name, plan))

    def sleep(self, name: str, duration: Duration) -> R:
        """Waits for seconds, a `timedelta`, or text such as `10m` or `PT10M`."""
        self._check("sleep", name)
        length = seconds(duration)
        patience = length + _ENGINE_SECONDS if length <= _MAX_SHORT_SLEEP_SECONDS else 0
        return self._request(name, "sleep", length, patience)

    def listen(
        self,
        name: str,
        type: str,
        *,
        correlate: Mapping[str, object] | None = None,
        timeout: Duration | None = None,
        envelope: bool = False,
    ) -> R:
        """Waits for an event of exactly this type, and gives its data, or with `envelope` the whole event.

        `correlate` maps jq expressions on the event, such as `.subject`, to the values that they must give.
        """
        self._check("listen", name)
        fields = given(correlate=correlate and dict(correlate), timeout=_seconds(timeout), envelope=envelope or None)
        return self._request(name, "listen", {"type": type, **fields}, BRIEF_WAIT_SECONDS)

    def child(
        self, name: str, flow: str, input: object = OMITTED, *, timeout: Duration | None = None, wait: bool = True
    ) -> R:
        """Runs a flow in YAML or in code, and gives its output. With `wait=False`, gives `None` once it has started."""
        self._check("child", name)
        fields = {"flow": flow, **stated(input=input), **given(timeout=_seconds(timeout)), "await": bool(wait)}
        return self._request(name, "child", fields, BRIEF_WAIT_SECONDS if wait else _ENGINE_SECONDS, must_end=not wait)

    def emit(
        self, name: str, type: str, data: object = OMITTED, *, subject: str | None = None, source: str | None = None
    ) -> R:
        """Publishes an event, and gives it."""
        self._check("emit", name)
        fields = {"type": type, **stated(data=data), **given(subject=subject, source=source)}
        return self._request(name, "emit", fields, _ENGINE_SECONDS, must_end=True)

    def set_state(self, value: object, *, name: str = "state") -> R:
        """Makes the value the `context` that `Handle.state` gives."""
        self._check("set_state", name)
        return self._request(name, "state", value, _ENGINE_SECONDS, must_end=True)

    def _check(self, method: str, name: str) -> None:
        self._run.check_caller(f"flow.{method}({name!r})")
        if not isinstance(name, str):
            raise TypeError(f"the first argument of flow.{method} is the call's name")
        if not name or not name.isprintable() or len(name.encode()) > _MAX_NAME_BYTES:
            raise ValueError(f"a call's name has 1 to {_MAX_NAME_BYTES} bytes on one line, unlike {name[:300]!r}")

    def _request(self, name: str, kind: str, value: object, patience: float, *, must_end: bool = False) -> R:
        request = b'{"%b":%b}' % (kind.encode(), encode_exact(value, f"the {kind} named {name}"))
        return self._give(self._run.open(name, RequestPlan(request, patience, must_end)))

    def _error(self, call: Call) -> BaseException | None:
        if call.record.error is None:
            return None
        return FlowCancelled(call.id) if self._run.is_cancel(call) else StepFailed(call.id, call.record.error)

    def _may_run_inline(self) -> bool:
        return False

    def _give(self, call: Call) -> R:
        raise NotImplementedError


class Flow(_Calls[Any]):
    """What a plain flow's function is given. Each call blocks until its outcome is durable."""

    _racers: list[Call] | None = None

    def race(self, *calls: Callable[[], object]) -> tuple[int, Any]:
        """Gives the index and the output of the first call to end, or raises its error. The others are abandoned.

        Each argument makes one call and returns it, as `lambda: flow.sleep("late", "1h")` does.
        """
        self._run.check_caller("flow.race")
        if not calls or self._racers is not None:
            raise TypeError("flow.race needs at least one call, and cannot hold another race in a plain flow")
        racers: list[Call] = []
        self._racers, winner = racers, None
        try:
            for count, make in enumerate(calls, 1):
                made = make() if callable(make) else None
                if len(racers) != count or made is not racers[-1]:
                    raise TypeError("in a plain flow, write each call of a race as `lambda: flow.sleep(…)`")
            winner = self._next()
        finally:
            self._racers = None
            for call in racers:
                if call is not winner:
                    self._run.abandon(call)
        return racers.index(winner), self._output(winner)

    def _may_run_inline(self) -> bool:
        return self._racers is None

    def _give(self, call: Call) -> Any:
        if self._racers is None:
            return self._output(self._next())
        self._racers.append(call)
        return call

    def _next(self) -> Call:
        call = self._run.next()
        assert call is not None, "nothing wakes a plain flow but the end of a call"
        return call

    def _output(self, call: Call) -> Any:
        if (error := self._error(call)) is not None:
            raise error
        return call.record.take_output()


if TYPE_CHECKING:
    # A flow's loop makes tasks of futures too. A real coroutine would be refused by `asyncio.wait`.
    class _Future(asyncio.Future[Any], Coroutine[Any, Any, Any]):
        def send(self, value: Any, /) -> Any: ...
        def throw(self, *error: Any) -> Any: ...
        def close(self) -> None: ...

else:
    _Future = asyncio.Future


class Pending(_Future):
    """A call of an async flow: a future, which `asyncio.create_task` takes as well."""

    def __init__(self, call: Call, flow: "AsyncFlow") -> None:
        super().__init__()
        self._call, self._flow = call, flow

    def __await__(self) -> Generator[Any, None, Any]:
        self._heed()
        return super().__await__()

    def add_done_callback(self, *args: Any, **options: Any) -> None:
        self._heed()
        super().add_done_callback(*args, **options)

    def result(self) -> Any:
        self._heed()
        return super().result()

    def exception(self) -> BaseException | None:
        self._heed()
        return super().exception()

    def _heed(self) -> None:
        self._flow._unheeded.pop(self._call, None)

    def cancel(self, msg: Any = None) -> bool:
        """Abandons the call."""
        self._heed()
        if not self.done():
            self._flow._abandon(self._call)
        return super().cancel(msg)


class AsyncFlow(_Calls[Pending]):
    """What an async flow's function is given. A call begins when the function next waits, even for something else."""

    def __init__(self, run: Run, stubs: Stubs | None) -> None:
        super().__init__(run, stubs)
        self._pending: dict[Call, Pending] = {}
        # The calls that are open or have failed, and that the function has neither awaited, read nor cancelled.
        self._unheeded: dict[Call, Pending] = {}

    def race(self, *calls: Awaitable[Any]) -> Coroutine[Any, Any, tuple[int, Any]]:
        """Gives the index and the output of the first to end, or raises its error. The others are abandoned.

        Each argument is a call, or a coroutine or a task that makes calls.
        """
        self._run.check_caller("flow.race")
        if not calls:
            raise TypeError("flow.race needs at least one call")
        if isinstance(calls[0], list | tuple | set):
            raise TypeError("flow.race takes each call as an argument of its own, as in `flow.race(*calls)`")
        return self._race([asyncio.ensure_future(call) for call in calls])

    async def _race(self, racers: list[asyncio.Future[Any]]) -> tuple[int, Any]:
        winner = None
        try:
            await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)
            winner = min((racer for racer in racers if racer.done()), key=_position)
            return racers.index(winner), winner.result()
        finally:
            for racer in racers:
                if racer is not winner and not racer.cancel() and isinstance(racer, Pending):
                    self._abandon(racer._call)

    def _give(self, call: Call) -> Pending:
        pending = self._pending[call] = self._unheeded[call] = Pending(call, self)
        return pending

    async def _finish_unheeded(self) -> None:
        """A forgotten `await` must neither lose a step nor hide a failure."""
        for call, pending in list(self._unheeded.items()):
            if call in self._unheeded and (isinstance(call.plan, StepPlan) or pending.done()):
                await pending

    def _abandon(self, call: Call) -> None:
        self._pending.pop(call, None)
        self._run.abandon(call)

    def _end(self, call: Call) -> None:
        pending = self._pending.pop(call)
        if (error := self._error(call)) is None:
            self._unheeded.pop(call, None)
            pending.set_result(call.record.take_output())
        else:
            pending.set_exception(error)


def _position(racer: "asyncio.Future[Any]") -> float:
    """Of calls that ended before their race began, the first in the journal wins."""
    return (racer._call.record.position if isinstance(racer, Pending) else None) or math.inf


def _seconds(duration: Duration | None) -> float | None:
    return None if duration is None else seconds(duration)
