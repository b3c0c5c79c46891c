"""A flow's function: how it is called on its run's thread, and how its end becomes the attempt's result."""

import functools
import inspect
import logging
from collections.abc import Callable, Iterator
from typing import Any

from ._flow import AsyncFlow, Flow, FlowCancelled, StepFailed, Stubs
from ._function import Validator, flow_input
from ._journal import CANCELLED
from ._json import decode, encode_exact
from ._loop import FlowLoop
from ._protocol import error_result, exception_result, saved_error_result
from ._run import Run
from ._step import current_step

_log = logging.getLogger("penstock.runner")

Submit = Callable[[Callable[[], None]], None]


class Definition:
    def __init__(self, name: str, function: Callable[..., Any], model: Any, stubs: Stubs | None = None) -> None:
        self.validator = Validator(name, function, flow_input(name, function), model)
        self._name, self._function, self._stubs = name, function, stubs
        self._is_async = _is_async(function)

    def main(self, input: bytes, submit: Submit, run: Run) -> None:
        """Calls the function, and tells the run how it ended. A run that has given the function up ignores that."""
        current_step.set(None)
        try:
            value = self.validator.validate(decode(input))
            if self._is_async:
                self._run_async(run, value, submit)
            else:
                self._returned(run, self._function(Flow(run, self._stubs), value))
        except BaseException as error:
            self._raised(run, error)

    def _run_async(self, run: Run, input: Any, submit: Submit) -> None:
        flow = AsyncFlow(run, self._stubs)

        async def main() -> None:
            try:
                output = await self._function(flow, input)
                await flow._finish_unheeded()
                self._returned(run, output)
            except BaseException as error:
                self._raised(run, error)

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

    def _returned(self, run: Run, value: object) -> None:
        if inspect.iscoroutine(value):
            value.close()
            raise TypeError(f"the flow {self._name} returned a coroutine; declare it with `async def`, and await that")
        try:
            run.end(b'"output":' + encode_exact(value, f"the result of the flow {self._name}"), has_failed=False)
        except ValueError as error:
            run.end(error_result({"title": "The result is not JSON", "detail": str(error)}), has_failed=True)

    def _raised(self, run: Run, error: BaseException) -> None:
        if run.is_over:
            return
        # A task group wraps what its tasks raise. The first real failure among those stands for the group.
        leaves = list(_leaves(error))
        error = next((leaf for leaf in leaves if not isinstance(leaf, FlowCancelled)), leaves[0])
        if isinstance(error, FlowCancelled):
            result = saved_error_result(CANCELLED, error.step)
        elif isinstance(error, StepFailed):
            result = saved_error_result(error.error, error.step)
        else:
            result = exception_result(error, step=_step_behind(error))
        if not isinstance(error, FlowCancelled):
            # The message may quote the input, so it goes only to the engine, which hides the secrets in it.
            _log.warning("%s raised %s in the instance %s", self._name, type(error).__name__, run.instance)
        run.end(result, has_failed=True)


def _is_async(function: Any) -> bool:
    while isinstance(function, functools.partial):
        function = function.func
    return any(map(inspect.iscoroutinefunction, [function, inspect.unwrap(function), type(function).__call__]))


def _leaves(error: BaseException) -> Iterator[BaseException]:
    # Python 3.10 has no class to test for.
    if any(base.__name__ == "BaseExceptionGroup" for base in type(error).__mro__):
        for member in error.exceptions:  # type: ignore[attr-defined]
            yield from _leaves(member)
    else:
        yield error


def _step_behind(error: BaseException) -> str | None:
    """The nearest call in the error's chain of causes, which may be a circle."""
    chain, known = [error], {id(error)}
    for link in chain:
        if isinstance(link, StepFailed | FlowCancelled):
            return link.step
        for cause in (*_leaves(link), link.__cause__, link.__context__):
            if cause is not None and id(cause) not in known:
                known.add(id(cause))
                chain.append(cause)
    return None
