"""Looks inside Pydantic models, without importing Pydantic."""

import dataclasses
import json
from collections import deque
from collections.abc import Iterator
from typing import Any

COLLECTIONS = (list, tuple, set, frozenset, deque)


@dataclasses.dataclass(frozen=True)
class Field:
    name: str
    # The key under which it is written.
    key: str
    factory: object = None


def fields(value: Any) -> Iterator[Field]:
    """Those of a model or a dataclass. Any other value has none."""
    kind = type(value)
    infos = getattr(kind, "__pydantic_fields__", None) or getattr(kind, "model_fields", None)
    if infos is None and dataclasses.is_dataclass(kind):
        infos = {it.name: it.default if hasattr(it.default, "alias") else it for it in dataclasses.fields(kind)}
    for name, info in (infos or {}).items():
        factory = getattr(info, "default_factory", None)
        key = getattr(info, "serialization_alias", None) or name
        yield Field(name, key, None if factory is dataclasses.MISSING else factory)


def root(value: Any) -> Any:
    """What a `RootModel` holds, or else the value itself."""
    return root(value.root) if getattr(type(value), "__pydantic_root_model__", False) else value


def find_loss(value: Any, dumped: Any) -> tuple[str, str] | None:
    """The path of the first secret in a value that its JSON form has as asterisks, and the reason to refuse it."""
    if value is dumped:
        return None
    value = root(value)
    if hasattr(type(value), "get_secret_value"):
        is_masked = dumped != value.get_secret_value() and dumped in ("**********", str(value))
        reason = "is a secret, which would be written as asterisks; pass its name, or else `get_secret_value()`"
        return ("", reason) if is_masked and value.get_secret_value() else None
    members: list[tuple[str | int, Any, Any]] = []
    if isinstance(value, COLLECTIONS) and isinstance(dumped, list):
        members = [(index, *pair) for index, pair in enumerate(zip(value, dumped, strict=False))]
    elif isinstance(value, dict) and isinstance(dumped, dict):
        # A key that is not text has another form in JSON, so only its place tells its value.
        keys = dumped if len(dumped) == len(value) and dumped.keys() != value.keys() else value
        members = [(key, it, dumped[key]) for key, it in zip(keys, value.values(), strict=True) if key in dumped]
    elif isinstance(dumped, dict):
        members = [(it.name, getattr(value, it.name, None), dumped[it.key]) for it in fields(value) if it.key in dumped]
        others = [*(getattr(value, "model_extra", None) or ()), *getattr(type(value), "model_computed_fields", ())]
        members += [(name, getattr(value, name), dumped[name]) for name in others if name in dumped]
    for key, member, member_dumped in members:
        if (loss := find_loss(member, member_dumped)) is not None:
            return path_part(key) + loss[0], loss[1]
    return None


def path_part(key: str | int) -> str:
    return f".{key}" if isinstance(key, str) and key.isidentifier() else f"[{json.dumps(key)}]"
