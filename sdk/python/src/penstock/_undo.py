"""Which calls of a flow can be undone, and the calls by which they are.

An undo is a step with an id of its own, `undo:` and the id of what it undoes, so the journal makes it durable. The
methods that make calls are generators: each yields a call, and goes on once the flow has waited for its end.
"""

import contextvars
import hashlib
import inspect
import math
from collections.abc import Awaitable, Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ._flow_errors import FlowCancelled, causes, chief, step_behind
from ._function import takes_step, with_output
from ._journal import REDO, UNDO, UNDO_COUNT
from ._json import decode, encode
from ._protocol import saved_error_result
from ._run import ENGINE_SECONDS, Call, RequestPlan, Run, Unwind
from ._step import Retry, Step, StepFunction, StepPlan, Stubs
from ._task import Failure

UndoFunction = Callable[[], object] | Callable[[Any], object] | Callable[[Any, Step], object]
Waits = Generator[Call, None, None]

DEFAULT_RETRY = Retry(attempts=6)


@dataclass(eq=False)
class Undo:
    """How to undo one call."""

    function: UndoFunction
    retry: Retry
    context: contextvars.Context
    has_begun: bool = False


@dataclass(eq=False)
class Scope:
    # The scopes that it is in.
    outer: tuple["Scope", ...] = ()
    undos: list[tuple[Call, Undo]] = field(default_factory=list)
    # An error has left it, so it takes no more calls.
    is_closed: bool = False
    left_at: int = 0

    def standing(self) -> list[tuple[int, Call, Undo]]:
        """The calls that have succeeded and are not undone, each after the position of its outcome, the last first."""
        own = [(call, undo) for call, undo in self.undos if not call.record.is_left]
        calls = [(call, undo) for call, undo in own if call.record.error is None and not undo.has_begun]
        ended = [(call.record.position, call, undo) for call, undo in calls if call.record.position is not None]
        return sorted(ended, key=lambda it: -it[0])

    @property
    def cancel_id(self) -> str:
        """The id of the request that records the cancel of its task. Its first call with an undo identifies it."""
        return f"{UNDO}/cancel-{hashlib.sha256(self.undos[0][0].id.encode()).hexdigest()[:16]}#{len(self.outer)}"


@dataclass(frozen=True)
class _TakenBack:
    """A scope whose calls have been undone or stopped."""

    # The error that left it, and any that may have caused that one.
    errors: Sequence[BaseException]
    # The position of the last outcome that the function had when the error left it.
    left_at: int
    # The position of its first outcome that no longer holds.
    first: int


class Undos:
    def __init__(self, run: Run, stubs: Stubs | None, *, undoes_on_fault: bool, is_inline: bool) -> None:
        self.root = Scope()
        self._run, self._stubs, self._undoes_on_fault, self._is_inline = run, stubs, undoes_on_fault, is_inline
        self._taken_back: list[_TakenBack] = []

    def close(self, scope: Scope) -> list[Call]:
        """Has the scope's open calls come to an end, and gives them."""
        scope.is_closed, scope.left_at = True, self._run.given_up_to
        return self._run.settle(lambda call: scope in call.scopes)

    def undo(self, scope: Scope, settling: list[Call], errors: Sequence[BaseException], since: int = 0) -> Waits:
        """Undoes the calls of a closed scope that have succeeded, from the last back to the position `since`."""
        yield from settling
        ended = [it for it in scope.standing() if it[0] >= since]
        stopped = [call.record.position for call in settling if call.record.position and call.record.error]
        work: list[tuple[float, Waits]] = [(position, self._undo_call(call, undo)) for position, call, undo in ended]
        if scope is self.root:
            # A try that was in flight is later than every outcome.
            work += [(it.position or math.inf, self._fail_undo(id)) for id, it in self._run.journal.missed_undos()]
        for position, calls in sorted(work, key=lambda it: -it[0]):
            if position >= since:
                yield from calls
        if positions := [it[0] for it in ended] + stopped:
            self._taken_back.append(_TakenBack(errors, scope.left_at, min(positions)))

    def undo_cancelled(self, scope: Scope, settling: list[Call], errors: Sequence[BaseException]) -> Waits:
        """Undoes a scope whose task was cancelled. A timer may have done that, so the journal must record it."""
        yield from settling
        if scope.standing():
            yield (note := self._request("undoable", True, scope.cancel_id))
            scope.left_at = note.record.position or scope.left_at
        yield from self.undo(scope, settling, errors)

    def was_cancelled(self, scope: Scope) -> bool:
        """Whether an earlier run has begun to undo the scope because its task was cancelled."""
        return bool(scope.undos) and self._run.journal.knows(scope.cancel_id)

    def finish(self, error: BaseException | None) -> Generator[Call, None, BaseException | None]:
        """For a function that has ended, perhaps with an error. Gives the error with which the flow ends."""
        run = self._run
        if not (self.root.undos or self._taken_back or self._undoes_on_fault or run.journal.missed_undos()):
            return error
        has_failed_clean_up = run.has_raised_cancel and error and not isinstance(chief(error), FlowCancelled)
        if error is not None and not run.journal.is_cancelled:
            yield from self._prepare_fault(error)
        # A cancel may come at any moment. If it comes after this line, the engine runs the function again.
        if not run.journal.is_cancelled:
            return error
        yield from self._undo_all(error)
        return error if has_failed_clean_up else FlowCancelled((error and step_behind(error)) or "its end")

    def _prepare_fault(self, error: BaseException) -> Waits:
        """Undoes what the error is to undo, and tells the engine where a `retry` begins."""
        if self._undoes_on_fault:
            yield from self._undo_all(error)
        if (first := self._restart_position(error)) is None:
            return
        if not self._undoes_on_fault:
            # The restart forgets the later calls, and the function may never come to them and their undos again.
            self.root.is_closed = True
            settling = self._run.settle(lambda call: call.is_undoable)
            yield from self._stop_failed_child(error)
            yield from self.undo(self.root, settling, [error], since=first)
        yield self._request("restart", first - 1)

    def _undo_all(self, error: BaseException | None) -> Waits:
        settling = self.close(self.root)
        if self._run.failed_children or any(isinstance(it.plan, RequestPlan) and it.plan.is_child for it in settling):
            # Several children may have faulted, and each has its effects until it is cancelled.
            # The id differs after a `retry`, since other children may have faulted by then.
            yield self._request("stop", True, f"{UNDO}/stop-all#{self.root.left_at}")
        yield from self.undo(self.root, settling, [] if error is None else [error])

    def _undo_call(self, call: Call, undo: Undo) -> Waits:
        undo.has_begun = True
        if isinstance(call.plan, RequestPlan):
            # The undo's key depends on this count, which a step has had since before its first try.
            yield self._request("undoable", True, call.id + UNDO_COUNT)
        step = yield from self._run_undo(call.id, self._plan(call, undo))
        # If an operator has skipped the undo, the work still stands, and a new key would do it twice.
        if step.record.has_run:
            yield self._request("undone", call.id, REDO + call.id)

    def _fail_undo(self, id: str) -> Waits:
        """For a call whose undo the function no longer gives. An operator can retry or skip its undo, as any other."""

        def fail() -> None:
            remedy = "deploy code that does and retry, or skip its undo"
            raise Failure(f"the function did not come to {id} with its undo; {remedy}", title="The undo is not known")

        yield from self._run_undo(id, StepPlan(fail, None, None, None, contextvars.Context(), self._is_inline))

    def _run_undo(self, id: str, plan: StepPlan) -> Generator[Call, None, Call]:
        yield (step := self._run.open_own(UNDO + id, plan))
        if step.record.error is not None:
            # No handler may catch this, or the flow would go on with its work half undone.
            self._run.end(saved_error_result(step.record.error, step.id), has_failed=True)
            raise Unwind
        return step

    def _restart_position(self, error: BaseException) -> int | None:
        """The position of the first outcome that a `retry` must forget, if the failed call's is not enough.

        A scope that was left after a forgotten outcome may succeed the next time, so its calls must be done again too.
        """
        step, chain = step_behind(error), list(causes(error))
        failed_at = (step and self._run.journal.record(step).position) or math.inf
        firsts = [
            it.first
            for it in self._taken_back
            if it.left_at >= failed_at
            or any(step_behind(left) == step and (step or left in chain) for left in it.errors)
        ]
        if step in self._run.failed_children and self._undoes_on_fault:
            firsts.append(int(failed_at))
        if (first := min(firsts, default=None)) is None:
            return None
        for it in sorted(self._taken_back, key=lambda it: -it.left_at):
            if it.left_at >= first:
                first = min(first, it.first)
        return first

    def _stop_failed_child(self, error: BaseException | None) -> Waits:
        """A child that has faulted still has its effects, until it is cancelled."""
        step = error and step_behind(error)
        if step and step in self._run.failed_children:
            yield self._request("stop", step)

    def _request(self, kind: str, value: object, id: str | None = None) -> Call:
        return self._run.open_own(id or f"{UNDO}/{kind}#1", RequestPlan(encode({kind: value}), ENGINE_SECONDS))

    def _plan(self, call: Call, undo: Undo) -> StepPlan:
        function = with_output(undo.function, decode(encode(call.record.output)))

        def run(step: Step) -> object:
            # What an undo returns is of no use, and must not fail it by being no JSON.
            value = function(step) if takes_step(function) else function()
            return _discard(value) if inspect.isawaitable(value) else None

        stubbed: StepFunction = self._stubs(UNDO + call.name, run) if self._stubs else run
        return StepPlan(stubbed, undo.retry, None, None, undo.context, is_inline=self._is_inline)


async def _discard(value: Awaitable[object]) -> None:
    await value
