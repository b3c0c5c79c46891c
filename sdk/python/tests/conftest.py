import uuid

import pytest
from support import flow

from penstock.testing import Server

ECHO = flow("echo", {"echo": {"set": "${ . }"}})
LISTEN = flow(
    "listen",
    {"note": {"set": "${ . }", "export": {"as": "{noted: .}"}}},
    {"hear": {"listen": {"to": {"one": {"with": {"type": "${ $input.type }"}}}, "read": "envelope"}}},
    {"report": {"set": "${ {heard: .[0], context: $context} }"}},
)
CHECK = flow(
    "check",
    {
        "check": {
            "if": "${ .ok | not }",
            "raise": {"error": {"type": "urn:test:bad", "status": 418, "detail": "not ok"}},
        }
    },
)


@pytest.fixture(scope="session")
def server():
    with Server(ECHO, LISTEN, CHECK, settings={"runners.lease": "3s", "max.request": "1MiB"}) as server:
        yield server


@pytest.fixture
def client(server):
    return server.client


@pytest.fixture
def name():
    """A name for a flow, a pool, a key or an event's type that no other test uses."""
    return f"n{uuid.uuid4().hex[:12]}"


@pytest.fixture
def runner(server, name):
    return server.runner(name)


@pytest.fixture
def call(client, name):
    """Starts an instance whose one task calls a function of this test's pool."""

    def call(function, input=None, **options):
        flow_name = f"{name}-{function.replace('_', '-')}"
        client.deploy(flow(flow_name, {"work": {"call": function, "with": "${ . }"}}, pool=name))
        return client.start(f"test/{flow_name}", {} if input is None else input, **options)

    return call
