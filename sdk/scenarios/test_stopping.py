"""Cancels, timeouts and drains."""

import json
import subprocess
import time

import pytest
from harness import SLACK, calling, error_of, output_of
from support import PATIENCE, Proxy, attempt_of, eventually

from penstock.testing import Server


@pytest.fixture(scope="module")
def server():
    """With so long a lease, whatever comes in time was pushed, and did not wait for a held request or a death."""
    with Server(settings={"runners.lease": "5m"}) as server:
        yield server


def test_a_cancel_reaches_the_function_at_once_and_frees_its_slot(pool):
    pool.spawn(slots=1)
    handle = pool.hold()
    handle.cancel()
    assert eventually(pool.cancels, 1 + SLACK) == [pool.starts()[0]["token"]]
    assert handle.wait(PATIENCE)["status"] == "cancelled"
    assert output_of(pool.call("echo", {"n": 1})) == {"n": 1}
    assert len(pool.starts("hold")) == 1


def test_a_clean_up_runs_once_the_cancelled_function_has_stopped(pool):
    pool.spawn()
    guard = {"try": [calling("hold")], "catch": {"do": [calling("echo")]}}
    handle = pool.hold(pool.deploy({"guard": {"metadata": {"penstock": {"catchCancel": True}}, **guard}}))
    handle.cancel()
    eventually(lambda: pool.starts("echo"))
    assert len(pool.cancels()) == 1
    assert handle.wait(PATIENCE)["status"] == "cancelled"


def test_a_timeout_reaches_the_function_at_once(pool):
    pool.runner()
    handle = pool.hold(pool.deploy(calling("hold", timeout={"after": "PT2S"})))
    assert error_of(handle)["status"] == 408
    assert eventually(pool.cancels, 1 + SLACK) == [pool.starts()[0]["token"]]


def test_sigterm_lets_a_function_end_and_takes_no_more(pool, server):
    with Proxy(server.url) as proxy:
        runner = pool.runner(urls=[proxy.url])
        held = pool.hold()
        runner.terminate()
        eventually(lambda: any(json.loads(request.body)["free"] == 0 for request in proxy.requests))
        late = pool.call("echo")
        with pytest.raises(subprocess.TimeoutExpired):
            runner.wait(1)
        pool.release()
        assert runner.wait(PATIENCE) == 0
    assert output_of(held) == {"pid": runner.pid}
    assert (attempt_of(late)["status"], len(pool.starts()), pool.runner_ids()) == ("waiting", 1, set())


def test_a_call_that_outlasts_the_drain_goes_to_another_runner_at_no_cost(pool):
    leaving = pool.runner(drain=0.5)
    handle = pool.hold(progress={"page": 3})
    staying = pool.runner()
    began = time.monotonic()
    leaving.terminate()
    assert leaving.wait(PATIENCE) == 0
    assert time.monotonic() - began >= 0.5
    eventually(lambda: len(pool.starts()) == 2)
    pool.release()
    assert output_of(handle) == {"pid": staying.pid}
    first, second = pool.starts()
    assert (second["key"], second["attempt"], second["last_progress"]) == (first["key"], 1, {"page": 3})
    assert pool.cancels() == [first["token"]]
