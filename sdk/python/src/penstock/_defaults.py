"""Keeps what a model's default factories fill into a flow's input the same in every replay.

The input is validated again in each replay, and a default such as a new id or the time would differ. So those values
are saved once, and every run of the function validates the input with them in it.
"""

import contextvars
import importlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ._flow_errors import StepFailed
from ._function import Validator
from ._json import encode_exact
from ._models import COLLECTIONS, fields, find_loss, root
from ._run import Run
from ._step import StepPlan
from ._task import Failure

# The name of the step that saves them.
DEFAULTS = "input:defaults"

_CONSTANT_FACTORIES = (None, dict, str, int, float, bool, bytes, *COLLECTIONS)

Path = tuple[str | int, ...]


def validate_steadily(validator: Validator, input: Any, run: Run) -> Any:
    """Gives what the model makes of the input, to which this adds the saved defaults."""
    value = validator.validate(input)
    if value is input or not (filled := dict(_find_filled(value, input, ()))):
        return value
    for path, default in _save(filled, run):
        # A rerun may have another input, whose own values count.
        if tuple(path) in filled:
            _put(input, path, default)
    value = validator.validate(input)
    if left := dict(_find_filled(value, input, ())):
        for path, default in _find_filled(validator.validate(input), input, ()):
            if left.get(path) != default:
                detail = f"{'.'.join(map(str, path))}: its default varies and cannot be saved; make it in a step"
                raise Failure(detail, type="validation", title="The input is not valid")
    return value


def _find_filled(value: Any, given: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    """The values that factories have made, each with the place in the input at which it could have been given."""
    value = root(value)
    if value is None or isinstance(value, str | int | float):
        return
    if isinstance(value, COLLECTIONS):
        for index, item in enumerate(value):
            yield from _find_filled(item, _get(given, index), (*path, index))
    elif isinstance(value, dict):
        # Validation may have converted the keys, and then only their order tells which is which.
        is_converted = isinstance(given, dict) and len(given) == len(value) and given.keys() != value.keys()
        for key, item in zip(given if is_converted else value, value.values(), strict=True):
            yield from _find_filled(item, _get(given, key), (*path, str(key)))
    else:
        for field in fields(value):
            present = [key for key in field.read_keys if isinstance(given, dict) and key in given]
            key, member = [*present, *field.read_keys, field.name][0], getattr(value, field.name, None)
            if present or field.name in getattr(value, "model_fields_set", ()):
                yield from _find_filled(member, _get(given, key), (*path, key))
            elif field.factory not in _CONSTANT_FACTORIES:
                yield (*path, key), member


def _save(filled: dict[Path, Any], run: Run) -> Any:
    """Gives the pairs of a path and a value that the first run has saved."""
    pairs = []
    for path, default in filled.items():
        with suppress(ValueError):
            dumped = importlib.import_module("pydantic_core").to_jsonable_python(default, by_alias=True)
            encode_exact(dumped, "the default")
            if find_loss(default, dumped) is None:
                pairs.append([path, dumped])
    if not pairs:
        return []
    call = run.open_own(f"{DEFAULTS}#1", StepPlan(lambda: pairs, None, None, None, contextvars.Context(), True))
    while run.is_open(call):
        run.next()
    if call.record.error is not None:
        raise StepFailed(call.id, call.record.error)
    return call.record.take_output() or []


def _get(holder: Any, key: Any) -> Any:
    if isinstance(holder, list):
        return holder[key] if isinstance(key, int) and key < len(holder) else None
    return holder.get(key) if isinstance(holder, dict) else None


def _put(holder: Any, path: list[str | int], value: object) -> None:
    for key in path[:-1]:
        holder = _get(holder, key)
    if isinstance(holder, dict):
        holder.setdefault(path[-1], value)
