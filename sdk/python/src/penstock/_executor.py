"""Runs the attempts that the exchange receives, and turns the end of each function into a result."""

import asyncio
import contextvars
import functools
import inspect
import logging
import threading
from collections.abc import Awaitable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from . import _tracing
from ._definition import Definition
from ._exchange import Exchange
from ._flows import Flows
from ._function import Function
from ._protocol import DEFERRED, error_result, exception_result, output_result
from ._task import Cancelled, Task
from ._threads import Threads, start_loop

_log = logging.getLogger("penstock.runner")


@dataclass
class _Call:
    function: str
    task: Task
    cancel: threading.Event
    coroutine: "asyncio.Task[None] | None" = None


class Executor:
    """Every function is called on a thread. If it gives an awaitable, that goes on to the event loop."""

    def __init__(
        self,
        functions: Mapping[str, Function],
        flows: Mapping[str, Definition],
        cached_flows: int,
        exchange: Exchange,
        loop: asyncio.AbstractEventLoop | None,
    ) -> None:
        self._functions, self._exchange = functions, exchange
        self._loop, self._stop_loop = (loop, lambda: None) if loop else start_loop()
        self._threads = Threads()
        self._context = contextvars.copy_context()
        self._calls: dict[str, _Call] = {}
        self._flows = Flows(flows, exchange, self._loop, self._threads, cached_flows)

    def start(self, attempt: Mapping[str, Any]) -> None:
        if attempt["function"] in self._flows.definitions:
            self._flows.start(attempt)
            return
        cancel = threading.Event()
        task = Task(attempt, cancel, functools.partial(self._exchange.progress, attempt["token"]))
        call = self._calls[task.token] = _Call(attempt["function"], task, cancel)
        # Threads are used again, and one call's context variables must not reach the next.
        self._threads.submit(lambda: self._context.copy().run(self._call, call, attempt["input"]))

    def receive(self, token: str, entries: Sequence[Mapping[str, Any]], length: int, must_yield: bool) -> None:
        self._flows.receive(token, entries, length, must_yield)

    def drain(self) -> None:
        self._flows.drain()

    def cancel(self, token: str) -> None:
        self._flows.cancel(token)
        call = self._calls.get(token)
        if call is not None and not call.cancel.is_set():
            call.cancel.set()
            # The loop may be the user's, and closed.
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(lambda: call.coroutine and call.coroutine.cancel())

    def close(self) -> None:
        with self._exchange.lock:
            self._flows.close()
        self._threads.close()
        self._stop_loop()

    def _call(self, call: _Call, input: Any) -> None:
        try:
            call.task.sleep(0)
            _tracing.enter(call.task.traceparent, call.task.tracestate)
            value = self._functions[call.function](input, call.task)
            if inspect.isawaitable(value):
                self._loop.call_soon_threadsafe(self._schedule, call, value)
                return
            result: bytes | None = self._returned(call, value)
        except BaseException as error:
            result = self._raised(call, error)
        self._finish(call, result)

    def _schedule(self, call: _Call, awaitable: Awaitable[Any]) -> None:
        result: bytes | None = None
        interruption: BaseException | None = None

        async def run() -> None:
            nonlocal result, interruption
            try:
                call.task.sleep(0)
                result = self._returned(call, await awaitable)
            except asyncio.CancelledError as error:
                interruption = error
            except BaseException as error:
                # Ctrl-C lands in whatever the main thread runs, and is meant for the whole program.
                if isinstance(error, KeyboardInterrupt) and threading.current_thread() is threading.main_thread():
                    raise
                result = self._raised(call, error)

        def finish(_: object) -> None:
            if inspect.iscoroutine(awaitable):
                # A coroutine that was cancelled before its first step would warn that it was never awaited.
                awaitable.close()
            # A loop that shuts down cancels all its tasks. The runner is draining by now, and gives the call back.
            is_failure = interruption is not None and not self._exchange.is_draining
            self._finish(call, self._raised(call, interruption) if interruption and is_failure else result)

        call.coroutine = self._loop.create_task(run(), name=f"penstock-{call.function}")
        call.coroutine.add_done_callback(finish)

    def _returned(self, call: _Call, value: object) -> bytes:
        if call.task._is_deferred:
            return DEFERRED
        try:
            return output_result(value)
        except ValueError as error:
            _log.warning("%s returned a value that is not JSON in the instance %s", call.function, call.task.instance)
            return error_result({"title": "The result is not JSON", "detail": str(error)})

    def _raised(self, call: _Call, error: BaseException) -> bytes | None:
        if call.task.cancelled and isinstance(error, Cancelled | asyncio.CancelledError):
            return None
        # The message may quote the input, so it goes only to the engine, which hides the secrets in it.
        _log.warning("%s raised %s in the instance %s", call.function, type(error).__name__, call.task.instance)
        return exception_result(error)

    def _finish(self, call: _Call, result: bytes | None) -> None:
        del self._calls[call.task.token]
        self._exchange.finish(call.task.token, result)
