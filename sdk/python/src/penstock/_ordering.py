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
    pass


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
