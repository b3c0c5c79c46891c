"""Pydantic models as values, and as a flow's input."""

import dataclasses
import itertools
import math
import os
import re
import uuid
from datetime import date, datetime

import pytest
from pydantic import BaseModel, ConfigDict, Field, RootModel, SecretBytes, SecretStr, create_model, field_serializer

from penstock._json import decode, encode, encode_exact
from penstock.testing import FlowTest


def holding(kind, value, **options):
    return create_model("Holder", it=(kind, Field(**options))).model_construct(it=value)


@pytest.mark.parametrize(
    ("model", "problem"),
    [
        (holding(SecretStr, SecretStr("hunter2")), ".it is a secret"),
        (holding(dict[int, list[SecretBytes]], {1: [SecretBytes(b"hunter2")]}), '.it["1"][0] is a secret'),
        (RootModel[SecretStr]("hunter2"), " is a secret"),
    ],
)
def test_a_model_whose_secret_would_be_masked_is_refused_with_the_path(model, problem):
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


def test_a_model_is_written_in_the_form_that_it_asks_for():
    class Reading(BaseModel):
        sensor: str = Field(validation_alias="SensorId")
        taken_by: str = Field(serialization_alias="takenBy")
        level: float
        key: SecretStr = Field(exclude=True)

        @field_serializer("level")
        def known(self, level):
            return None if math.isnan(level) else level

    reading = Reading(SensorId="s", taken_by="me", level=math.nan, key="hunter2")
    for data in (encode(reading), encode_exact(reading, "the value")):
        assert decode(data) == {"sensor": "s", "takenBy": "me", "level": None}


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


def test_saving_a_default_changes_neither_its_type_nor_what_is_set_or_follows_from_it():
    class Job(BaseModel):
        id: str = Field(default_factory=uuid.uuid4)
        day: date = Field(default_factory=datetime.now)
        nonce: SecretStr = Field(default_factory=lambda: SecretStr(uuid.uuid4().hex))
        _path: str

        def model_post_init(self, _):
            self._path = f"/jobs/{self.id}"

    seen = []

    def function(flow, job: Job):
        seen.append((job.id, job.day, job._path, job.model_fields_set))
        flow.sleep("wait", "1h")

    FlowTest(function, replay=True).run({})
    id, day = seen[0][:2]
    assert (type(id), type(day), seen[1:]) == (uuid.UUID, datetime, [(id, day, f"/jobs/{id}", set())])


def test_a_default_that_does_not_vary_stays_out_of_the_journal(monkeypatch):
    class Call(BaseModel):
        headers: dict[str, str] = Field(default_factory=lambda: {"key": os.environ["KEY"], "id": uuid.uuid4().hex})

    seen = []

    def function(flow, call: Call):
        seen.append(call.headers)
        monkeypatch.setenv("KEY", "rotated")
        flow.sleep("wait", "1h")

    monkeypatch.setenv("KEY", "hunter2")
    FlowTest(function, replay=True).run({})
    assert seen == [{"key": key, "id": seen[0]["id"]} for key in ("hunter2", "rotated")]


def test_an_instance_that_has_made_calls_without_saving_defaults_goes_on_without_that():
    seen, numbers = [], itertools.count(1)

    class Job(BaseModel):
        id: int = Field(default_factory=lambda: next(numbers) if seen else 0)

    def function(flow, job: Job):
        seen.append(job.id)
        flow.sleep("first", "1h")
        flow.sleep("second", "1h")

    FlowTest(function, replay=True).run({})
    assert seen == [0, 1, 2]
