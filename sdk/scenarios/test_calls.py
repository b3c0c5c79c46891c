"""Calls, their results and their errors, while every process is healthy."""

import subprocess
import time
from datetime import datetime

import pytest
from harness import LEASE, calling, error_of, output_of
from support import PATIENCE, attempt_of, eventually

from penstock import Client, Failure


def caught(function, **catch):
    return {"guard": {"try": [calling(function)], "catch": catch}}


REPORT = [{"report": {"set": "${ $error }"}}]


def test_a_call_waits_for_a_runner_and_its_value_comes_back_unchanged(pool):
    input = {"text": 'žluť 🐟 "\\\n\0\u2028', "numbers": [0, -1.5, 2**53 + 1, -(2**100)], "empty": [None, {}, [], ""]}
    handle = pool.call("echo", input)
    (wait,) = eventually(lambda: handle.get()["waiting_for"])
    assert (wait["kind"], wait["pool"], attempt_of(handle)["status"]) == ("runner", pool.name, "waiting")
    pool.spawn()
    assert output_of(handle) == input
    (start,) = pool.starts()
    assert (start["input"], start["attempt"], start["last_progress"]) == (input, 1, None)


def test_each_of_many_calls_runs_once_under_a_key_of_its_own(pool):
    pool.runner(slots=3), pool.runner(slots=5)
    flow = pool.deploy(calling("echo"), {"again": calling("echo")["echo"]})
    handles = pool.client.start_batch({"flow": flow, "input": {"n": n}} for n in range(100))
    assert [output_of(handle)["n"] for handle in handles] == list(range(100))
    assert len(pool.starts()) == len({start["key"] for start in pool.starts()}) == 200


def test_a_failure_is_caught_by_its_type_and_status(pool):
    pool.spawn()
    failure = {"type": "https://example.com/errors/gone", "status": 410}
    flow = pool.deploy(caught("fail", errors={"with": failure}, do=REPORT))
    error = output_of(pool.client.start(flow, {"detail": "no such image", **failure}))
    assert (error["detail"], error["instance"]) == ("no such image", "/do/0/guard/try/0/fail")
    uncaught = error_of(pool.client.start(flow, {"detail": "not a number", "type": "validation"}))
    assert (uncaught["type"].rpartition("/")[2], uncaught["status"]) == ("validation", 400)


def test_an_exception_is_a_runtime_error_with_a_traceback(pool):
    pool.spawn()
    error = output_of(pool.client.start(pool.deploy(caught("throw", do=REPORT))))
    assert (error["type"].rpartition("/")[2], error["status"], error["detail"]) == ("runtime", 500, "boom")
    assert error["title"].endswith("Error")
    assert "runner." in error["traceback"]


def test_a_retry_waits_as_long_as_the_failure_asks_and_keeps_its_key(pool):
    pool.spawn()
    flow = pool.deploy(caught("fail", retry={"delay": "PT0.01S", "limit": {"attempt": {"count": 3}}}))
    handle = pool.client.start(flow, {"detail": "busy", "retry_after": 1.5, "times": 1})
    assert output_of(handle) == 2
    first, second = pool.starts()
    assert first["key"] == second["key"]
    (retry,) = [entry for entry in handle.history() if entry["retry_at"]]
    due, failed = (datetime.fromisoformat(retry[field][:19]) for field in ("retry_at", "finished_at"))
    assert 1 <= (due - failed).total_seconds() <= 2


def test_a_function_that_blocks_past_the_lease_is_not_declared_dead(pool):
    runner = pool.runner(slots=1)
    handle = pool.call("block", {"seconds": LEASE * 1.5})
    eventually(pool.starts)
    pool.runner()
    assert output_of(handle) == {"pid": runner.pid}
    assert len(pool.starts()) == 1


def test_a_result_that_is_too_large_or_not_json_harms_nothing_else(pool):
    runner = pool.runner()
    bystander = pool.hold()
    too_large, unencodable = pool.call("big", {"bytes": 2 << 20}), pool.call("unencodable")
    # Each of these fits a request, and no two do.
    large = pool.client.start_batch([{"flow": pool.deploy(calling("big")), "input": {"bytes": 700_000}}] * 4)
    assert "large" in str(error_of(too_large))
    assert "NaN" in error_of(unencodable)["detail"]
    assert [len(output_of(handle)) for handle in large] == [700_000] * 4
    pool.release()
    assert output_of(bystander) == {"pid": runner.pid}
    assert len(pool.starts()) == 7


def test_a_deferred_attempt_outlives_its_runner_and_may_be_completed_twice(pool, server):
    runner = pool.runner(slots=1)
    completed, failed = pool.call("defer", {"n": 0}), pool.call("defer", {"n": 1})
    eventually(lambda: attempt_of(completed).get("status") == attempt_of(failed).get("status") == "deferred")
    runner.kill()
    pool.runner()
    time.sleep(LEASE + 1)
    tokens = {start["input"]["n"]: start["token"] for start in pool.starts()}
    with Client(server.url, token="") as anyone:
        for _ in range(2):
            anyone.complete(tokens[0], {"approved": True})
            assert output_of(completed) == {"approved": True}
        anyone.fail(tokens[1], Failure("rejected", status=403))
    assert error_of(failed)["status"] == 403
    assert len(pool.starts()) == 2


def test_a_high_call_gets_the_next_free_slot_ahead_of_a_low_backlog(pool):
    pool.runner(slots=1)
    pool.hold()
    flow = pool.deploy(calling("echo"))
    backlog = pool.client.start_batch([{"flow": flow, "input": {"level": "low"}, "priority": "low"}] * 50)
    eventually(lambda: pool.client.count(flow=flow, status="waiting") == len(backlog))
    urgent = pool.client.start(flow, {"level": "high"}, priority="high")
    eventually(lambda: attempt_of(urgent))
    pool.release()
    output_of(urgent)
    assert pool.starts("echo")[0]["input"] == {"level": "high"}
    assert [output_of(handle) for handle in backlog] == [{"level": "low"}] * 50


def test_each_call_goes_to_a_runner_that_offers_its_function(pool):
    echoing = pool.runner(functions=["echo"])
    unoffered = pool.call("big", {"bytes": 3})
    eventually(lambda: attempt_of(unoffered))
    assert output_of(pool.call("echo", {"n": 1})) == {"n": 1}
    assert attempt_of(unoffered)["status"] == "waiting"
    other = pool.runner(functions=["big"])
    assert output_of(unoffered) == "xxx"
    assert output_of(pool.call("echo", {"n": 2})) == {"n": 2}
    assert {(it["function"], it["pid"]) for it in pool.starts()} == {("echo", echoing.pid), ("big", other.pid)}


@pytest.mark.parametrize("is_known", [False, True], ids=["unknown", "for another pool"])
def test_a_wrong_token_stops_the_runner_with_a_clear_message(pool, is_known):
    token = pool.token_for(f"{pool.name}-other") if is_known else "not-a-secret-at-all"
    runner = pool.spawn(token=token, stderr=subprocess.PIPE)
    message = runner.communicate(timeout=PATIENCE)[1]
    assert runner.returncode > 0
    assert any(word in message for word in ("token", "pool"))
    assert ("403" if is_known else "401") in message
    assert token not in message
