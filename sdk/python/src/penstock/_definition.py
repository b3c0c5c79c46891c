"""A flow's function: how it is called on its run's thread, and how its end becomes the attempt's result."""

import functools
import inspect
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal

from ._defaults import validate_steadily
from ._flow import AsyncFlow, Flow, counting_waits
from ._flow_errors import FlowCancelled, StepFailed, chief, step_behind
from ._function import Validator, flow_input
from ._journal import CANCELLED
from ._json import OMITTED, encode_exact
from ._loop import FlowLoop
from ._protocol import exception_result, saved_error_result
from ._run import Run
from ._step import Stubs, current_step
from ._task import Failure

_log = logging.getLogger("penstock.runner")

Submit = Callable[[Callable[[], None]], None]
OnFault = Literal["keep", "undo"]

_OFFERS = "__penstock_offers__"


def note_offer(function: Callable[..., Any], **options: object) -> None:
    """Has the function carry the options with which a runner offers it, so that a unit test has them too."""
    # A bound method takes no attribute, and shows those of its function.
    holder = getattr(function, "__func__", function)
    with suppress(AttributeError):
        setattr(holder, _OFFERS, (*getattr(holder, _OFFERS, ()), options))


def offered_option(function: Callable[..., Any], name: str, default: Any = OMITTED) -> Any:
    values = [options[name] for options in getattr(function, _OFFERS, ())] or [default]
    if any(value != values[0] for value in values):
        raise ValueError(f"the function is offered with different values of `{name}`, so give the test one")
    return values[0]


class Definition:
    def __init__(
        self, name: str, function: Callable[..., Any], model: Any, on_fault: OnFault, stubs: Stubs | None = None
    ) -> None:
        if on_fault not in ("keep", "undo"):
            raise ValueError(f'`on_fault` is "keep" or "undo", not {on_fault!r}')
        self._undoes_on_fault = on_fault == "undo"
        self.validator = Validator(name, function, flow_input(name, function), model)
        self._name, self._function, self._stubs = name, function, stubs
        self._is_async = _is_async(function)

    def main(self, input: object, submit: Submit, run: Run) -> None:
        """Calls the function, and tells the run how it ended. A run that has given the function up ignores that."""
        current_step.set(None)
        try:
            # The function gets a copy of the input, and may change it.
            value = validate_steadily(self.validator, input, run)
            if self._is_async:
                self._run_async(run, value, submit)
            else:
                self._run_plain(run, value)
        except BaseException as error:
            self._raised(run, error)

    def _run_plain(self, run: Run, input: Any) -> None:
        flow, output, error = Flow(run, self._stubs, self._undoes_on_fault), b"", None
        try:
            output = self._encode(self._function(flow, input))
        except BaseException as raised:
            error = raised
        if not run.is_over:
            self._ended(run, output, flow._finish(error))

    def _run_async(self, run: Run, input: Any, submit: Submit) -> None:
        flow = AsyncFlow(run, self._stubs, self._undoes_on_fault)

        async def main() -> None:
            output, error = b"", None
            try:
                output = self._encode(await counting_waits(self._function(flow, input)))
                await flow._finish_unheeded()
            except BaseException as raised:
                error = raised
            try:
                if not run.is_over:
                    self._ended(run, output, await flow._finish(error))
            except BaseException as raised:
                self._raised(run, raised)

        with FlowLoop(run.wake, submit) as loop:
            task = loop.create_task(main())
            try:
                loop.run_ready()
                while not task.done():
                    if (call := run.next(loop.wake_at())) is not None:
                        flow._end(call)
                    loop.run_ready()
            except BaseException as error:
                # The run must be over before the loop cancels its tasks, or their clean-up steps would count.
                self._raised(run, error)

    def _encode(self, value: object) -> bytes:
        if inspect.iscoroutine(value):
            value.close()
            raise TypeError(f"the flow {self._name} returned a coroutine; declare it with `async def`, and await that")
        try:
            return encode_exact(value, f"the result of the flow {self._name}")
        except ValueError as error:
            raise Failure(str(error), title="The result is not JSON") from None

    def _ended(self, run: Run, output: bytes, error: BaseException | None) -> None:
        if error is None:
            run.end(b'"output":' + output, has_failed=False)
        else:
            self._raised(run, error)

    def _raised(self, run: Run, error: BaseException) -> None:
        if run.is_over:
            return
        error = chief(error)
        if isinstance(error, FlowCancelled):
            result = saved_error_result(CANCELLED, error.step)
        elif isinstance(error, StepFailed):
            result = saved_error_result(error.error, error.step)
        else:
            result = exception_result(error, step=step_behind(error))
        if not isinstance(error, FlowCancelled):
            # The message may quote the input, so it goes only to the engine, which hides the secrets in it.
            _log.warning("%s raised %s in the instance %s", self._name, type(error).__name__, run.instance)
        run.end(result, has_failed=True)


def _is_async(function: Any) -> bool:
    while isinstance(function, functools.partial):
        function = function.func
    return any(map(inspect.iscoroutinefunction, [function, inspect.unwrap(function), type(function).__call__]))
