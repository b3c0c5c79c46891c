"""Reads a user's function once: which arguments it takes, and which Pydantic model validates its input."""

import functools
import importlib
import inspect
import sys
import typing
from collections.abc import Callable
from types import MethodType, SimpleNamespace
from typing import Any

from ._json import OMITTED, encode
from ._task import Failure, Task


class Function:
    def __init__(self, name: str, callable: Callable[..., Any], model: Any) -> None:
        self._callable = callable
        signature = _signature(callable)
        parameters = list(signature.parameters.values())
        fits_one, fits_two = _takes(signature, 1), _takes(signature, 2)
        if not fits_one and not fits_two:
            raise TypeError(f"the function {name} must take (input) or (input, task)")
        # A second parameter that has a default is the function's own, unless it is named for the task.
        self._takes_task = fits_two and (not fits_one or [it.name for it in parameters[1:2]] == ["task"])
        self._validator = Validator(name, callable, _annotation(callable, 0), model)

    def __call__(self, input: Any, task: Task) -> Any:
        """Gives the function's result, which for an async function is an awaitable."""
        input = self._validator.validate(input)
        return self._callable(input, task) if self._takes_task else self._callable(input)


class Validator:
    def __init__(self, name: str, callable: Callable[..., Any], annotation: Any, model: Any) -> None:
        if model is OMITTED:
            annotation = _resolve(name, callable, annotation)
            model = annotation if _holds_model(annotation) else None
        # Only a user who has Pydantic gets here with a model.
        self._adapter = None if model is None else importlib.import_module("pydantic").TypeAdapter(model)

    def schema(self) -> Any:
        """The model's JSON Schema, or `None` if there is no model."""
        return None if self._adapter is None else self._adapter.json_schema()

    def validate(self, input: Any) -> Any:
        if self._adapter is None:
            return input
        try:
            # A strict model takes a date or a UUID as text only from JSON.
            return self._adapter.validate_json(encode(input))
        except importlib.import_module("pydantic").ValidationError as error:
            # Pydantic's own message quotes the input, which may hold secrets.
            problems = [f"{'.'.join(map(str, it['loc'])) or 'input'}: {it['msg']}" for it in error.errors()]
            raise Failure("; ".join(problems), type="validation", title="The input is not valid") from None


def flow_input(name: str, callable: Callable[..., Any]) -> Any:
    """The annotation of a flow's input."""
    if not _takes(_signature(callable), 2):
        raise TypeError(f"the flow {name} must take (flow, input)")
    return _annotation(callable, 1)


def takes_step(callable: Callable[..., Any]) -> bool:
    """A parameter that has a default is the function's own, as in `lambda n=n: …`, unless it is named for the step."""
    try:
        signature = _signature(callable)
    except ValueError:
        # Some built-in functions, such as `time.time`, have no signature.
        return False
    return _takes(signature, 1) and (not _takes(signature, 0) or next(iter(signature.parameters)) == "step")


def with_output(callable: Callable[..., Any], output: Any) -> Callable[..., Any]:
    """An undo's function with the output as its first argument, unless it has no parameter for that.

    A parameter that has a default is the function's own, as in `lambda n=n: …`, unless that default is `None`.
    """
    try:
        signature = _signature(callable)
    except ValueError:
        return functools.partial(callable, output)
    takes_any = any(it.kind is it.VAR_POSITIONAL for it in signature.parameters.values())
    first = next(iter(signature.parameters.values()), None)
    is_optional = first is not None and first.default is None and first.name != "step" and _takes(signature, 1)
    return functools.partial(callable, output) if takes_any or is_optional or not _takes(signature, 0) else callable


def _signature(callable: Callable[..., Any]) -> inspect.Signature:
    """A wrapper may supply arguments itself, so its own parameters count, unless they include `*args`."""
    if (wrapped := _wrapped(callable)) is None:
        return _inspect(callable, follow_wrapped=True)
    try:
        own = _inspect(callable, follow_wrapped=False)
    except ValueError:
        # A wrapper that is written in C, such as that of `functools.cache`, has no signature.
        return _signature(wrapped)
    passes_all_on = any(it.kind is inspect.Parameter.VAR_POSITIONAL for it in own.parameters.values())
    return _signature(wrapped) if passes_all_on else own


def _wrapped(callable: Callable[..., Any]) -> Callable[..., Any] | None:
    """What a wrapper wraps, with the same arguments bound."""
    if isinstance(callable, functools.partial):
        inner = _wrapped(callable.func)
        return inner and functools.partial(inner, *callable.args, **callable.keywords)
    inner = getattr(callable, "__wrapped__", None)
    return MethodType(inner, callable.__self__) if inner and isinstance(callable, MethodType) else inner


def _annotation(callable: Callable[..., Any], index: int) -> Any:
    """A wrapper that gives the parameter another name has no annotation for it, and the wrapped function's counts."""
    for signature in (_signature(callable), _inspect(callable, follow_wrapped=True)):
        for parameter in list(signature.parameters.values())[: index + 1][-1:]:
            if parameter.annotation is not parameter.empty:
                return parameter.annotation
    return inspect.Parameter.empty


def _inspect(callable: Callable[..., Any], *, follow_wrapped: bool) -> inspect.Signature:
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        # By default this version evaluates every annotation, and fails on a name that only type checkers import.
        return inspect.signature(callable, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF)
    return inspect.signature(callable, follow_wrapped=follow_wrapped)


def _takes(signature: inspect.Signature, count: int) -> bool:
    try:
        signature.bind(*range(count))
    except TypeError:
        return False
    return True


def _resolve(name: str, callable: Any, annotation: Any) -> Any:
    """Evaluates this annotation alone, since the others may name what is imported only for type checkers."""
    while isinstance(callable := inspect.unwrap(callable), functools.partial):
        callable = callable.func
    names = getattr(callable, "__globals__", None) or getattr(inspect.getmodule(callable), "__dict__", {})
    try:
        holder = SimpleNamespace(__annotations__={"input": annotation})
        return typing.get_type_hints(holder, names, include_extras=True)["input"]
    except (AttributeError, NameError, TypeError) as error:
        remedy = "pass its Pydantic model as `model=`, or `model=None` for no validation"
        raise TypeError(f"the type of the input of {name} cannot be found ({error}); {remedy}") from None


def _holds_model(annotation: Any) -> bool:
    return hasattr(annotation, "model_validate_json") or any(map(_holds_model, typing.get_args(annotation)))
