"""Pydantic models as values, and as a flow's input."""

import re
from typing import Any

import pytest
from pydantic import BaseModel, ConfigDict, Field, RootModel, SecretBytes, SecretStr, create_model, field_serializer

from penstock._json import decode, encode, encode_exact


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
