"""The threads on which users' code runs. They are daemons, so a function that ignores its cancel holds up no exit."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue


class Threads:
    """A pool that always has a thread to spare.

    Starting a thread takes long while others compete for the interpreter, so the pool's own threads start the new
    ones, and `submit` never blocks.
    """

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._idle = 1
        self._start_thread()

    def submit(self, job: Callable[[], None]) -> None:
        self._jobs.put(job)

    def close(self) -> None:
        self._jobs.put(None)

    def _start_thread(self) -> None:
        threading.Thread(target=self._work, name="penstock-function", daemon=True).start()

    def _work(self) -> None:
        while (job := self._jobs.get()) is not None:
            with self._lock:
                is_last, self._idle = self._idle == 1, max(self._idle - 1, 1)
            if is_last:
                try:
                    self._start_thread()
                except RuntimeError:
                    # The system allows no more threads, so later jobs wait for those that exist.
                    with self._lock:
                        self._idle -= 1
            job()
            del job
            with self._lock:
                self._idle += 1
        self.close()


def start_loop() -> tuple[asyncio.AbstractEventLoop, Callable[[], object]]:
    """Runs an event loop on a new thread. Also gives the function that stops it."""
    started: Future[tuple[asyncio.AbstractEventLoop, asyncio.Event]] = Future()

    async def run() -> None:
        stopping = asyncio.Event()
        started.set_result((asyncio.get_running_loop(), stopping))
        await stopping.wait()

    threading.Thread(target=lambda: asyncio.run(run()), name="penstock-loop", daemon=True).start()
    loop, stopping = started.result()
    return loop, lambda: loop.call_soon_threadsafe(stopping.set)
