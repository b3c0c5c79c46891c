"""Catches the signals that ask a runner to stop."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_replaced: dict[int, Any] = {}


@contextmanager
def catching_signals(handle: Callable[[int], object]) -> Iterator[None]:
    for number in (signal.SIGTERM, signal.SIGINT):
        _replaced[number] = signal.signal(number, lambda caught, _: handle(caught))
    try:
        yield
    finally:
        _restore()


def _restore() -> None:
    while _replaced:
        number, handler = _replaced.popitem()
        signal.signal(number, handler or signal.SIG_DFL)


# A process that a function forks would inherit the handlers, and then outlive `Process.terminate`.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restore)
