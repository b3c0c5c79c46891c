"""What a flow's function is given: the calls whose outcomes are durable."""

import asyncio
import contextvars
import copy
import logging
import math
import types
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from ._defaults import DEFAULTS
from ._duration import Duration, seconds
from ._flow_errors import FlowCancelled, StepFailed, chief
from ._journal import ABANDONED, REDO, UNDO
from ._json import OMITTED, encode_exact, given, stated
from ._loop import FlowLoop
from ._ordering import FlowFuture
from ._run import BRIEF_WAIT_SECONDS, ENGINE_SECONDS, Call, RequestPlan, Run
from ._step import Retry, StepFunction, StepPlan, Stubs
from ._undo import DEFAULT_RETRY, Scope, Undo, UndoFunction, Undos

T = TypeVar("T")
R = TypeVar("R")

_MAX_NAME_BYTES = 200
# A sleep of up to this long keeps its slot.
_MAX_SHORT_SLEEP_SECONDS = 0.1

_scope: contextvars.ContextVar[Scope | None] = contextvars.ContextVar("penstock_scope", default=None)
# How often an async flow's function had waited when it ran this code, or made the task that runs it.
_waits: contextvars.ContextVar[int] = contextvars.ContextVar("penstock_waits", default=0)

_log = logging.getLogger("penstock.runner")


class _Calls(Generic[R]):
    """`R` is what a call gives: its output in a plain flow, and an awaitable of that in an async one."""

    def __init__(self, run: Run, stubs: Stubs | None, undoes_on_fault: bool) -> None:
        self.instance = run.instance
        """The instance's id."""
        scheduled_at = run.journal.scheduled_at
        # Python 3.10 does not read the `Z`.
        self.scheduled_at = datetime.fromisoformat(scheduled_at.replace("Z", "+00:00")) if scheduled_at else None
        """The time that a scheduled run stands for, or `None`."""
        self._run, self._stubs = run, stubs
        self._undos = Undos(run, stubs, undoes_on_fault=undoes_on_fault, is_inline=self._may_run_inline())
        _scope.set(None)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.instance}>"

    def step(
        self,
        name: str,
        function: StepFunction,
        *,
        retry: Retry | int | None = None,
        timeout: Duration | None = None,
        limit: str | Mapping[str, object] | None = None,
        undo: UndoFunction | None = None,
        undo_retry: Retry | int | None = None,
    ) -> R:
        """Runs a sync or async function of `()` or `(step)`, unless its result is saved. Gives the result as JSON.

        `retry` is a `Retry`, or its `attempts`. `timeout` and a permit of `limit` are for each try. `limit` is a name,
        or a dictionary of `name` and `key`. `undo` is a function of `(output)` or `(output, step)` that takes the step
        back.
        """
        self._check("step", name)
        if not callable(function):
            raise TypeError(f"the step {name} needs a function to call, such as `lambda: work(input)`")
        if isinstance(limit, Mapping):
            limit = dict(limit)
            encode_exact(limit, f"the limit of the step {name}")
        elif limit is not None and not isinstance(limit, str):
            raise TypeError(f"the limit of the step {name} must be a limit's name, or its `name` and a `key`")
        plan = StepPlan(
            self._stubs(name, function) if self._stubs else function,
            _policy(retry),
            _seconds(timeout),
            limit,
            contextvars.copy_context(),
            is_inline=timeout is None and self._may_run_inline(),
        )
        return self._open(name, plan, _undo(name, undo, undo_retry))

    def sleep(self, name: str, duration: Duration) -> R:
        """Waits for seconds, a `timedelta`, or text such as `10m` or `PT10M`."""
        self._check("sleep", name)
        length = seconds(duration)
        patience = length + ENGINE_SECONDS if length <= _MAX_SHORT_SLEEP_SECONDS else 0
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
        self,
        name: str,
        flow: str,
        input: object = OMITTED,
        *,
        timeout: Duration | None = None,
        wait: bool = True,
        undo: UndoFunction | None = None,
        undo_retry: Retry | int | None = None,
    ) -> R:
        """Runs a flow in YAML or in code, and gives its output. With `wait=False`, gives `None` once it has started.

        `undo` is as for a step.
        """
        self._check("child", name)
        fields = {"flow": flow, **stated(input=input), **given(timeout=_seconds(timeout)), "await": bool(wait)}
        redone = self._run.journal.redone[self._run.next_id(name)]
        fields |= given(undoable=undo is not None or None, redone=redone or None)
        request = b'{"child":%b}' % encode_exact(fields, f"the child named {name}")
        plan = RequestPlan(request, BRIEF_WAIT_SECONDS if wait else ENGINE_SECONDS, not wait, is_child=bool(wait))
        return self._open(name, plan, _undo(name, undo, undo_retry))

    def emit(
        self, name: str, type: str, data: object = OMITTED, *, subject: str | None = None, source: str | None = None
    ) -> R:
        """Publishes an event, and gives it."""
        self._check("emit", name)
        fields = {"type": type, **stated(data=data), **given(subject=subject, source=source)}
        return self._request(name, "emit", fields, ENGINE_SECONDS, must_end=True)

    def set_state(self, value: object, *, name: str = "state") -> R:
        """Makes the value the `context` that `Handle.state` gives."""
        self._check("set_state", name)
        return self._request(name, "state", value, ENGINE_SECONDS, must_end=True)

    def _check(self, method: str, name: str) -> None:
        self._run.check_caller(f"flow.{method}({name!r})")
        if not isinstance(name, str):
            raise TypeError(f"the first argument of flow.{method} is the call's name")
        if not name or not name.isprintable() or len(name.encode()) > _MAX_NAME_BYTES:
            raise ValueError(f"a call's name has 1 to {_MAX_NAME_BYTES} bytes on one line, unlike {name[:300]!r}")
        if name.startswith((UNDO, REDO)):
            raise ValueError(f"names that begin with `{UNDO}` or `{REDO}` are kept for undos; rename {name!r}")
        if name == DEFAULTS:
            raise ValueError(f"the name `{DEFAULTS}` is kept for the input's defaults")
        if any(scope.is_closed for scope in self._scopes()):
            raise StepFailed(self._run.next_id(name), ABANDONED)

    def _scopes(self) -> tuple[Scope, ...]:
        scope = _scope.get() or self._undos.root
        return (*scope.outer, scope)

    def _open(self, name: str, plan: StepPlan | RequestPlan, undo: Undo | None = None) -> R:
        scopes = self._scopes()
        call = self._run.open(name, plan, scopes, has_undo=undo is not None)
        if undo is not None:
            for scope in scopes:
                scope.undos.append((call, undo))
        return self._give(call)

    @contextmanager
    def _enter(self) -> Iterator[Scope]:
        self._run.check_caller("flow.scope")
        scope = Scope(self._scopes())
        token = _scope.set(scope)
        try:
            yield scope
        finally:
            _scope.reset(token)

    def _request(self, name: str, kind: str, value: object, patience: float, *, must_end: bool = False) -> R:
        request = b'{"%b":%b}' % (kind.encode(), encode_exact(value, f"the {kind} named {name}"))
        return self._open(name, RequestPlan(request, patience, must_end))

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

    @contextmanager
    def scope(self) -> Iterator[None]:
        """If an error leaves the `with` block, the calls in it that have succeeded are undone first, the last first."""
        with self._enter() as scope:
            try:
                yield
            except BaseException as error:
                if not self._run.is_over:
                    self._wait_through(self._undos.undo(scope, self._undos.close(scope), [error]))
                raise

    def _wait_through(self, calls: Generator[Call, None, T]) -> T:
        try:
            while True:
                call = next(calls)
                while self._run.is_open(call):
                    self._next()
        except StopIteration as end:
            result: T = end.value
            return result

    def _finish(self, error: BaseException | None) -> BaseException | None:
        return self._wait_through(self._undos.finish(error))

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
        return _take_output(call)


if TYPE_CHECKING:
    # A flow's loop makes tasks of futures too. A real coroutine would be refused by `asyncio.wait`.
    class _Future(FlowFuture, Coroutine[Any, Any, Any]):
        def send(self, value: Any, /) -> Any: ...
        def throw(self, *error: Any) -> Any: ...
        def close(self) -> None: ...

else:
    _Future = FlowFuture


class Pending(_Future):
    """A call of an async flow: a future, which `asyncio.create_task` takes as well."""

    def __init__(self, call: Call, flow: "AsyncFlow") -> None:
        super().__init__(loop=_loop())
        self._call, self._flow, self._waits = call, flow, _waits.get()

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

    def __init__(self, run: Run, stubs: Stubs | None, undoes_on_fault: bool) -> None:
        super().__init__(run, stubs, undoes_on_fault)
        # The calls for whose ends an undo waits, and the last undo of a scope.
        self._watched: dict[Call, asyncio.Future[None]] = {}
        self._undoing: asyncio.Task[Any] | None = None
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

    @asynccontextmanager
    async def scope(self) -> AsyncIterator[None]:
        """If an error leaves the `async with` block, its open calls settle, and all that have succeeded are undone.

        That holds for the `CancelledError` of its task too.
        """
        with self._enter() as scope:
            try:
                yield
                if self._undos.was_cancelled(scope):
                    await _await_cancel()
            except GeneratorExit:
                raise
            except BaseException as error:
                if not self._run.is_over:
                    settling = self._undos.close(scope)
                    for call in settling:
                        self._unheeded.pop(call, None)
                    if isinstance(error, asyncio.CancelledError):
                        # A task group cancels a task because another has just failed.
                        undo = self._undos.undo_cancelled(scope, settling, [error, *_loop().recent_errors()])
                    else:
                        undo = self._undos.undo(scope, settling, [error])
                    self._undoing = asyncio.create_task(self._wait_through(undo, self._undoing))
                    # An undo that has begun runs to its end, even if this task loses a race.
                    await asyncio.shield(self._undoing)
                raise

    async def _wait_through(self, calls: Generator[Call, None, T], earlier: "asyncio.Task[Any] | None") -> T:
        """Scopes are undone one at a time, so that an outer one does not overtake an inner one."""
        if earlier is not None:
            await earlier
        try:
            while True:
                if self._run.is_open(call := next(calls)):
                    await self._watched.setdefault(call, asyncio.Future())
        except StopIteration as end:
            result: T = end.value
            return result

    async def _finish(self, error: BaseException | None) -> BaseException | None:
        # A task that has just been cancelled has yet to leave its scopes. One that leaves later waits for this end.
        await _loop().rest()
        ending = asyncio.create_task(self._wait_through(self._undos.finish(error), self._undoing))
        self._undoing = ending
        return await ending

    def _give(self, call: Call) -> Pending:
        pending = self._pending[call] = self._unheeded[call] = Pending(call, self)
        return pending

    async def _finish_unheeded(self) -> None:
        """A forgotten `await` must neither lose a step nor hide a failure."""
        unheeded = dict(self._unheeded)
        # A task that the function has just made has yet to make its calls, or to await the one that it was made of.
        await _loop().rest()
        for call, pending in unheeded.items():
            if pending._waits == _waits.get() and not pending.done() and not call.is_settling:
                self._unheeded[call] = pending
        if not self._run.journal.is_cancelled:
            self._check_awaits(unheeded)
        for call, pending in unheeded.items():
            if call in self._unheeded and (isinstance(call.plan, StepPlan) or pending.done()):
                await pending
        for error in map(chief, _loop().unseen_errors()):
            was_abandoned = isinstance(error, StepFailed) and error.type == ABANDONED["type"]
            if not (was_abandoned or isinstance(error, FlowCancelled)):
                raise error

    def _check_awaits(self, unheeded: Mapping[Call, Pending]) -> None:
        """A call cannot have lost a race if the function has not waited since it made the call, or the call's task.

        It may still be work or a deadline that an early return did not need, so it is no reason to fault.
        """
        for call, pending in self._pending.items():
            plan = call.plan
            if call.is_settling or (call in unheeded and (isinstance(plan, StepPlan) or plan.must_end)):
                continue
            if pending._waits == _waits.get() or call in self._unheeded:
                message = "the instance %s returned without waiting for %s; is an `await` missing?"
                _log.warning(message, self.instance, call.id)
                return

    def _abandon(self, call: Call) -> None:
        self._pending.pop(call, None)
        self._run.abandon(call)

    def _end(self, call: Call) -> None:
        if (watcher := self._watched.pop(call, None)) is not None:
            watcher.set_result(None)
        if (pending := self._pending.pop(call, None)) is None:
            return
        if (error := self._error(call)) is None:
            self._unheeded.pop(call, None)
            pending.set_result(_take_output(call))
        else:
            pending.set_exception(error)


@types.coroutine
def counting_waits(function: Awaitable[T]) -> Generator[Any, Any, T]:
    """Awaits a flow's function, and counts in `_waits` each time that it goes on after a wait."""
    steps = function.__await__()
    resume: Callable[[Any], Any] = steps.send
    value = None
    while True:
        _waits.set(_waits.get() + 1)
        try:
            awaited = resume(value)
        except StopIteration as end:
            result: T = end.value
            return result
        try:
            resume, value = steps.send, (yield awaited)
        except BaseException as error:
            resume, value = steps.throw, error


def _loop() -> FlowLoop:
    return cast(FlowLoop, asyncio.get_running_loop())


async def _await_cancel() -> None:
    """A replay outruns the timer that cancelled a scope before, and must not go on as if its work still stood."""
    await asyncio.sleep(_loop().until_last_timer())
    await _loop().rest()
    raise RuntimeError(
        "a scope was undone when its task was cancelled, and this run has not cancelled it; "
        "let only the flow's own calls decide that, as with flow.race"
    )


def _position(racer: "asyncio.Future[Any]") -> float:
    """Of calls that ended before their race began, the first in the journal wins."""
    return (racer._call.record.position if isinstance(racer, Pending) else None) or math.inf


def _take_output(call: Call) -> Any:
    """An undo needs the output later, as it was before the function could change it."""
    return copy.deepcopy(call.record.output) if call.is_undoable else call.record.take_output()


def _policy(retry: Retry | int | None) -> Retry | None:
    return retry if retry is None or isinstance(retry, Retry) else Retry(retry)


def _undo(name: str, function: UndoFunction | None, retry: Retry | int | None) -> Undo | None:
    if function is None:
        if retry is not None:
            raise TypeError(f"{name} has `undo_retry`, and no `undo`")
        return None
    if not callable(function):
        raise TypeError(f"the undo of {name} must be a function, such as `lambda output: release(output)`")
    if len((UNDO + name).encode()) > _MAX_NAME_BYTES:
        raise ValueError(f"the name of a call with an undo has up to {_MAX_NAME_BYTES - len(UNDO)} bytes")
    return Undo(function, _policy(retry) or DEFAULT_RETRY, contextvars.copy_context())


def _seconds(duration: Duration | None) -> float | None:
    return None if duration is None else seconds(duration)
