"""The tasks and futures of an async flow's event loop.

They hash by the order of their creation, and not by address, so that a set of them has the same order in every replay.
"""

import asyncio
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._loop import FlowLoop


class FlowFuture(asyncio.Future[Any]):
    def __init__(self, *args: Any, loop: "FlowLoop", **options: Any) -> None:
        self._number = loop.next_number(type(self))
        super().__init__(*args, loop=loop, **options)

    def __hash__(self) -> int:
        return self._number


class FlowTask(FlowFuture, asyncio.Task[Any]):
    # It has been cancelled, or given to `asyncio.wait` or the like, and so may be the loser of a race.
    _is_watched = False

    def cancel(self, msg: Any = None) -> bool:
        self._is_watched = True
        return super().cancel(msg)

    def add_done_callback(self, callback: Any, /, **options: Any) -> None:
        self._is_watched |= getattr(callback, "__module__", None) == asyncio.tasks.__name__
        super().add_done_callback(callback, **options)

    @property
    def error(self) -> BaseException | None:
        """What it has raised. Unlike `exception`, this does not count as having seen the error."""
        error: BaseException | None = self._exception
        return error

    @property
    def has_unseen_error(self) -> bool:
        # asyncio clears this flag when the task is awaited, read or cancelled.
        return self._log_traceback and not self._is_watched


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
