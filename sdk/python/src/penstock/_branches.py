"""The tasks and futures of an async flow's event loop, which differ from asyncio's in two ways.

They hash by the order of their creation, so that a set of them has the same order in every replay.

They follow the instance's cancel from branch to branch. A branch that the cancel has reached makes clean-up calls, and
any other gets the cancel at its next call. asyncio would cancel the other branches as soon as the first has ended, so
from the instance's cancel on, a branch's `cancel` is deferred until no clean-up is under way.
"""

import asyncio
import contextvars
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ._flow_errors import FlowCancelled, chief

if TYPE_CHECKING:
    from ._loop import FlowLoop

# Python 3.10 has no task groups.
_TASK_GROUP = getattr(asyncio, "TaskGroup", ())


@dataclass(eq=False)
class Branch:
    """A task, together with the tasks that its clean-up starts."""

    task: "FlowTask"
    # The context in which the task was started.
    context: contextvars.Context = field(default_factory=contextvars.copy_context)
    is_cleaning_up: bool = False
    has_deferred_cancel: bool = False
    # It waits for the branches that it has started to end.
    is_joining: bool = False

    @property
    def is_active(self) -> bool:
        return not (self.is_joining or self.task.done())

    @property
    def has_returned(self) -> bool:
        return self.task.done() and not self.task.cancelled() and self.task._exception is None


class FlowFuture(asyncio.Future[Any]):
    def __init__(self, *args: Any, loop: "FlowLoop", **options: Any) -> None:
        self._flow_loop, self._number = loop, loop.next_number(type(self))
        super().__init__(*args, loop=loop, **options)

    def __hash__(self) -> int:
        return self._number


class Cancellable(FlowFuture):
    """A call or a task. If it ends with the instance's cancel, that has reached the branches that wait for it."""

    def __init__(self, *args: Any, **options: Any) -> None:
        self._waiters: dict[object, Branch] = {}
        super().__init__(*args, **options)
        super().add_done_callback(Cancellable._tell_waiters)

    def add_done_callback(self, callback: Callable[[Any], object], /, **options: Any) -> None:
        # A task group watches its tasks while its own branch is still doing ordinary work.
        is_group = isinstance(getattr(callback, "__self__", None), _TASK_GROUP)
        if not is_group and (branch := self._flow_loop.current_branch()) is not None:
            self._waiters[callback] = branch
        if self.done():
            self._tell_waiters()
        super().add_done_callback(callback, **options)

    def remove_done_callback(self, callback: Callable[[Any], object], /) -> int:
        self._waiters.pop(callback, None)
        return super().remove_done_callback(callback)

    def _tell_waiters(self) -> None:
        # `exception()` would silence the warning about an error that nothing has read.
        if self._flow_loop.is_cancelled() and is_cancel(self._exception):
            for branch in self._waiters.values():
                branch.is_cleaning_up = True
        self._waiters.clear()


class FlowTask(Cancellable, asyncio.Task[Any]):
    def __init__(self, coro: Any, *, loop: "FlowLoop", **options: Any) -> None:
        parent = loop.current_branch()
        self.branch: Branch = parent if parent is not None and parent.is_cleaning_up else Branch(self)
        super().__init__(coro, loop=loop, **options)

    def cancel(self, msg: Any = None) -> bool:
        loop = self._flow_loop
        # A timer's cancel is a timeout, which a clean-up may have set for itself.
        if self.branch.task is not self or self.done() or not loop.is_cancelled() or loop.is_running_timer:
            return super().cancel(msg)
        self.branch.has_deferred_cancel = True
        return True

    def deliver_cancel(self) -> None:
        self.branch.has_deferred_cancel = False
        super().cancel()


def is_cancel(error: BaseException | None) -> bool:
    return error is not None and isinstance(chief(error), FlowCancelled | asyncio.CancelledError)


def refuse_unordered_start(coro: Any) -> None:
    """`as_completed`, and `wait` in Python 3.10, put coroutines in a set before they make tasks of them."""
    frame = sys._getframe(2)
    while frame.f_globals is vars(asyncio.tasks) and frame.f_back is not None:
        if (name := frame.f_code.co_name) in ("as_completed", "wait"):
            coro.close()
            raise TypeError(
                f"asyncio.{name} starts coroutines in an order that a replay would not repeat; "
                "give it tasks, as in `[asyncio.create_task(work(it)) for it in items]`"
            )
        frame = frame.f_back
