"""Strict JSON: a value that JSON cannot carry is an error here, before it can spoil a request."""

import json
from decimal import Decimal
from typing import Any

# Stands for an argument that was left out, where `None` would mean JSON's null.
OMITTED: Any = type("Omitted", (), {"__repr__": lambda self: "OMITTED"})()


def encode(value: object) -> bytes:
    """Raises `ValueError` with a reason that quotes nothing of the value."""
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_dump).encode()
    except UnicodeEncodeError:
        reason = "a string has a lone surrogate"
    except RecursionError:
        reason = "it is nested too deeply"
    except (TypeError, ValueError) as error:
        reason = "a number is NaN or infinite" if "Out of range float" in str(error) else str(error)
    raise ValueError(f"JSON cannot carry this value: {reason}")


def _dump(value: Any) -> Any:
    if hasattr(type(value), "model_dump"):
        # Pydantic reads fields by their aliases, so only this form can be validated again.
        return value.model_dump(mode="json", by_alias=True)
    raise TypeError(f"it holds a value of the type {type(value).__name__}")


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
