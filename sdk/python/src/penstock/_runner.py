"""The runner: its functions and flows, and the ways to start and stop it."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar, overload

from ._definition import Definition, OnFault, note_offer
from ._duration import seconds
from ._exchange import Exchange
from ._executor import Executor
from ._function import Function
from ._http import FilePath, hosts
from ._json import OMITTED, encode_exact, given
from ._signals import catching_signals
from ._types import Priority

if TYPE_CHECKING:
    from typing_extensions import Self

F = TypeVar("F", bound=Callable[..., Any])

_log = logging.getLogger("penstock.runner")


class Runner:
    """Runs the functions and the flows of one pool, up to `slots` at once.

    `url` is one host's address or several, and `token` is `PENSTOCK_TOKEN` by default. When the runner stops, its
    functions have `drain_timeout` seconds to end. It then cancels the rest, and gives their calls to other runners.
    Up to `cached_flows` paused flows stay in memory, each with a thread, so that they resume without a replay.
    """

    def __init__(
        self,
        url: str | Sequence[str],
        *,
        pool: str,
        slots: int = 8,
        token: str | None = None,
        ca_file: FilePath | None = None,
        drain_timeout: float = 25.0,
        cached_flows: int = 256,
    ) -> None:
        if not 1 <= slots <= 10_000:
            raise ValueError(f"slots must be from 1 to 10,000, and is {slots}")
        if cached_flows < 0:
            raise ValueError(f"cached_flows cannot be negative, and is {cached_flows}")
        self._hosts = hosts(url, token, ca_file)
        self._pool, self._slots, self._drain_timeout = pool, slots, drain_timeout
        self._functions: dict[str, Function] = {}
        self._flows: dict[str, Definition] = {}
        self._registrations: list[object] = []
        self._cached_flows = cached_flows
        self._exchange: Exchange | None = None

    @overload
    def function(self, function: F, /, *, name: str | None = None, model: Any = OMITTED) -> F: ...
    @overload
    def function(
        self, function: str | None = None, /, *, name: str | None = None, model: Any = OMITTED
    ) -> Callable[[F], F]: ...
    def function(self, function: Any = None, /, *, name: str | None = None, model: Any = OMITTED) -> Any:
        """Offers a sync or async function of `(input)` or `(input, task)`, under its own name or the one given.

        A Pydantic model validates the input, if it is `model` or the input's annotation. `model=None` turns that off.
        """
        if not callable(function):
            return lambda decorated: self.function(decorated, name=function or name, model=model)
        name = name or function.__name__
        if self._is_running:
            raise RuntimeError(f"add the function {name} before the runner starts")
        if name in self._functions or name in self._flows:
            raise ValueError(f"the runner already has a function named {name}")
        self._functions[name] = Function(name, function, model)
        return function

    def flow(
        self,
        name: str,
        *,
        version: str = "1.0.0",
        priority: Priority | None = None,
        model: Any = OMITTED,
        input_schema: Mapping[str, Any] | None = None,
        fairness_key: str | None = None,
        labels: Mapping[str, str] | None = None,
        schedule: Mapping[str, Any] | None = None,
        on_fault: OnFault = "keep",
        fairness_weight: float | str | None = None,
        limit: str | Mapping[str, Any] | None = None,
        singleton: Mapping[str, Any] | None = None,
        debounce: Mapping[str, Any] | None = None,
    ) -> Callable[[F], F]:
        """Offers a plain or async function of `(flow, input)` as the flow `namespace/name`.

        A Pydantic model validates the input, as for `function`. Its JSON Schema is registered too, unless
        `input_schema` gives another, so the engine refuses a start that does not fit.
        """
        if not isinstance(name, str):
            raise TypeError('a flow needs a name, as in @runner.flow("shop/order")')
        offered = f"{name}@{version}"
        _check_shape("singleton", singleton, '{"key": "${ .customer }", "on_conflict": "queue"}')
        _check_shape("debounce", debounce, '{"key": "${ .customer }", "for": "5s", "at_most": "1m"}')
        _check_shape("schedule", schedule, '{"cron": "30 2 * * *"}')
        _check_shape("labels", labels, '{"customer": "${ .customer }"}')
        if not isinstance(limit, str):
            _check_shape("limit", limit, '{"name": "vendor", "key": "${ .customer }"}, or a limit\'s name')

        def add(function: F) -> F:
            if self._is_running:
                raise RuntimeError(f"add the flow {offered} before the runner starts")
            if offered in self._flows or offered in self._functions:
                raise ValueError(f"the runner already has the flow {offered}")
            definition = Definition(name, function, model, on_fault)
            schema = definition.validator.schema() if input_schema is None else dict(input_schema)
            registration = given(flow=name, version=version, priority=priority, input_schema=schema)
            registration |= given(
                fairness_key=fairness_key, labels=labels and dict(labels), schedule=schedule and dict(schedule)
            )
            registration |= given(
                on_fault=None if on_fault == "keep" else on_fault,
                fairness_weight=fairness_weight,
                limit=dict(limit) if isinstance(limit, Mapping) else limit,
                singleton=None if singleton is None else dict(singleton),
                debounce=None if debounce is None else _debounce(debounce),
            )
            encode_exact(registration, f"the options of the flow {name}")
            self._flows[offered] = definition
            self._registrations.append(registration)
            note_offer(function, model=model, on_fault=on_fault)
            return function

        return add

    def run(self) -> None:
        """Serves until SIGTERM or SIGINT, and then drains. A second signal ends the drain. It needs the main thread.

        Raises `Unauthorized` or another `ApiError` if the engine refuses the runner.
        """
        # A signal handler can interrupt the holder of a lock, and this queue is the one thing that it may safely use.
        signals: SimpleQueue[int | None] = SimpleQueue()
        with catching_signals(signals.put):
            exchange = self._start(None)
            exchange.ended.add_done_callback(lambda _: signals.put(None))
            try:
                while not exchange.ended.done():
                    # A signal that the system hands to another thread does not interrupt this wait.
                    with suppress(Empty):
                        if signals.get(timeout=0.5) is not None:
                            timeout = 0 if exchange.is_draining else self._drain_timeout
                            exchange.drain(timeout)
                            _log.info("draining: functions have up to %g s to end", timeout)
            finally:
                self.stop(0)

    async def serve(self) -> None:
        """Serves until it is cancelled, and then drains. Async functions run on the caller's event loop."""
        exchange = self._start(asyncio.get_running_loop())
        try:
            await _ended(exchange)
        finally:
            await self.__aexit__()

    def start(self) -> None:
        """Serves in the background until `stop`. Async functions run on an event loop of the runner's own."""
        self._start(None)

    def stop(self, timeout: float | None = None) -> None:
        """Drains for `timeout` seconds, or `drain_timeout`. If the engine refused the runner, this raises its error."""
        exchange, self._exchange = self._exchange, None
        if exchange is not None:
            exchange.drain(self._drain_timeout if timeout is None else timeout)
            exchange.ended.result()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    async def __aenter__(self) -> Self:
        self._start(asyncio.get_running_loop())
        return self

    async def __aexit__(self, *_: object) -> None:
        exchange, self._exchange = self._exchange, None
        if exchange is not None:
            exchange.drain(self._drain_timeout)
            try:
                await _ended(exchange)
            finally:
                # A cancel during the drain ends the drain.
                exchange.drain(0)
            exchange.ended.result()

    @property
    def _is_running(self) -> bool:
        return self._exchange is not None

    def _start(self, loop: asyncio.AbstractEventLoop | None) -> Exchange:
        if self._is_running:
            raise RuntimeError("the runner is already running")
        offered = [*self._functions, *self._flows]
        if not offered:
            raise RuntimeError("the runner has no function or flow; add one with @runner.function or @runner.flow")
        exchange = self._exchange = Exchange(self._hosts, self._pool, offered, self._slots, self._registrations)
        exchange.start(Executor(dict(self._functions), dict(self._flows), self._cached_flows, exchange, loop))
        return exchange


async def _ended(exchange: Exchange) -> None:
    """Waits without raising the exchange's error, which would otherwise be raised twice or never be retrieved."""
    loop, ended = asyncio.get_running_loop(), asyncio.Event()

    def notify(_: object) -> None:
        # The loop may have closed, if this wait was cancelled.
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(ended.set)

    exchange.ended.add_done_callback(notify)
    await ended.wait()


def _check_shape(option: str, value: object, example: str) -> None:
    if value is not None and not isinstance(value, Mapping):
        raise TypeError(f"`{option}` must be a dictionary such as {example}, and is {value!r}")


def _debounce(options: Mapping[str, Any]) -> dict[str, Any]:
    durations = {key: options[key] for key in ("for", "at_most") if options.get(key) is not None}
    return {**options, **{key: {"milliseconds": round(seconds(it) * 1000)} for key, it in durations.items()}}
