"""The client for asyncio. Each method runs that of the blocking client in a thread, so every rule is written once."""

from __future__ import annotations

import asyncio
import contextvars
import functools
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from ._api import current_abort
from ._client import Client
from ._handle import Handle, deadline_after, output_of
from ._http import Abort, FilePath
from ._types import Instance

if TYPE_CHECKING:
    from typing_extensions import Self

P = ParamSpec("P")
T = TypeVar("T")

_MAX_REQUESTS = 32
_MAX_WAITS = 200
# Waits beyond `_MAX_WAITS` take turns, so each turn is short.
_HOLD_SECONDS = 2.0


async def _run(threads: ThreadPoolExecutor, call: Callable[[], T]) -> T:
    abort, context = Abort(), contextvars.copy_context()
    context.run(current_abort.set, abort)
    try:
        return await asyncio.get_running_loop().run_in_executor(threads, lambda: context.run(call))
    except asyncio.CancelledError:
        abort()
        raise


class _Wrapper:
    _blocking: Any
    _requests: ThreadPoolExecutor
    # Waits for results have threads of their own, so that they delay no other request.
    _waits: ThreadPoolExecutor

    def _wrap(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._wrap(item) for item in value]
        return AsyncHandle(value, self) if isinstance(value, Handle) else value


def _coroutine(method: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    @functools.wraps(method)
    async def call(self: _Wrapper, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        return self._wrap(await _run(self._requests, lambda: method(self._blocking, *args, **kwargs)))

    return call


def _iterator(method: Callable[Concatenate[Any, P], Iterator[T]]) -> Callable[Concatenate[Any, P], AsyncIterator[T]]:
    @functools.wraps(method)
    async def iterate(self: _Wrapper, /, *args: P.args, **kwargs: P.kwargs) -> AsyncIterator[T]:
        items = method(self._blocking, *args, **kwargs)
        while (item := await _run(self._requests, lambda: next(items, None))) is not None:
            yield item

    return iterate


# These two only tell type checkers what `_Wrapper._wrap` makes of the result.
def _giving_handle(
    method: Callable[Concatenate[Any, P], Handle],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, AsyncHandle]]:
    return _coroutine(method)  # type: ignore[arg-type]


def _giving_handles(
    method: Callable[Concatenate[Any, P], list[Handle]],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, list[AsyncHandle]]]:
    return _coroutine(method)  # type: ignore[arg-type]


class AsyncHandle(_Wrapper):
    """A `Handle` whose methods are coroutines."""

    _blocking: Handle

    def __init__(self, handle: Handle, owner: _Wrapper) -> None:
        self.id = handle.id
        self._blocking, self._requests, self._waits = handle, owner._requests, owner._waits

    def __repr__(self) -> str:
        return f"AsyncHandle({self.id!r})"

    async def result(self, timeout: float | None = None) -> Any:
        """Waits for the output. Raises `InstanceFaulted`, `InstanceCancelled` or `TimeoutError`."""
        return output_of(await self.wait(timeout))

    async def wait(self, timeout: float | None = None) -> Instance:
        """Waits until the instance has ended in any way. After a `TimeoutError` the instance goes on."""
        poll = functools.partial(self._blocking._poll, _HOLD_SECONDS, deadline_after(timeout))
        while (instance := await _run(self._waits, poll)) is None:
            pass
        return instance

    get = _coroutine(Handle.get)
    state = _coroutine(Handle.state)
    history = _iterator(Handle.history)
    send = _coroutine(Handle.send)
    cancel = _coroutine(Handle.cancel)
    suspend = _coroutine(Handle.suspend)
    resume = _coroutine(Handle.resume)
    set_priority = _coroutine(Handle.set_priority)
    retry = _coroutine(Handle.retry)
    skip = _coroutine(Handle.skip)
    migrate = _coroutine(Handle.migrate)
    edit = _coroutine(Handle.edit)
    rerun = _giving_handle(Handle.rerun)
    delete = _coroutine(Handle.delete)


class AsyncClient(_Wrapper):
    """A `Client` whose methods are coroutines. Cancelling one ends its request."""

    _blocking: Client

    def __init__(
        self,
        url: str | Sequence[str],
        *,
        token: str | None = None,
        ca_file: FilePath | None = None,
        timeout: float = 30.0,
        retry_for: float = 30.0,
    ) -> None:
        self._blocking = Client(url, token=token, ca_file=ca_file, timeout=timeout, retry_for=retry_for)
        self._requests = ThreadPoolExecutor(_MAX_REQUESTS, "penstock-request")
        self._waits = ThreadPoolExecutor(_MAX_WAITS, "penstock-wait")

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Closes the idle connections, and ends the client's threads."""
        self._requests.shutdown(wait=False)
        self._waits.shutdown(wait=False)
        self._blocking.close()

    def handle(self, id: str) -> AsyncHandle:
        """The handle of an instance that exists. Making it sends no request."""
        return AsyncHandle(self._blocking.handle(id), self)

    start = _giving_handle(Client.start)
    start_batch = _giving_handles(Client.start_batch)
    get = _coroutine(Client.get)
    list = _iterator(Client.list)
    count = _coroutine(Client.count)
    count_by = _coroutine(Client.count_by)
    publish = _coroutine(Client.publish)
    deploy = _coroutine(Client.deploy)
    trigger = _giving_handle(Client.trigger)
    backfill = _coroutine(Client.backfill)
    audit = _iterator(Client.audit)
    runners = _coroutine(Client.runners)
    complete = _coroutine(Client.complete)
    fail = _coroutine(Client.fail)
    request = _coroutine(Client.request)
