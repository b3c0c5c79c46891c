"""Which calls of a flow can be undone, and the calls by which they are.

An undo is a step with an id of its own, `undo:` and the id of what it undoes, so the journal makes it durable. The
methods that make calls are generators: each yields a call, and goes on once the flow has waited for its end.
"""

import contextvars
import inspect
from collections.abc import Awaitable, Callable, Generator
from dataclasses import dataclass, field
from typing import Any

from ._flow_errors import FlowCancelled, causes, chief, step_behind
from ._function import takes_step, with_output
from ._journal import UNDO, UNDONE
from ._json import decode, encode
from ._protocol import saved_error_result
from ._run import ENGINE_SECONDS, Call, RequestPlan, Run, Unwind
from ._step import Retry, Step, StepFunction, StepPlan, Stubs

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


class Undos:
    def __init__(self, run: Run, stubs: Stubs | None, *, undoes_on_fault: bool, is_inline: bool) -> None:
        self.root = Scope()
        self._run, self._stubs, self._undoes_on_fault, self._is_inline = run, stubs, undoes_on_fault, is_inline
        # Each error that has left a scope, with the position of the first outcome that no longer holds.
        self._taken_back: list[tuple[BaseException, int]] = []

    def close(self, scope: Scope) -> list[Call]:
        """Has the scope's open calls come to an end, and gives them."""
        scope.is_closed = True
        return self._run.settle(scope)

    def undo(self, scope: Scope, settling: list[Call], error: BaseException | None) -> Waits:
        """Undoes the calls of a closed scope that have succeeded, the last first."""
        yield from settling
        ended = [(call.record.position, call, undo) for call, undo in scope.undos if call.record.position is not None]
        ended = [it for it in ended if it[1].record.error is None and not it[2].has_begun]
        stopped = [call.record.position for call in settling if call.record.position and call.record.error]
        for _, call, undo in sorted(ended, key=lambda it: -it[0]):
            undo.has_begun = True
            yield self._run.open_own(UNDONE + call.id, RequestPlan(encode({"undone": call.id}), ENGINE_SECONDS))
            step = self._run.open_own(UNDO + call.id, self._plan(call, undo))
            yield step
            if step.record.error is not None:
                # No handler may catch this, or the flow would go on with its work half undone.
                self._run.end(saved_error_result(step.record.error, step.id), has_failed=True)
                raise Unwind
        if error is not None and (positions := [it[0] for it in ended] + stopped):
            self._taken_back.append((error, min(positions)))

    def finish(self, error: BaseException | None) -> Generator[Call, None, BaseException | None]:
        """For a function that has ended, perhaps with an error. Gives the error with which the flow ends."""
        run = self._run
        if not self.root.undos and not self._taken_back:
            return error
        has_failed_clean_up = run.has_raised_cancel and error and not isinstance(chief(error), FlowCancelled)
        if run.journal.is_cancelled or (error is not None and self._undoes_on_fault):
            settling = self.close(self.root)
            yield from self._stop_failed_child(error)
            yield from self.undo(self.root, settling, error)
        if run.journal.is_cancelled:
            return error if has_failed_clean_up else FlowCancelled((error and step_behind(error)) or "its end")
        if error is not None and (first := self._first_taken_back(error)) is not None:
            if not self.root.is_closed:
                yield from self._stop_failed_child(error)
            yield self._request("restart", first - 1)
        return error

    def _first_taken_back(self, error: BaseException) -> int | None:
        """A `retry` runs the failed call again, and so must also do again what its error has undone."""
        step, chain = step_behind(error), list(causes(error))
        same = [at for left, at in self._taken_back if step_behind(left) == step and (step or left in chain)]
        return min(same, default=None)

    def _stop_failed_child(self, error: BaseException | None) -> Waits:
        """A child that has faulted still has its effects, until it is cancelled."""
        step = error and step_behind(error)
        if step and step in self._run.failed_children:
            yield self._request("stop", step)

    def _request(self, kind: str, value: object) -> Call:
        return self._run.open_own(f"{UNDO}/{kind}#1", RequestPlan(encode({kind: value}), ENGINE_SECONDS))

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
