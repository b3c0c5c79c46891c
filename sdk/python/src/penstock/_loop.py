"""The event loop on which one async flow runs.

A replay is deterministic only if the flow's tasks have all come to rest before the next outcome is given. A shared
loop cannot tell when they have, so each flow gets a loop of its own, which has no sockets and costs next to nothing.
"""

import asyncio
import contextvars
import functools
import heapq
import logging
import math
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NoReturn

from ._ordering import FlowFuture, FlowTask, refuse_unordered_start
from ._threads import run_with

if TYPE_CHECKING:
    # Type checkers would demand the methods for I/O, which this module adds at its end.
    _Base = Any
else:
    _Base = asyncio.AbstractEventLoop

_log = logging.getLogger("penstock.runner")

# How often a task that outlives its flow is cancelled before it is left to the garbage collector.
_MAX_CANCELS = 100


class FlowLoop(_Base):  # type: ignore[misc]
    def __init__(self, wake: Callable[[], None], submit: Callable[[Callable[[], None]], None]) -> None:
        self._wake, self._submit = wake, submit
        self._numbers: Counter[type] = Counter()
        self._ready: deque[asyncio.Handle] = deque()
        self._timers: list[asyncio.TimerHandle] = []
        self._tasks: dict[asyncio.Task[Any], None] = {}
        self._jobs: set[asyncio.Future[Any]] = set()
        self._is_closed = False
        self._just_ended: list[FlowTask] = []
        self._failed: list[FlowTask] = []
        self._resting: list[asyncio.Future[None]] = []

    def __enter__(self) -> "FlowLoop":
        asyncio._set_running_loop(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed = True
        try:
            for _round in range(_MAX_CANCELS):
                for task in list(self._tasks):
                    task.cancel()
                self.run_ready()
                if not self._tasks:
                    break
        finally:
            asyncio._set_running_loop(None)

    def run_ready(self) -> None:
        """Runs the tasks until each of them waits."""
        self._just_ended.clear()
        while self._timers and self._timers[0].when() <= self.time():
            self._ready.append(heapq.heappop(self._timers))
        while self._ready:
            if not (handle := self._ready.popleft()).cancelled():
                # asyncio lets these two out of a task, to stop its loop. Whatever awaits the task gets them too.
                with suppress(SystemExit, KeyboardInterrupt):
                    handle._run()
            while self._resting and not self._ready:
                if not (future := self._resting.pop()).done():
                    future.set_result(None)

    def next_number(self, kind: type) -> int:
        """Each kind is counted apart, so that the futures of timers, whose order varies, do not shift the others."""
        self._numbers[kind] += 1
        return self._numbers[kind]

    def rest(self) -> "asyncio.Future[None]":
        """Ends once all other tasks wait."""
        self._resting.append(self.create_future())
        return self._resting[-1]

    def recent_errors(self) -> list[BaseException]:
        """What tasks have raised since all of them last waited."""
        return [task.error for task in self._just_ended if task.error is not None]

    def unseen_errors(self) -> list[BaseException]:
        """What tasks have raised that nothing has awaited, read or cancelled, the earliest first."""
        return [task.error for task in self._failed if task.has_unseen_error and task.error is not None]

    def wake_at(self) -> float | None:
        """When a timer is due. It is infinite if only threads are awaited, and `None` if neither is."""
        while self._timers and self._timers[0].cancelled():
            heapq.heappop(self._timers)
        return self._timers[0].when() if self._timers else math.inf if self._jobs else None

    def until_last_timer(self) -> float:
        """The seconds until every timer that is now set is due."""
        return max([0, *(timer.when() - self.time() for timer in self._timers if not timer.cancelled())])

    def time(self) -> float:
        return time.monotonic()

    def call_soon(self, callback: Any, *args: Any, context: contextvars.Context | None = None) -> asyncio.Handle:
        handle = asyncio.Handle(callback, args, self, context)
        self._ready.append(handle)
        return handle

    def call_soon_threadsafe(
        self, callback: Any, *args: Any, context: contextvars.Context | None = None
    ) -> asyncio.Handle:
        handle = self.call_soon(callback, *args, context=context)
        self._wake()
        return handle

    def call_later(
        self, delay: float, callback: Any, *args: Any, context: contextvars.Context | None = None
    ) -> asyncio.TimerHandle:
        return self.call_at(self.time() + delay, callback, *args, context=context)

    def call_at(
        self, when: float, callback: Any, *args: Any, context: contextvars.Context | None = None
    ) -> asyncio.TimerHandle:
        timer = asyncio.TimerHandle(when, callback, args, self, context)
        heapq.heappush(self._timers, timer)
        return timer

    def _timer_handle_cancelled(self, timer: asyncio.TimerHandle) -> None:
        """asyncio calls this. A cancelled timer is dropped when its turn comes."""

    def create_future(self) -> "asyncio.Future[Any]":
        return FlowFuture(loop=self)

    def create_task(self, coro: Any, **options: Any) -> "asyncio.Task[Any]":
        if isinstance(coro, asyncio.Future):
            # A flow's call is a future. A task that is cancelled before its first step must still abandon the call.
            task = self.create_task(_wait_for(coro), **options)
            task.add_done_callback(lambda _: coro.cancel())
            return task
        refuse_unordered_start(coro)
        task = FlowTask(coro, loop=self, **{name: it for name, it in options.items() if it is not None})
        self._tasks[task] = None
        task.add_done_callback(self._note_end)
        return task

    def _note_end(self, task: FlowTask) -> None:
        del self._tasks[task]
        self._just_ended.append(task)
        if task.has_unseen_error:
            self._failed = [it for it in (*self._failed, task) if it.has_unseen_error]

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> "asyncio.Future[Any]":
        call = functools.partial(func, *args)
        job = run_with(self._submit, call) if executor is None else executor.submit(call)
        future = asyncio.wrap_future(job, loop=self)
        self._jobs.add(future)
        future.add_done_callback(self._jobs.discard)
        return future

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        if not self._is_closed:
            # The exception's message may quote the input, so only its type is logged.
            _log.warning("a flow's task raised %s, and nothing awaited it", type(context.get("exception")).__name__)

    def get_debug(self) -> bool:
        return False

    def get_task_factory(self) -> None:
        return None

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return self._is_closed


async def _wait_for(future: "asyncio.Future[Any]") -> Any:
    return await future


def _refuse(*_: object, **__: object) -> NoReturn:
    raise RuntimeError("a flow's function cannot do I/O, since it runs again on resumption; do this in a step")


for _method in dir(asyncio.AbstractEventLoop):
    if _method.startswith(("sock_", "subprocess_", "connect_", "add_", "getaddrinfo", "getnameinfo")) or (
        _method.startswith("create_") and _method not in vars(FlowLoop)
    ):
        setattr(FlowLoop, _method, _refuse)
