"""The threads on which users' code runs. They are daemons, so a function that ignores its cancel holds up no exit."""

import asyncio
import functools
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class Threads:
    """A pool that always has a thread to spare, until it has `limit` threads.

    Starting a thread takes long while others compete for the interpreter, so the pool's own threads start the new
    ones, and `submit` never blocks.
    """

    def __init__(self, limit: int = sys.maxsize) -> None:
        self._room = threading.Semaphore(limit)
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._idle = 1
        self._start_thread()

    def submit(self, job: Callable[[], None]) -> None:
        self._jobs.put(job)

    def close(self) -> None:
        self._jobs.put(None)

    def _start_thread(self) -> None:
        if not self._room.acquire(blocking=False):
            raise RuntimeError("the pool is full")
        threading.Thread(target=self._work, name="penstock-function", daemon=True).start()

    def _work(self) -> None:
        while (job := self._jobs.get()) is not None:
            with self._lock:
                is_last, self._idle = self._idle == 1, max(self._idle - 1, 1)
            if is_last:
                try:
                    self._start_thread()
                except RuntimeError:
                    # The limit or the system allows no more threads, so later jobs wait for those that exist.
                    with self._lock:
                        self._idle -= 1
            job()
            del job
            with self._lock:
                self._idle += 1
        self.close()


class _DaemonExecutor(ThreadPoolExecutor):
    """Runs `asyncio.to_thread`. A loop takes only this class, whose own threads the interpreter waits for at exit."""

    def __init__(self) -> None:
        super().__init__()
        self._daemons = Threads(self._max_workers)

    def submit(self, function: Callable[..., T], /, *args: Any, **options: Any) -> Future[T]:
        return run_with(self._daemons.submit, functools.partial(function, *args, **options))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._daemons.close()


def run_with(submit: Callable[[Callable[[], None]], None], function: Callable[[], T]) -> Future[T]:
    """Submits the function as a job, and gives the future of its result."""
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)

    submit(run)
    return future


def start_loop() -> tuple[asyncio.AbstractEventLoop, Callable[[], object]]:
    """Runs an event loop on a new thread. Also gives the function that stops it."""
    loop, stopping = asyncio.new_event_loop(), asyncio.Event()
    loop.set_default_executor(_DaemonExecutor())

    async def serve() -> None:
        await stopping.wait()
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await loop.shutdown_asyncgens()

    def run() -> None:
        with closing(loop):
            asyncio.set_event_loop(loop)
            serving = loop.create_task(serve())
            while not serving.done():
                # asyncio stops the loop when a task raises one of these. Whatever awaits the task gets it too.
                with suppress(SystemExit, KeyboardInterrupt):
                    loop.run_until_complete(serving)

    threading.Thread(target=run, name="penstock-loop", daemon=True).start()
    return loop, lambda: loop.call_soon_threadsafe(stopping.set)
