"""Pydantic models as values, and as a flow's input."""

import dataclasses
import re
import uuid
from datetime import datetime
from typing import Any

import pytest
from pydantic import BaseModel, ConfigDict, Field, RootModel, SecretBytes, SecretStr, create_model, field_serializer

from penstock._json import decode, encode, encode_exact
from penstock.testing import FlowFaulted, FlowTest


def holding(kind, value, **options):
    return create_model("Holder", it=(kind, Field(**options))).model_construct(it=value)


@pytest.mark.parametrize(
    ("model", "problem"),
    [
        (holding(SecretStr, SecretStr("hunter2")), ".it is a secret"),
        (holding(dict[int, list[SecretBytes]], {1: [SecretBytes(b"hunter2")]}), '.it["1"][0] is a secret'),
        (RootModel[SecretStr]("hunter2"), " is a secret"),
        (holding(int, 5, serialization_alias="Qty"), ".it is written as 'Qty'"),
        (holding(int, 5, validation_alias="Qty"), ".it is written as 'it'"),
        (holding(dict, {"a": float("nan")}), ".it.a is NaN"),
        (holding(Any, holding(Any, float("inf"))), ".it.it is NaN or infinite"),
    ],
)
def test_a_model_that_json_would_change_is_refused_with_the_path(model, problem):
    with pytest.raises(ValueError, match=re.escape(f"$[0]{problem}")):
        encode_exact([model], "the value")
    with pytest.raises(ValueError, match=re.escape(problem)) as raised:
        encode([model])
    assert "hunter2" not in str(raised.value)


def test_a_model_that_can_be_read_back_is_written():
    class Login(BaseModel):
        model_config = ConfigDict(alias_generator=str.upper, populate_by_name=True)
        password: SecretStr
        note: str | None = None

        @field_serializer("password", when_used="json")
        def reveal(self, password):
            return password.get_secret_value()

    login = Login(password="hunter2")
    assert Login.model_validate(decode(encode_exact(login, "the value"))) == login


@dataclasses.dataclass
class Line:
    id: uuid.UUID = dataclasses.field(default_factory=uuid.uuid4)


class Order(BaseModel):
    at: datetime = Field(default_factory=datetime.now, alias="createdAt")
    lines: dict[int, list[Line]]
    first: Line = Field(default_factory=Line)
    key: SecretStr = Field(default_factory=lambda: SecretStr("hunter2"))


@pytest.mark.parametrize("is_async", [False, True])
def test_what_a_default_factory_fills_in_is_the_same_in_every_replay(is_async):
    seen, given = [], uuid.uuid4()

    def plain(flow, order: Order):
        seen.append(order)
        return flow.sleep("wait", "1h")

    async def awaiting(flow, order: Order):
        await plain(flow, order)

    test = FlowTest(awaiting if is_async else plain, replay=True)
    test.run({"lines": {"1": [{}, {"id": str(given)}]}})
    assert len(seen) > 1
    assert all(order == seen[0] for order in seen)
    assert (seen[0].lines[1][1].id, seen[0].key.get_secret_value(), test.steps) == (given, "hunter2", [])


def test_a_default_that_varies_and_cannot_be_saved_faults_the_instance_with_its_name():
    class Login(BaseModel):
        password: SecretStr = Field(default_factory=lambda: SecretStr(uuid.uuid4().hex))

    with pytest.raises(FlowFaulted, match="password: its default varies"):
        FlowTest(lambda flow, _: None, model=Login).run({})
