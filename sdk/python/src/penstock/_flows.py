"""Gives each attempt of a flow its run: the one that was paused in memory, or else a new one."""

import asyncio
import contextvars
import functools
import heapq
import itertools
import threading
import time
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ._definition import Definition
from ._journal import Entry
from ._run import Run
from ._threads import Threads


class Link(typing.Protocol):
    """The way to the engine, or to what stands for it in a unit test. Its lock guards the runs too."""

    lock: threading.RLock

    def follow(self, token: str, seen: int, length: int) -> None: ...
    def add_entry(self, token: str, entry: Entry) -> None: ...
    def progress(self, token: str, value: bytes) -> None: ...
    def finish(self, token: str, result: bytes | None) -> None: ...


@dataclass
class _Kept:
    run: Run
    # A run serves a later attempt of its instance only if this is the same.
    origin: tuple[str, str, object]
    worth: int = 0


class Flows:
    """Every method but `submit` is called under the link's lock."""

    def __init__(
        self,
        definitions: Mapping[str, Definition],
        link: Link,
        loop: asyncio.AbstractEventLoop,
        threads: Threads,
        capacity: int,
        *,
        keeps_slots: bool = True,
    ) -> None:
        self.lock, self.loop, self.keeps_slots = link.lock, loop, keeps_slots
        self.is_draining = False
        self.definitions = definitions
        self._link, self._threads, self._capacity = link, threads, capacity
        self._context = contextvars.copy_context()
        self._held: dict[str, _Kept] = {}
        self._paused: dict[str, _Kept] = {}
        self._evicted_worth = 0
        self._timers: list[tuple[float, int, Run]] = []
        self._timer_ids = itertools.count()
        self._timers_changed = threading.Condition(self.lock)
        self._is_closed = False
        if definitions:
            threading.Thread(target=self._keep_time, name="penstock-timers", daemon=True).start()

    def start(self, attempt: Mapping[str, Any]) -> None:
        input = attempt["input"]
        origin = (attempt["function"], attempt["idempotency_key"], input)
        kept = self._paused.pop(attempt["instance"], None)
        if kept is not None and (kept.origin != origin or kept.run.journal.seen > attempt["journal"]):
            kept.run.forget()
            kept = None
        if kept is None:
            main = functools.partial(self.definitions[attempt["function"]].main, input, self.submit)
            kept = _Kept(Run(self, attempt, main), origin)
        self._held[attempt["token"]] = kept
        self._link.follow(attempt["token"], kept.run.journal.seen, attempt["journal"])
        kept.run.attach(attempt)

    def receive(self, token: str, entries: Sequence[Mapping[str, Any]], length: int, must_yield: bool) -> None:
        if token in self._held:
            self._held[token].run.receive(entries, length, must_yield)

    def cancel(self, token: str) -> None:
        if token in self._held:
            self._held[token].run.forget()

    def drain(self) -> None:
        self.is_draining = True
        for kept in list(self._held.values()):
            kept.run.receive((), 0, True)

    def close(self) -> None:
        self._is_closed = True
        self._timers_changed.notify()
        for kept in [*self._held.values(), *self._paused.values()]:
            kept.run.forget()
        self._paused.clear()

    def submit(self, job: Callable[[], None]) -> None:
        # Threads are used again, and one job's context variables must not reach the next.
        self._threads.submit(lambda: self._context.copy().run(job))

    def tick_at(self, when: float, run: Run) -> None:
        if not self._timers or when < self._timers[0][0]:
            self._timers_changed.notify()
        heapq.heappush(self._timers, (when, next(self._timer_ids), run))

    def add_entry(self, token: str, entry: Entry) -> None:
        self._link.add_entry(token, entry)

    def progress(self, token: str, value: bytes) -> None:
        self._link.progress(token, value)

    def release(self, token: str, result: bytes | None) -> None:
        kept = self._held.pop(token)
        self._link.finish(token, result)
        if not kept.run.is_over:
            self._keep(kept)

    def _keep(self, kept: _Kept) -> None:
        if (older := self._paused.get(kept.run.instance)) is not None:
            older.run.forget()
        # A run is worth the entries that a replay would read. Each eviction raises the worth of later runs, so that
        # a long one whose instance has ended on another runner does not stay for ever.
        kept.worth = self._evicted_worth + kept.run.journal.seen
        self._paused[kept.run.instance] = kept
        if len(self._paused) > self._capacity:
            cheapest = min(self._paused.values(), key=lambda it: it.worth)
            self._evicted_worth = cheapest.worth
            self._paused.pop(cheapest.run.instance).run.forget()

    def _keep_time(self) -> None:
        with self._timers_changed:
            while not self._is_closed:
                now = time.monotonic()
                if self._timers and self._timers[0][0] <= now:
                    heapq.heappop(self._timers)[2].tick(now)
                else:
                    self._timers_changed.wait(self._timers[0][0] - now if self._timers else None)
