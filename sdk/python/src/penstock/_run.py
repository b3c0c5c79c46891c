"""One run of a flow's function, which lasts through as many attempts as the function stays in memory.

The function has a thread. It opens calls, and asks `next` for their outcomes, which it gets one at a time in the
journal's order. Only when it waits, and the journal has no more outcomes for it, does the run start steps and send
requests. So a replay starts nothing that an outcome further on would have abandoned.

A pause is invisible to the function: `next` just goes on waiting. All state is guarded by the exchange's lock, and no
user's code runs under that lock.
"""

import functools
import heapq
import logging
import math
import threading
import time
import typing
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ._journal import ABANDONED, CANCELLED, UNDO, Entry, Journal, Part, Record
from ._json import encode
from ._protocol import PAUSE, error_result, pause_result, saved_error_result
from ._step import Ending, NestedCall, StepPlan, Trace, Try, current_step

if typing.TYPE_CHECKING:
    import asyncio

_log = logging.getLogger("penstock.runner")

# How long the slot is kept for a request that may end at once or take days, such as a `listen`.
BRIEF_WAIT_SECONDS = 0.05
# How long the slot is kept for a request that waits for nothing but the engine.
ENGINE_SECONDS = 1.0
# A request's patience counts from when its `begin` comes back, which is awaited for this long. A pause before then
# would name a `seen` that is out of date, and the attempt would return at once for nothing.
_MAX_ECHO_SECONDS = 2.0
# A pause between tries of up to this long is spent in the slot.
_MAX_SHORT_PAUSE_SECONDS = 1.0
# A step that has run for this long is named in the attempt's progress.
_SLOW_STEP_SECONDS = 1.0
_MAX_SLOW_STEPS = 100
# A function that has caught `Unwind` this often is in a loop that would never end.
_MAX_UNWINDS = 1000


class Unwind(BaseException):
    """Ends a function that the runner has given up. Catching it changes nothing, since every later call raises it."""


@dataclass(frozen=True)
class RequestPlan:
    """What the engine is asked to do."""

    json: bytes
    # How long the slot is kept for the outcome.
    patience: float
    # The flow does not end before this request has, even if the function does not wait for it.
    must_end: bool = False
    # It awaits a child, which may have a clean-up of its own.
    is_child: bool = False

    @property
    def is_state(self) -> bool:
        return self.json.startswith(b'{"state":')


_UNDOABLE = RequestPlan(b'{"undoable":true}', ENGINE_SECONDS)


@dataclass(eq=False)
class Call:
    id: str
    plan: StepPlan | RequestPlan
    record: Record
    # No cancel stops it, as when it was made after the cancel was raised in the function.
    is_clean_up: bool
    # The number of the last try whose short pause has been waited out.
    paused_for_try: int = 0
    # The scopes that it was made in.
    scopes: tuple[object, ...] = ()
    # It has an undo, so it must be known whether it has taken effect.
    is_undoable: bool = False
    # It is to come to an end, and to begin nothing new.
    is_settling: bool = False
    # The function is not to be given its outcome.
    is_unwanted: bool = False

    @property
    def name(self) -> str:
        return self.id.rpartition("#")[0]

    @property
    def announcement(self) -> str:
        return self.record.announcement(self.id)


class Slots(typing.Protocol):
    """What a run needs of the runner."""

    lock: threading.RLock
    loop: "asyncio.AbstractEventLoop"
    is_draining: bool
    # Whether a short wait is spent in the slot.
    keeps_slots: bool

    def submit(self, job: Callable[[], None]) -> None: ...
    def tick_at(self, when: float, run: "Run") -> None: ...
    def add_entry(self, token: str, entry: Entry) -> None: ...
    def progress(self, token: str, value: bytes) -> None: ...
    def release(self, token: str, result: bytes | None) -> None: ...


class Run:
    def __init__(self, slots: Slots, attempt: Mapping[str, Any], main: Callable[["Run"], None]) -> None:
        self.instance: str = attempt["instance"]
        self.journal = Journal()
        # The function has ended, or has been given up.
        self.is_over = False
        self.has_raised_cancel = False
        # The highest position among the outcomes that the function has been given.
        self.given_up_to = 0
        # The ids of the children whose errors the function has been given.
        self.failed_children: set[str] = set()
        self._slots, self._main, self._key = slots, main, attempt["idempotency_key"]
        self._changed = threading.Condition(slots.lock)
        self._token: str | None = None
        self._trace: Trace = (None, None)
        self._thread: int | None = None
        self._counts: Counter[str] = Counter()
        self._unwinds = 0
        self._has_begun = self._is_waiting = self._is_woken = self._has_own_work = False
        self._is_yielding = self._is_resuming = self._is_forgotten = False
        self._result: bytes | None = None
        self._has_failed = False
        self._tick_at = math.inf
        self._slow_steps: list[str] = []

        # The calls whose outcomes the function has yet to get, and among them those that the journal has ended.
        self._open: dict[str, Call] = {}
        self._ended: list[tuple[int, str]] = []
        # The open calls whose next move is to be worked out.
        self._stale: dict[Call, None] = {}
        # The open calls that run, whose last entry has yet to come back, and that could begin but for a yield.
        self._tries: dict[Call, Try] = {}
        self._saving: dict[Call, int] = {}
        self._held_back: dict[Call, None] = {}
        # Until when open calls pause between tries, and until when the slot is kept for requests.
        self._pauses: dict[Call, float] = {}
        self._patience: dict[Call, float] = {}
        self._inline: Try | None = None
        self._unsaved: dict[tuple[str, str], Entry] = {}
        # The function's last `set_state`, and the last request that has repeated one after a `retry`.
        self._last_state: tuple[Record, RequestPlan] | None = None
        self._repeat: Part | None = None

    # What the runner calls, under the lock.

    def attach(self, attempt: Mapping[str, Any]) -> None:
        self._token, self.journal.length = attempt["token"], attempt["journal"]
        self._trace = (attempt.get("traceparent"), attempt.get("tracestate"))
        self._is_yielding, self._is_resuming = False, True
        last = attempt.get("last_progress")
        self._slow_steps = last.get("steps", []) if isinstance(last, dict) else []
        self._stale |= self._held_back
        self._held_back.clear()
        self._report_slow_steps([])
        self._stale |= dict.fromkeys(self._pauses)
        self._advance()

    def receive(self, entries: Sequence[Mapping[str, Any]], length: int, must_yield: bool) -> None:
        journal, was_cancelled = self.journal, self.journal.is_cancelled
        journal.length = max(journal.length, length)
        self._is_yielding |= must_yield
        for entry in entries:
            if "retry" in entry and self._has_begun:
                # The next attempt finds no function in memory, and begins again.
                self.forget(PAUSE)
                return
            if (id := journal.append(entry)) is None:
                continue
            for kind in ("begin", "abandon"):
                if kind in entry:
                    self._unsaved.pop((entry["id"], kind), None)
            if (call := self._open.get(id)) is None:
                continue
            if "begin" in entry and call in self._patience:
                patience = call.plan.patience if isinstance(call.plan, RequestPlan) else BRIEF_WAIT_SECONDS
                self._patience[call] = time.monotonic() + patience
            if call.record.position == journal.seen:
                heapq.heappush(self._ended, (journal.seen, id))
            self._stale[call] = None
        if journal.is_cancelled and not was_cancelled:
            self._stale |= dict.fromkeys(self._open.values())
        self._advance()

    def forget(self, result: bytes | None = None) -> None:
        """Gives up the function. If it has an attempt, that ends with `result` once the steps in flight have."""
        self.is_over = self._is_forgotten = True
        self._result = result
        for running in self._tries.values():
            running.stop()
        self._drop_inline()
        self._changed.notify()
        self._advance()

    def tick(self, now: float) -> None:
        if now < self._tick_at:
            return
        self._tick_at = math.inf
        if self._token is None or self._is_forgotten:
            return
        slow = []
        for call, running in list(self._tries.items()):
            slow_at = running.began_at + _SLOW_STEP_SECONDS
            deadline = math.inf if running.plan.timeout is None else running.began_at + running.plan.timeout
            if now >= deadline:
                if not running.is_overdue:
                    running.is_overdue = True
                    self._slots.submit(functools.partial(self._time_out, call, running))
                continue
            if now >= slow_at:
                slow.append(call.name)
            self._tick_by(deadline if now >= slow_at else min(deadline, slow_at))
        self._report_slow_steps(slow[:_MAX_SLOW_STEPS])
        for call, until in self._pauses.items():
            if now >= until:
                self._stale[call] = None
            else:
                self._tick_by(until)
        self._advance()

    # What the function's thread calls.

    def check_caller(self, what: str) -> None:
        if (step := current_step.get()) is not None:
            raise NestedCall(f"{what} was called inside the step {step}; call it from the flow's function instead")
        if threading.get_ident() != self._thread:
            raise NestedCall(f"{what} was called inside a step or on another thread; call it from the flow's function")
        if self.is_over:
            self._unwinds += 1
            if self._unwinds > _MAX_UNWINDS:
                _log.error("the flow of the instance %s catches BaseException in a loop, and is stuck", self.instance)
                threading.Event().wait()
            raise Unwind

    def next_id(self, name: str) -> str:
        return f"{name}#{self._counts[name] + 1}"

    def open(self, name: str, plan: StepPlan | RequestPlan, scopes: tuple[object, ...], *, has_undo: bool) -> Call:
        with self._changed:
            id = self.next_id(name)
            self._counts[name] += 1
            # A call with an undo is ordinary work, which a function that has swallowed the cancel must not begin.
            call = Call(id, plan, self.journal.record(id), self.has_raised_cancel and not has_undo, scopes=scopes)
            call.is_undoable = call.record.knows_undo = has_undo
            if isinstance(plan, RequestPlan) and plan.is_state:
                self._last_state = call.record, plan
            return self._add(call)

    def open_own(self, id: str, plan: StepPlan | RequestPlan) -> Call:
        """Opens a call that is part of an undo. No cancel stops it."""
        with self._changed:
            return self._add(Call(id, plan, self.journal.record(id), is_clean_up=True))

    def is_open(self, call: Call) -> bool:
        return call.id in self._open

    def settle(self, is_meant: Callable[[Call], bool]) -> list[Call]:
        """Has these open calls come to an end, and gives them."""
        with self._changed:
            calls = [call for call in self._open.values() if is_meant(call)]
            for call in calls:
                call.is_settling = not (isinstance(call.plan, RequestPlan) and call.plan.must_end)
                call.is_unwanted, self._stale[call] = False, None
            return calls

    def _add(self, call: Call) -> Call:
        self._open[call.id], call.record.is_made = call, True
        if call.record.position is None:
            self._stale[call] = None
        else:
            heapq.heappush(self._ended, (call.record.position, call.id))
        return call

    def next(self, wake_at: float | None = None) -> Call | None:
        """Waits for a call to end, or gives `None` after `wake` or at `wake_at`.

        `wake_at` is `None` if the function waits for nothing but its calls, and so may be paused.
        """
        while True:
            with self._changed:
                found = self._wait(wake_at)
            if not isinstance(found, Try):
                return found
            found.run()

    def wake(self) -> None:
        """Any thread may call this."""
        with self._changed:
            self._is_woken = True
            self._changed.notify()

    def abandon(self, call: Call) -> None:
        """The function no longer wants the call, which may have ended."""
        with self._changed:
            # A scope waits for the calls that it has told to settle.
            if self.is_over or call.is_settling:
                return
            if call.is_undoable:
                if self.is_open(call):
                    call.is_unwanted, call.is_settling, self._stale[call] = True, True, None
                return
            self._close(call)
            id = call.record.latest(call.id)[0]
            # The engine gives the event of an abandoned `listen` to the next, so an outcome is no reason to be silent.
            if isinstance(call.plan, RequestPlan) and call.record.part(id).is_begun:
                self._abandon_part(id, call.record.part(id))

    def end(self, result: bytes, has_failed: bool) -> None:
        with self._changed:
            if self.is_over:
                return
            self.is_over = self._is_waiting = True
            self._result, self._has_failed, self._has_own_work = result, has_failed, False
            for call in list(self._open.values()):
                if isinstance(call.plan, RequestPlan) and call.plan.must_end:
                    continue
                if not has_failed and _may_have_acted(call):
                    call.is_unwanted, call.is_settling, self._stale[call] = True, True, None
                # After a failure the steps in flight are saved, so that a `retry` need not repeat them.
                elif not has_failed or (call not in self._tries and call not in self._saving):
                    self._close(call)
            self._advance()

    def _begin(self) -> None:
        self._thread = threading.get_ident()
        try:
            self._main(self)
        finally:
            self._thread = None

    def _wait(self, wake_at: float | None) -> Call | Try | None:
        if self.is_over:
            raise Unwind
        self._is_waiting, self._has_own_work = True, wake_at is not None
        self._advance()
        while not self.is_over:
            left = math.inf if wake_at is None else wake_at - time.monotonic()
            if self._inline is not None:
                inline, self._inline = self._inline, None
                return inline
            if self._token is None or not self.journal.is_whole:
                left = math.inf
            elif (call := self._take_ended()) is not None or self._is_woken or left <= 0:
                self._is_waiting = self._is_woken = False
                return call
            self._changed.wait(None if left == math.inf else min(left, threading.TIMEOUT_MAX))
        raise Unwind

    def _has_ended_call(self) -> bool:
        while self._ended and ((call := self._open.get(self._ended[0][1])) is None or call.is_unwanted):
            heapq.heappop(self._ended)
            if call is not None:
                self._close(call)
        return bool(self._ended)

    def _take_ended(self) -> Call | None:
        if not self._has_ended_call():
            return None
        position, id = heapq.heappop(self._ended)
        call, self.given_up_to = self._open[id], max(self.given_up_to, position)
        self._close(call)
        self.has_raised_cancel |= self.is_cancel(call)
        if call.record.error is not None and isinstance(call.plan, RequestPlan) and call.plan.is_child:
            self.failed_children.add(call.id)
        return call

    def is_cancel(self, call: Call) -> bool:
        """Whether the call has ended with the instance's cancel."""
        return self.journal.is_cancelled and (call.record.error or {}).get("type") == CANCELLED["type"]

    # The moves of the run.

    def _advance(self) -> None:
        if self._token is None:
            return
        if self._is_forgotten:
            if not self._tries:
                self._release(self._result)
            return
        if not self.journal.is_whole:
            return
        if self._is_resuming:
            self._is_resuming = False
            self._send_unsaved()
        if not self._has_begun:
            self._has_begun = True
            self._slots.submit(self._begin)
        if not self._is_waiting:
            return
        while self.is_over and (call := self._take_ended()) is not None:
            if call.record.error is not None and not self._has_failed:
                # The function did not wait for this request, and would otherwise hide its failure.
                self._result, self._has_failed = saved_error_result(call.record.error, call.id), True
        if self._has_ended_call() or (self._is_woken and not self.is_over):
            self._stop_skipped()
            self._changed.notify()
            return
        stale, self._stale = self._stale, {}
        added = self._added_calls() if self.journal.is_cancelled else []
        for call in added:
            call.is_clean_up = True
        for call in stale:
            if added and not call.is_clean_up:
                self._stale[call] = None
            else:
                self._move(call)
        self._repeat_state()
        self._release_if_idle()

    def _repeat_state(self) -> None:
        """Sends the last state again if a `retry` has put it in doubt. An earlier one would only be overwritten."""
        if self._last_state is None:
            return
        record, plan = self._last_state
        if record.repeat_id is None:
            return
        self._repeat = record.part(record.repeat_id)
        if not self._repeat.is_begun:
            self._repeat.is_begun = True
            self._send(Entry.begin(record.repeat_id, plan.json))

    def _added_calls(self) -> list[Call]:
        """Those that a deploy has added before the place that the instance has come to, other than waits.

        They run before a cancel is raised, or the function would never come to its clean-up and its undos.
        """
        if self.has_raised_cancel or self.is_over or not self.journal.is_ahead_of_function():
            return []
        new = [call for call in self._open.values() if not (call.record.precedes_cancel or call.is_settling)]
        return [call for call in new if isinstance(call.plan, StepPlan) or call.plan.must_end]

    def _stop_skipped(self) -> None:
        """An inline step holds the function's thread, so it must be stopped before its outcome can be given."""
        if self._ended and (running := self._tries.get(self._open[self._ended[0][1]])) is not None:
            running.stop()

    def _release_if_idle(self) -> None:
        if self._tries or self._saving:
            return
        if self.is_over:
            if not self._open and (self._repeat is None or self._repeat.has_ended):
                self._release(self._result)
            return
        must_yield = self._is_yielding or self._slots.is_draining
        if self._held_back or self._pauses or self._has_own_work or not self._open:
            # No new entry would bring the attempt back, so it can only go to the head of its line.
            if must_yield:
                self._release(PAUSE)
            return
        now = time.monotonic()
        while self._patience and not must_yield:
            call, until = next(iter(self._patience.items()))
            if until > now:
                self._tick_by(until)
                return
            del self._patience[call]
        self._release(pause_result(self.journal.seen))

    def _release(self, result: bytes | None) -> None:
        assert self._token is not None
        if not self.is_over:
            self._report_slow_steps([])
        token, self._token = self._token, None
        self._patience.clear()
        self._slots.release(token, result)

    def _move(self, call: Call) -> None:
        record, plan = call.record, call.plan
        if call in self._saving:
            if self._saving[call] == record.failed_tries:
                return
            del self._saving[call]
        if call.is_settling or (self.journal.is_cancelled and not call.is_clean_up):
            self._stop(call)
        elif call.is_clean_up and self.journal.stopping:
            # A clean-up must not overtake that of a child.
            self._stale[call] = None
        elif isinstance(plan, RequestPlan):
            self._request(call, call.id, plan)
        elif call in self._tries:
            return
        elif self.is_over:
            self._close(call)
        elif self._has_paused(call) and self._has_permit(call, plan) and self._is_announced(call):
            self._start_try(call, plan)

    def _stop(self, call: Call) -> None:
        """Ends a call that is cancelled or settles. A try that has an undo, and may have begun, runs to its end."""
        plan, error = call.plan, _stop_error(call)
        if call in self._tries:
            if not call.is_undoable:
                self._tries[call].stop()
        elif isinstance(plan, RequestPlan):
            id = call.record.latest(call.id)[0]
            part = call.record.part(id)
            if not (plan.is_child and part.is_begun and not part.is_abandoned) or self._has_stopped_child(call, id):
                part.is_abandoned = True
                self._save(call, Entry.abandon(id, error))
        elif _may_have_acted(call) and not self._has_failed:
            self._start_try(call, plan)
        else:
            self._save(call, Entry.step(call.id, 0, error_result(error)))
            self._abandon_parts(call)

    def _has_stopped_child(self, call: Call, child: str) -> bool:
        id = f"{child}/stop"
        if self._request(call, id, RequestPlan(encode({"stop": child}), BRIEF_WAIT_SECONDS)).has_ended:
            return True
        self.journal.stopping.add(id)
        return False

    def _is_announced(self, call: Call) -> bool:
        """The journal learns of a try that has an undo before it begins, so no crash hides that it may have acted."""
        return not call.is_undoable or self._has_part_ended(call, self._request(call, call.announcement, _UNDOABLE))

    def _request(self, call: Call, id: str, plan: RequestPlan, *, is_permit: bool = False) -> Part:
        id, following = call.record.latest(id)
        part = call.record.part(id)
        if part.is_abandoned and (is_permit or not part.has_ended):
            if self._has_own_work and isinstance(call.plan, RequestPlan):
                # A timer of the function's own abandoned the request, and may be about to do so again.
                self._stale[call] = None
                return part
            id, part = following, call.record.part(following)
        if not part.is_begun and not part.has_ended:
            part.is_begun = True
            self._send(Entry.begin(id, plan.json))
            if plan.patience and self._slots.keeps_slots:
                self._patience[call] = time.monotonic() + _MAX_ECHO_SECONDS
        return part

    def _has_part_ended(self, call: Call, part: Part) -> bool:
        if part.error is not None:
            self._save(call, Entry.step(call.id, 0, saved_error_result(part.error)))
        return part.has_ended and part.error is None

    def _has_paused(self, call: Call) -> bool:
        number, pause = call.record.failed_tries + 1, call.record.retry_in
        until = self._pauses.pop(call, None)
        if not pause or call.paused_for_try == number:
            return True
        id = f"{call.id}/try{number}"
        if pause > _MAX_SHORT_PAUSE_SECONDS or not self._slots.keeps_slots or id in call.record.parts:
            return self._has_part_ended(call, self._request(call, id, RequestPlan(encode({"sleep": pause}), 0)))
        now = time.monotonic()
        until = until or now + pause
        if now < until:
            self._pauses[call] = until
            self._tick_by(until)
            return False
        call.paused_for_try = number
        return True

    def _has_permit(self, call: Call, plan: StepPlan) -> bool:
        if plan.limit is None:
            return True
        id = f"{call.id}/permit{call.record.failed_tries + 1}"
        # A crash may have come between a failed try and the return of its permit.
        self._abandon_parts(call, but=call.record.latest(id)[0])
        request = RequestPlan(encode({"permit": plan.limit}), BRIEF_WAIT_SECONDS)
        return self._has_part_ended(call, self._request(call, id, request, is_permit=True))

    def _start_try(self, call: Call, plan: StepPlan) -> None:
        self._patience.pop(call, None)
        # A function that has ended cannot pause.
        if (self._is_yielding or self._slots.is_draining) and not self.is_over:
            self._held_back[call] = None
            return
        now, on_end = time.monotonic(), functools.partial(self._take_ending, call)
        redone = self.journal.redone[call.id.removeprefix(UNDO)]
        key = f"{self._key}/{redone}" if redone else self._key
        running = Try(call.id, plan, key, call.record.failed_tries + 1, self._trace, now, self._slots.loop, on_end)
        self._tries[call] = running
        self._tick_by(now + min(_SLOW_STEP_SECONDS, math.inf if plan.timeout is None else plan.timeout))
        if plan.is_inline:
            self._inline = running
            self._changed.notify()
        else:
            self._slots.submit(running.run)

    def _take_ending(self, call: Call, running: Try, ending: Ending) -> None:
        with self._changed:
            if self._tries.get(call) is not running:
                # The work of a step that lost a race was done all the same, so the history should have it.
                is_loser = call.id not in self._open and call.record.position is None and not ending.is_failure
                if is_loser and self._token is not None and not self._is_forgotten:
                    self._send(Entry.step(call.id, time.monotonic() - running.began_at, ending.result))
            elif self._is_forgotten or (ending.is_interruption and self._slots.is_draining):
                del self._tries[call]
                self.forget(self._result if self._is_forgotten else None)
            else:
                self._end_try(call, running, ending)
                self._advance()

    def _time_out(self, call: Call, running: Try) -> None:
        ending = running.timeout_ending()
        with self._changed:
            if self._tries.get(call) is running and not self._is_forgotten:
                self._end_try(call, running, ending)
                running.stop()
                self._advance()

    def _end_try(self, call: Call, running: Try, ending: Ending) -> None:
        del self._tries[call]
        now, result, retry, retry_in = time.monotonic(), ending.result, running.plan.retry, None
        if now - running.began_at >= _SLOW_STEP_SECONDS:
            self._tick_by(now)
        if call.record.position is not None:
            return
        if ending.is_failure and running.step.cancelled:
            result = error_result(_stop_error(call))
        elif ending.may_retry and retry is not None and running.step.attempt < retry.attempts:
            retry_in = max(retry.pause_after(running.step.attempt), ending.retry_after)
        self._save(call, Entry.step(call.id, now - running.began_at, result, retry_in))
        self._abandon_parts(call)

    def _close(self, call: Call) -> None:
        if self._open.pop(call.id, None) is None:
            return
        for calls in (self._stale, self._saving, self._held_back, self._pauses, self._patience):
            calls.pop(call, None)
        if (running := self._tries.pop(call, None)) is not None:
            running.stop()
            self._tick_by(time.monotonic())
        if isinstance(call.plan, StepPlan):
            self._abandon_parts(call)

    def _drop_inline(self) -> None:
        """Forgets the try that the function's thread has not taken up, and now never will."""
        if self._inline is not None:
            self._tries = {call: running for call, running in self._tries.items() if running is not self._inline}
            self._inline = None

    def _abandon_parts(self, call: Call, but: str | None = None) -> None:
        """Gives back the step's permit, and ends its pause."""
        for id, part in call.record.parts.items():
            is_held = not part.has_ended or (id.startswith("/permit", len(call.id)) and part.error is None)
            if id not in (call.id, but, call.announcement) and part.is_begun and is_held:
                self._abandon_part(id, part)

    def _abandon_part(self, id: str, part: Part) -> None:
        if not part.is_abandoned:
            part.is_abandoned = True
            self._send(Entry.abandon(id))

    def _save(self, call: Call, entry: Entry) -> None:
        """The call makes no move until this outcome, or this failed try, has come back."""
        self._saving[call] = call.record.failed_tries
        self._pauses.pop(call, None)
        self._held_back.pop(call, None)
        self._send(entry)

    def _send(self, entry: Entry) -> None:
        if entry.kind != "step":
            self._unsaved[entry.id, entry.kind] = entry
        if self._token is not None:
            self._slots.add_entry(self._token, entry)

    def _send_unsaved(self) -> None:
        """The engine takes no entries from an attempt that it has ended, so those sent with a pause may be lost."""
        unsaved, self._unsaved = self._unsaved, {}
        for entry in unsaved.values():
            if entry.kind == "abandon" or not self.journal.has_ended(entry.id):
                self._send(entry)

    def _report_slow_steps(self, names: list[str]) -> None:
        if names != self._slow_steps and self._token is not None:
            self._slow_steps = names
            self._slots.progress(self._token, encode({"steps": names}))

    def _tick_by(self, when: float) -> None:
        # A distant timer would keep a run that has ended in memory.
        when = min(when, time.monotonic() + _SLOW_STEP_SECONDS)
        if when < self._tick_at:
            self._tick_at = when
            self._slots.tick_at(when, self)


def _may_have_acted(call: Call) -> bool:
    """Whether it is a step with an undo whose try may have begun. Such a try runs to its end."""
    return call.is_undoable and call.record.part(call.announcement).has_ended


def _stop_error(call: Call) -> Mapping[str, Any]:
    return ABANDONED if call.is_settling else CANCELLED
