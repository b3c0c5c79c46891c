"""The errors that a flow's calls raise, and how to find them behind another error."""

from collections.abc import Iterator, Mapping
from typing import Any

from ._journal import CANCELLED
from ._task import Cancelled, Failure


class StepFailed(Failure):
    """A step or another call has failed. It is made from the journal, and so is the same on every resumption.

    If the step raised an exception other than `Failure`, `title` is the name of its class and `detail` its message.
    """

    def __init__(self, step: str, error: Mapping[str, Any]) -> None:
        super().__init__(
            error.get("detail") or "", status=error.get("status"), type=error.get("type"), title=error.get("title")
        )
        self.args = (step, error)
        self.step = step
        """The call's name and count, as in `reserve#1`."""
        self.error = error
        """All the error's fields, with the step's `traceback`."""

    def __str__(self) -> str:
        return f"{self.step} failed: {': '.join(filter(None, [self.title, self.detail])) or self.type}"

    @property
    def is_timeout(self) -> bool:
        """Whether the error's type is the standard `timeout`."""
        return (self.type or "").rpartition("/")[2] == "timeout"


class FlowCancelled(Cancelled):
    """The instance was cancelled. The calls that the function makes from here on are its clean-up, and run as usual."""

    type: str = CANCELLED["type"]
    status: int = CANCELLED["status"]

    def __init__(self, step: str) -> None:
        super().__init__(step)
        self.step = step
        """The call at which the cancel was raised."""

    def __str__(self) -> str:
        return f"the instance was cancelled at {self.step}"


def chief(error: BaseException) -> BaseException:
    """A task group wraps what its tasks raise. The first real failure among those stands for the group."""
    leaves = list(_leaves(error))
    return next((leaf for leaf in leaves if not isinstance(leaf, FlowCancelled)), leaves[0])


def causes(error: BaseException) -> Iterator[BaseException]:
    """The error and its chain of causes, the nearest first. The chain may be a circle."""
    chain, known = [error], {id(error)}
    for link in chain:
        yield link
        for cause in (*_leaves(link), link.__cause__, link.__context__):
            if cause is not None and id(cause) not in known:
                known.add(id(cause))
                chain.append(cause)


def step_behind(error: BaseException) -> str | None:
    """The nearest call in the error's chain of causes."""
    return next((link.step for link in causes(chief(error)) if isinstance(link, StepFailed | FlowCancelled)), None)


def _leaves(error: BaseException) -> Iterator[BaseException]:
    # Python 3.10 has no class to test for.
    if any(base.__name__ == "BaseExceptionGroup" for base in type(error).__mro__):
        for member in error.exceptions:  # type: ignore[attr-defined]
            yield from _leaves(member)
    else:
        yield error
