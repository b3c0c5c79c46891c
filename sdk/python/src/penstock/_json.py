"""Strict JSON: a value that JSON cannot carry is an error here, before it can spoil a request."""

import inspect
import json
import math
import re
from decimal import Decimal
from typing import Any

from ._models import find_loss, path_part

# Stands for an argument that was left out, where `None` would mean JSON's null.
OMITTED: Any = type("Omitted", (), {"__repr__": lambda self: "OMITTED"})()

# The engine refuses a whole request that has it.
_RESERVED_KEY = b'{"$serde_json::private::RawValue":'
# What a key that is not text becomes. Only JSON that has one can have a key twice.
_CONVERTED_KEY = re.compile(rb'"(?:-?\d[\d.e+-]*|true|false|null)":')
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def encode(value: object) -> bytes:
    """Raises `ValueError` with a reason that quotes nothing of the value."""
    try:
        data = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_dump).encode()
        if _CONVERTED_KEY.search(data):
            json.loads(data, object_pairs_hook=_refuse_equal_keys)
        if _RESERVED_KEY not in data:
            return data
        reason = "an object begins with a key that the engine's JSON library reserves"
    except UnicodeEncodeError:
        reason = "a string has a lone surrogate"
    except RecursionError:
        reason = "it is nested too deeply"
    except (TypeError, ValueError) as error:
        reason = "a number is NaN or infinite" if "Out of range float" in str(error) else str(error)
    raise ValueError(f"JSON cannot carry this value: {reason}")


def _refuse_equal_keys(pairs: list[tuple[str, object]]) -> None:
    if len(dict(pairs)) < len(pairs):
        raise ValueError('two keys of a dictionary become the same text, as 1 and "1" do')


def encode_exact(value: object, what: str) -> bytes:
    """Refuses keys that are not text too. Raises `ValueError` with the path in `what` of the value at fault."""
    try:
        problem = _find_problem(value, set())
        if problem is None:
            return encode(value)
    except RecursionError:
        problem = "", "is nested too deeply"
    except Exception as error:
        # A Pydantic model can fail to serialise, and an integer can have too many digits.
        raise ValueError(f"{what} cannot be saved: {error}") from None
    raise ValueError(f"JSON cannot carry {what}: ${problem[0]} {problem[1]}")


def _find_problem(value: Any, parents: set[int]) -> tuple[str, str] | None:
    if value is None or isinstance(value, int):
        return None
    if isinstance(value, str):
        return ("", "has a lone surrogate") if not value.isascii() and _SURROGATE.search(value) else None
    if isinstance(value, float):
        return None if math.isfinite(value) else ("", "is NaN or infinite")
    if hasattr(type(value), "model_dump"):
        dumped = _dump_model(value)
        return find_loss(value, dumped) or _find_problem(dumped, parents)
    if not isinstance(value, dict | list | tuple):
        hint = "; is an `await` missing?" if inspect.isawaitable(value) else ""
        return "", f"has the type {type(value).__name__}{hint}"
    if id(value) in parents:
        return "", "holds itself, in a cycle"
    parents.add(id(value))
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(value, dict) and not isinstance(key, str):
            return "", f"has a key of the type {type(key).__name__}, and keys must be text"
        if (problem := _find_problem(item, parents)) is not None:
            return path_part(key) + problem[0], problem[1]
    parents.remove(id(value))
    return None


def _dump(value: Any) -> Any:
    if not hasattr(type(value), "model_dump"):
        raise TypeError(f"it holds a value of the type {type(value).__name__}")
    dumped = _dump_model(value)
    if (loss := find_loss(value, dumped)) is not None:
        raise ValueError(f"{type(value).__name__}{loss[0]} {loss[1]}")
    return dumped


def _dump_model(model: Any) -> Any:
    # Pydantic reads fields by their aliases, so only this form can be validated again.
    return model.model_dump(mode="json", by_alias=True)


def decode(data: bytes) -> Any:
    try:
        return json.loads(data)
    except ValueError:
        # Python's `int` refuses a text of over 4,300 digits, and one such input must not cost a reply its others.
        return json.loads(data, parse_int=lambda digits: int(Decimal(digits)))


def given(**fields: object) -> dict[str, object]:
    """The fields that are not `None`."""
    return {name: value for name, value in fields.items() if value is not None}


def stated(**fields: object) -> dict[str, object]:
    """The fields that are not `OMITTED`, for those whose value may be null."""
    return {name: value for name, value in fields.items() if value is not OMITTED}
