"""Looks inside Pydantic models, without importing Pydantic."""

import dataclasses
import json
import math
from collections import deque
from collections.abc import Iterator
from typing import Any

COLLECTIONS = (list, tuple, set, frozenset, deque)


@dataclasses.dataclass(frozen=True)
class Field:
    name: str
    # The key under which it is written, and those under which it is read.
    key: str
    read_keys: list[str]
    factory: object = None


def fields(value: Any) -> Iterator[Field]:
    """Those of a model or a dataclass. Any other value has none."""
    kind = type(value)
    infos = getattr(kind, "__pydantic_fields__", None) or getattr(kind, "model_fields", None)
    if infos is None and dataclasses.is_dataclass(kind):
        infos = {it.name: it.default if hasattr(it.default, "alias") else it for it in dataclasses.fields(kind)}
    config = getattr(kind, "model_config", None) or getattr(kind, "__pydantic_config__", {})
    for name, info in (infos or {}).items():
        alias = getattr(info, "validation_alias", None)
        paths = [getattr(it, "path", [it]) for it in getattr(alias, "choices", [alias or name])]
        keys = [path[0] for path in paths if len(path) == 1 and config.get("validate_by_alias", True)]
        if config.get("populate_by_name") or config.get("validate_by_name"):
            keys.append(name)
        factory = None if info.default_factory is dataclasses.MISSING else info.default_factory
        yield Field(name, getattr(info, "serialization_alias", None) or name, keys, factory)


def root(value: Any) -> Any:
    """What a `RootModel` holds, or else the value itself."""
    return root(value.root) if getattr(type(value), "__pydantic_root_model__", False) else value


def find_loss(value: Any, dumped: Any) -> tuple[str, str] | None:
    """The path of the first part of a value that its JSON form would not give back, and the reason."""
    if value is dumped:
        return None
    value = root(value)
    if isinstance(value, float):
        return ("", "is NaN or infinite") if dumped is None and not math.isfinite(value) else None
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
        written = [it for it in fields(value) if it.key in dumped]
        for field in written:
            if field.key not in field.read_keys:
                remedy = "give it one `alias` for both, or pass the model's `model_dump()`"
                return path_part(field.name), f"is written as {field.key!r}, which its model does not read; {remedy}"
        members = [(it.name, getattr(value, it.name, None), dumped[it.key]) for it in written]
        others = [*(getattr(value, "model_extra", None) or ()), *getattr(type(value), "model_computed_fields", ())]
        members += [(name, getattr(value, name), dumped[name]) for name in others if name in dumped]
    for key, member, member_dumped in members:
        if (loss := find_loss(member, member_dumped)) is not None:
            return path_part(key) + loss[0], loss[1]
    return None


def path_part(key: str | int) -> str:
    return f".{key}" if isinstance(key, str) and key.isidentifier() else f"[{json.dumps(key)}]"
