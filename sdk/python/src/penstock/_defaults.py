"""Keeps what a model's default factories fill into a flow's input the same in every replay.

The input is validated again in each replay, and a default such as a new id or the time would differ. So the values that
vary are saved once, and put in place of those that a replay makes. A default that does not vary may be a secret from
the environment, and is never saved.
"""

import contextvars
import copy
import re
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date, datetime
from datetime import time as time_of_day
from decimal import Decimal
from typing import Any
from uuid import UUID

from ._flow_errors import StepFailed
from ._function import Validator
from ._json import decode, encode_exact
from ._models import COLLECTIONS, fields
from ._run import Run
from ._step import StepPlan

# The name of the step that saves them.
DEFAULTS = "input:defaults"
_ID = f"{DEFAULTS}#1"

_CONSTANT_FACTORIES = (None, dict, str, int, float, bool, bytes, *COLLECTIONS)
# The types that are saved as text, and how each is read back.
_PARSERS: dict[type, Callable[[str], Any]] = {
    UUID: UUID,
    Decimal: Decimal,
    datetime: datetime.fromisoformat,
    date: date.fromisoformat,
    time_of_day: time_of_day.fromisoformat,
}
_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ][\d:.+Z-]+)?")
_YEAR_SECONDS = 366 * 86400

Path = tuple[str | int, ...]


@dataclass
class _Place:
    """A value in the validated input."""

    holder: Any
    value: Any
    # A default factory has made it.
    is_filled: bool

    def put(self, key: Any, value: Any) -> None:
        if isinstance(value, datetime) and isinstance(self.value, datetime) and value.tzinfo and self.value.tzinfo:
            # The text has an offset, and not the zone.
            value = value.astimezone(self.value.tzinfo)
        if isinstance(self.holder, dict | list | deque):
            self.holder[key] = value
        elif not isinstance(self.holder, tuple):
            # The model may be frozen, and a default must not come to count as set.
            object.__setattr__(self.holder, key, value)


def validate_steadily(validator: Validator, input: Any, run: Run) -> Any:
    """Gives what the model makes of a copy of the input, with the saved defaults in it."""
    value = validator.validate(given := copy.deepcopy(input))
    is_saved = run.journal.knows(_ID)
    # An instance that has made calls without this step goes on without it, since its outcome would be out of order.
    if value is given or not (is_saved or run.journal.is_empty) or not _has_factory(value):
        return value
    again = validator.validate(copy.deepcopy(input))
    places = list(_compare(value, again, (), (), False))
    unsteady = [(path, it.value) for path, _, it, varies in places if varies or (it.is_filled and _is_time(it.value))]
    values = [[path, *form] for path, default in unsteady if (form := _dump(default)) is not None]
    if not values and not is_saved:
        return value
    forms = {tuple(path): form for path, *form in _save(values, run)}
    for path, key, place, _ in places:
        if path in forms and forms[path] != _dump(place.value):
            place.put(key, _load(*forms[path]))
    return value


def _members(value: Any) -> dict[Any, _Place]:
    if isinstance(value, dict):
        return {key: _Place(value, it, False) for key, it in value.items()}
    if isinstance(value, list | tuple | deque):
        return {index: _Place(value, it, False) for index, it in enumerate(value)}
    if value is None or isinstance(value, str | int | float):
        return {}
    given = getattr(value, "model_fields_set", ())
    private = _members(getattr(value, "__pydantic_private__", None))
    return private | {
        it.name: _Place(value, getattr(value, it.name, None), it.name not in given and _may_vary(it.factory))
        for it in fields(value)
    }


def _may_vary(factory: object) -> bool:
    return factory not in _CONSTANT_FACTORIES


def _has_factory(value: Any, parents: tuple[int, ...] = ()) -> bool:
    members = () if id(value) in parents else _members(value).values()
    return any(it.is_filled or _has_factory(it.value, (*parents, id(value))) for it in members)


def _compare(
    value: Any, again: Any, path: Path, parents: tuple[int, ...], is_filled: bool
) -> Iterator[tuple[Path, Any, _Place, bool]]:
    """The innermost values, each with its path and key, and whether a second validation has made another."""
    parents, others = (*parents, id(value)), _members(again)
    for key, place in _members(value).items():
        if key not in others or id(place.value) in parents:
            continue
        other, inner_path = others[key].value, (*path, key if isinstance(key, int) else str(key))
        place.is_filled |= is_filled
        inner = _members(place.value)
        if not inner or inner.keys() != _members(other).keys():
            is_same = type(other) in (str, int, float) and type(place.value) is type(other) and place.value == other
            yield inner_path, key, place, not is_same and _dump(place.value) != _dump(other)
        elif place.value is not other:
            yield from _compare(place.value, other, inner_path, parents, place.is_filled)


def _is_time(value: Any) -> bool:
    """A reading of the clock may be the same in two validations, and still differ in a replay."""
    if isinstance(value, int | float):
        return any(abs(value // unit - int(time.time())) < _YEAR_SECONDS for unit in (1, 1000))
    return isinstance(value, date | time_of_day) or (isinstance(value, str) and bool(_DATE.fullmatch(value)))


def _dump(value: Any) -> list[Any] | None:
    """The name of the value's type and its JSON form, unless those would not give it back."""
    if type(value) in _PARSERS:
        return [type(value).__name__, str(value)]
    if value is not None and type(value) not in (str, int, float, bool, list, dict):
        return None
    try:
        return ["json", value] if decode(encode_exact(value, "the default")) == value else None
    except ValueError:
        return None


def _load(kind: str, form: Any) -> Any:
    return next((parse(form) for it, parse in _PARSERS.items() if it.__name__ == kind), form)


def _save(values: list[list[Any]], run: Run) -> Any:
    """Gives what the first run has saved."""
    call = run.open_own(_ID, StepPlan(lambda: values, None, None, None, contextvars.Context(), True))
    while run.is_open(call):
        run.next()
    if call.record.error is not None:
        raise StepFailed(call.id, call.record.error)
    return call.record.take_output() or []
