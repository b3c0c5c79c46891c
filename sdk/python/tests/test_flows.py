"""Flows as code on a real engine."""

import asyncio
import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pytest
from pydantic import BaseModel
from support import PATIENCE, Proxy, Reply, attempt_of, eventually
from support import flow as yaml_flow

import penstock
from penstock import ApiError, Failure, FlowCancelled, InstanceFaulted, Invalid, Retry, Runner, StepFailed, Unauthorized


@pytest.fixture
def start(client, name):
    """Starts this test's flow, once its runner has registered it."""

    def start(input=None, suffix="", **options):
        eventually(lambda: any(runner["pool"] == name for runner in client.runners()))
        return client.start(f"test/{name}{suffix}", {} if input is None else input, **options)

    return start


def error_of(handle):
    with pytest.raises(InstanceFaulted) as raised:
        handle.result(PATIENCE)
    return raised.value.error


def wait_until_paused(handle, call):
    eventually(lambda: any(call in wait["task"] for wait in handle.get()["waiting_for"]))
    eventually(lambda: attempt_of(handle).get("status") != "running")


def noting(ran, name, value=None):
    return lambda: ran.append(name) or value


def test_code_and_yaml_call_each_other_and_the_history_has_the_names(runner, client, name, start):
    begun = []

    @runner.flow(f"test/{name}", version="1.0.0", priority="high", labels={"id": "${ .id }"}, fairness_key="${ .id }")
    def order(flow, input):
        begun.append(flow.instance)
        hold = flow.step("reserve", lambda: {"held": (input["id"],)})
        flow.sleep("cool-off", "200ms")
        flow.set_state(hold)
        paid = flow.listen("paid", name, correlate={".subject": input["id"]}, timeout="7d")
        event = flow.emit("announce", f"{name}.done", paid, subject=input["id"])
        return [flow.child("ship", "test/echo", hold), event["data"]]

    with runner:
        handle = start({"id": "o-7"}, key=name)
        wait_until_paused(handle, "paid")
        assert handle.state()["context"] == {"held": ["o-7"]}
        assert "paid" in json.dumps(client.request("GET", f"/v1/instances/{handle.id}/explanation"))
        client.publish(name, "other", attributes={"subject": "o-8"})
        client.publish(name, "mine", attributes={"subject": "o-7"})
        assert handle.result(PATIENCE) == [{"held": ["o-7"]}, "mine"]
        assert begun == [handle.id]

        child = {"workflow": {"namespace": "test", "name": name, "version": "1.0.0", "input": {"id": "o-9"}}}
        client.deploy(yaml_flow(f"{name}-parent", {"order": {"run": child}}))
        parent = start(suffix="-parent")
        wait_until_paused(client.handle(eventually(lambda: begun[1:])[0]), "paid")
        client.publish(name, "nine", attributes={"subject": "o-9"})
        assert parent.result(PATIENCE) == [{"held": ["o-9"]}, "nine"]
    instance = handle.get()
    assert (instance["priority"], instance["labels"], instance["fairness_key"]) == ("high", {"id": "o-7"}, "o-7")
    history = " ".join(entry["task"] for entry in handle.history())
    timeline = json.dumps(client.request("GET", f"/v1/instances/{handle.id}/timeline"))
    for step in ("reserve", "cool-off", "paid", "announce", "ship"):
        assert step in history
    assert "reserve" in timeline


KILLED = """
import sys, time
from penstock import Runner

runner = Runner(sys.argv[1], pool=sys.argv[2])

@runner.flow(f"test/{sys.argv[2]}")
def doomed(flow, input):
    flow.step("first", lambda: "saved")
    flow.step("second", lambda step: (print(step.idempotency_key, flush=True), time.sleep(600)))

runner.run()
"""


def test_a_killed_runner_costs_only_the_step_in_flight(server, runner, name, start):
    @runner.flow(f"test/{name}")
    def heir(flow, input):
        return [flow.step("first", lambda: "repeated"), flow.step("second", lambda step: step.idempotency_key)]

    env = {**os.environ, "PENSTOCK_TOKEN": server.token, "PYTHONPATH": str(Path(penstock.__file__).parents[1])}
    with subprocess.Popen([sys.executable, "-c", KILLED, server.url, name], env=env, stdout=subprocess.PIPE) as process:
        try:
            handle = start()
            key = process.stdout.readline().decode().strip()
        finally:
            process.kill()
    with runner:
        assert handle.result(PATIENCE) == ["saved", key]


def test_steps_may_be_added_removed_and_reordered_under_a_live_instance(server, name, start):
    ran = []

    def deployed(*steps):
        runner = server.runner(name, drain_timeout=PATIENCE)

        @runner.flow(f"test/{name}")
        def steps_then_wait(flow, input):
            results = [flow.step(it, noting(ran, it, len(ran))) for it in steps]
            return [results, flow.listen("go", name)]

        return runner

    with deployed("a", "b", "c", "a"):
        handle = start()
        wait_until_paused(handle, "go")
    handle.send(name, "went")
    with deployed("c", "new", "a", "a"):
        assert handle.result(PATIENCE) == [[2, 4, 0, 3], "went"]
    assert ran == ["a", "b", "c", "a", "new"]


@pytest.mark.parametrize("cached_flows", [0, 1], ids=["replayed", "kept"])
def test_calls_run_side_by_side_and_race(server, client, name, start, cached_flows):
    runner, both, sent = server.runner(name, cached_flows=cached_flows), threading.Barrier(2), threading.Event()

    @runner.flow(f"test/{name}")
    async def parallel(flow, input):
        met = await asyncio.gather(*(flow.step("meet", lambda: both.wait(PATIENCE)) for _ in range(2)))
        await flow.step("hold", lambda: sent.wait(PATIENCE))
        # Both events have come before these calls begin.
        index, first = await flow.race(flow.listen("a", f"{name}.a"), flow.listen("b", f"{name}.b"))
        second = await flow.listen("other", f"{name}.{'ba'[index]}")
        late = await flow.race(flow.child("stuck", "test/listen", {"type": name}), flow.sleep("late", 0.15))
        try:
            await flow.listen("never", name, timeout=0.01)
        except StepFailed as error:
            return [sorted(met), sorted([first, second]), late, error.is_timeout]

    with runner:
        handle = start()
        handle.send(f"{name}.a", "a")
        handle.send(f"{name}.b", "b")
        sent.set()
        assert handle.result(PATIENCE) == [[0, 1], ["a", "b"], [1, None], True]
    (child,) = [it for it in client.list(flow="test/listen") if it["parent"] == handle.id]
    assert client.handle(child["id"]).wait(PATIENCE)["status"] == "cancelled"


def test_a_low_flow_yields_to_a_high_one_and_sees_nothing_of_it(server, name, start):
    runner, ran, begun = server.runner(name, slots=1), [], []

    @runner.flow(f"test/{name}", priority="low")
    def low(flow, input):
        begun.append(True)
        try:
            while True:
                try:
                    if flow.step("work", lambda: ran.append("work") or "urgent" in ran):
                        return "done"
                except BaseException:
                    return "swallowed"
        finally:
            flow.step("clean-up", noting(ran, "clean-up"))

    runner.flow(f"test/{name}-high", priority="high")(lambda flow, input: flow.step("urgent", noting(ran, "urgent")))
    with runner:
        handle = start()
        eventually(lambda: ran)
        start(suffix="-high")
        assert handle.result(PATIENCE) == "done"
    assert ran[ran.index("urgent") :] == ["urgent", "work", "clean-up"]
    assert begun == [True]


def test_a_suspension_and_a_drain_come_between_steps(server, name, start):
    ran, gates = [], {"one": threading.Event(), "two": threading.Event()}

    def gated(flow, input):
        try:
            for step in ("one", "two"):
                with suppress(BaseException):
                    flow.step(step, lambda it=step: ran.append(it) or gates[it].wait(PATIENCE))
        finally:
            flow.step("last", noting(ran, "last"))

    first, second = server.runner(name, drain_timeout=PATIENCE), server.runner(name)
    first.flow(f"test/{name}")(gated)
    second.flow(f"test/{name}")(gated)
    with first:
        handle = start()
        eventually(lambda: ran)
        handle.suspend()
        gates["one"].set()
        eventually(lambda: handle.get()["status"] == "suspended" and attempt_of(handle).get("status") != "running")
        assert ran == ["one"]
        handle.resume()
        eventually(lambda: attempt_of(handle).get("progress") == {"steps": ["two"]})
        threading.Timer(0.2, gates["two"].set).start()
    assert ran == ["one", "two"]
    with second:
        handle.result(PATIENCE)
    assert ran == ["one", "two", "last"]


@pytest.mark.parametrize("at", ["listen", "step", "next"])
def test_a_cancel_is_raised_in_the_function_which_cleans_up(server, name, start, at):
    runner, ran = server.runner(name, cached_flows=0), []

    def stubborn(step):
        ran.append("began")
        eventually(lambda: step.cancelled)

    @runner.flow(f"test/{name}")
    def booking(flow, input):
        try:
            if at == "listen":
                flow.step("begin", noting(ran, "began"))
                flow.listen("listen", name)
            flow.step("step", stubborn if at == "next" else lambda step: ran.append("began") or step.sleep(PATIENCE))
            flow.step("next", noting(ran, "next"))
        except FlowCancelled as cancel:
            flow.sleep("settle", 0.11)
            flow.step("undo", noting(ran, f"undo {cancel.step}"))
            raise

    with runner:
        handle = start()
        eventually(lambda: ran)
        if at == "listen":
            wait_until_paused(handle, "listen")
        handle.cancel()
        assert handle.wait(PATIENCE)["status"] == "cancelled"
    assert ran == ["began", f"undo {at}#1"]


def test_a_forced_cancel_stops_the_step_and_runs_no_clean_up(runner, name, start):
    ran = []

    @runner.flow(f"test/{name}")
    def forced(flow, input):
        try:
            flow.step("slow", lambda step: ran.append("slow") or step.sleep(PATIENCE))
        finally:
            with suppress(BaseException):
                flow.step("undo", noting(ran, "undo"))
            ran.append("unwound")

    with runner:
        handle = start()
        eventually(lambda: ran)
        handle.cancel(force=True)
        eventually(lambda: "unwound" in ran)
    assert (ran, handle.get()["status"]) == (["slow", "unwound"], "cancelled")


def test_retry_skip_and_rerun_go_on_from_a_step(server, name, start):
    ran, keys = [], []

    def deployed(is_mended):
        runner = server.runner(name)

        def charge(step):
            keys.append(step.idempotency_key)
            if not is_mended:
                raise Failure("declined", status=402)
            return "charged"

        @runner.flow(f"test/{name}")
        async def order(flow, input):
            held = await flow.step("reserve", noting(ran, "reserve", "held"))
            await flow.sleep("pause", 0)
            charged, _ = await asyncio.gather(
                flow.step("charge", charge, retry=Retry(2, delay=0.01)), flow.sleep("beside", 0.3)
            )
            return [held, charged]

        return runner

    with deployed(is_mended=False):
        retried = start()
        error = error_of(retried)
        assert (error["status"], error["detail"]) == (402, "declined")
        assert "charge" in error["instance"]
        skipped = start()
        error_of(skipped)
        skipped.skip("waived")
        assert skipped.result(PATIENCE) == ["held", "waived"]
    with deployed(is_mended=True):
        retried.retry()
        assert retried.result(PATIENCE) == ["held", "charged"]
        assert retried.rerun("charge").result(PATIENCE) == ["held", "charged"]
    assert ran == ["reserve"] * 2
    assert [keys.index(key) for key in keys] == [0, 0, 2, 2, 0, 5]


def test_an_uncaught_failure_of_a_request_is_retried_or_skipped(runner, name, start):
    @runner.flow(f"test/{name}")
    async def waiting(flow, input):
        beside = flow.listen("beside", f"{name}.beside")
        try:
            heard = await flow.listen("wait", name, timeout=0.1)
        except StepFailed:
            # This abandons a request that is wanted again after the retry.
            beside.cancel()
            raise
        return [heard, await beside, await flow.child("check", "test/check", {})]

    with runner:
        handle = start()
        assert error_of(handle)["status"] == 408
        handle.send(name, "late")
        handle.send(f"{name}.beside", "again")
        handle.retry()
        assert error_of(handle)["status"] == 418
        handle.skip("waived")
        assert handle.result(PATIENCE) == ["late", "again", "waived"]


def test_a_retry_restarts_a_function_that_another_runner_has_kept(server, name, start):
    def flaky(is_mended):
        def function(flow, input):
            flow.listen("go", name)
            return flow.step("check", lambda: "mended" if is_mended else 1 / 0)

        return function

    # The runner with the one slot is busy while the other faults the instance.
    keeper, other = server.runner(name, slots=1), server.runner(name)
    is_busy, is_released = threading.Event(), threading.Event()
    keeper.flow(f"test/{name}")(flaky(True))
    keeper.flow(f"test/{name}-busy")(lambda flow, input: is_busy.set() or is_released.wait(PATIENCE))
    other.flow(f"test/{name}")(flaky(False))
    with keeper:
        handle = start()
        wait_until_paused(handle, "go")
        start(suffix="-busy")
        assert is_busy.wait(PATIENCE)
        with other:
            handle.send(name)
            assert error_of(handle)["title"] == "ZeroDivisionError"
        handle.retry()
        is_released.set()
        assert handle.result(PATIENCE) == "mended"


def test_an_instance_keeps_its_version_until_it_is_migrated(server, name, start):
    old, new = server.runner(name), server.runner(name)
    old.flow(f"test/{name}")(lambda flow, input: [flow.step("a", lambda: "old"), flow.listen("go", name), "old"])
    new.flow(f"test/{name}", version="2.0.0")(
        lambda flow, input: [flow.step("a", lambda: "new"), flow.listen("go", name), "new"]
    )
    with old:
        handle = start()
        wait_until_paused(handle, "go")
    with new:
        handle.send(name, 1)
        fresh = start(suffix="@2.0.0")
        fresh.send(name, 2)
        assert fresh.result(PATIENCE) == ["new", 2, "new"]
        assert handle.get()["status"] == "waiting"
        handle.migrate("2.0.0")
        assert handle.result(PATIENCE) == ["old", 1, "new"]


def test_a_schedule_starts_the_flow(runner, client, name):
    inputs = []
    runner.flow(f"test/{name}", schedule={"every": "PT1S", "input": {"n": 1}})(lambda flow, input: inputs.append(input))
    with runner:
        assert eventually(lambda: inputs)[0] == {"n": 1}
        assert client.request("POST", f"/v1/schedules/test/{name}/pause")["paused"]


class Order(BaseModel):
    count: int


def test_an_input_schema_refuses_a_start(runner, name, start):
    @runner.flow(f"test/{name}")
    def typed(flow, order: Order):
        return order.count

    runner.flow(f"test/{name}-raw", input_schema={"required": ["id"]})(lambda flow, input: input["id"])
    with runner:
        assert start({"count": 2}).result(PATIENCE) == 2
        for suffix, field in [("", "count"), ("-raw", "id")]:
            with pytest.raises((Invalid, InstanceFaulted), match=field):
                start({"count": "two"}, suffix).result(PATIENCE)


def test_a_limit_is_held_for_each_try_and_a_long_pause_frees_the_slot(server, client, name, start):
    client.request("PATCH", f"/v1/limits/{name}", {"concurrency": 1})
    runner, inside, ran = server.runner(name), threading.Lock(), []

    async def exclusive(step):
        ran.append(step.id)
        assert inside.acquire(blocking=False)
        await asyncio.sleep(0.03)
        inside.release()
        if len(ran) == 1:
            raise Failure("busy", status=503, retry_after=1.01)
        return step.attempt

    @runner.flow(f"test/{name}")
    async def limited(flow, input):
        retry = Retry(2, delay=0, when=lambda error: isinstance(error, Failure))
        return sorted(await asyncio.gather(*(flow.step("call", exclusive, limit=name, retry=retry) for _ in range(3))))

    runner.flow(f"test/{name}-unknown")(lambda flow, input: flow.step("call", print, limit=f"{name}-absent"))
    with runner:
        handle = start()
        assert f"{name}-absent" in error_of(start(suffix="-unknown"))["detail"]
        eventually(lambda: len(ran) >= 3 and attempt_of(handle).get("status") != "running")
        assert handle.result(PATIENCE) == [1, 1, 2]
    assert ran[0] == ran[3]


def test_a_value_that_is_too_large_or_deep_fails_only_its_call(runner, name, start):
    deep = []
    for _ in range(200):
        deep = [deep]

    @runner.flow(f"test/{name}")
    async def large(flow, input):
        calls = [flow.step("huge", lambda: "x" * 2_000_000), flow.set_state("x" * 2_000_000)]
        errors = await asyncio.gather(*calls, flow.step("deep", lambda: deep), return_exceptions=True)
        # These fit in a request one at a time.
        parts = await asyncio.gather(*(flow.step("part", lambda: "x" * 600_000) for _ in range(2)))
        return [[str(error) for error in errors], [len(part) for part in parts]]

    with runner:
        (huge, state, nested), sizes = start().result(PATIENCE)
    assert "the step huge#1" in huge
    assert "max.request" in huge
    assert "max.request" in state
    assert "max.nesting" in nested
    assert sizes == [600_000] * 2


def test_the_cache_keeps_the_flow_that_is_dearest_to_replay(server, name, start):
    runner, begun = server.runner(name, cached_flows=1), []

    @runner.flow(f"test/{name}")
    def counted(flow, input):
        begun.append(input["steps"])
        for _ in range(input["steps"]):
            flow.step("work", int)
        flow.listen("go", name)

    with runner:
        handles = []
        for steps in (8, 1):
            handles.append(start({"steps": steps}))
            wait_until_paused(handles[-1], "go")
        for handle in handles:
            handle.send(name)
            handle.result(PATIENCE)
    assert begun == [8, 1, 1]


def test_lost_replies_repeat_no_step_and_a_resumption_fetches_only_new_entries(server, name, start):
    ran, lost, fetched = [], set(), []

    def lossy(request):
        body, reply = json.loads(request.body), request.forward()
        entries = json.dumps([it["entries"] for it in body.get("flows", ()) if it.get("entries")])
        if request.target.endswith("/flows") and not lost:
            lost.add("registration")
            return Reply(503)
        if "took" in entries and entries not in lost:
            lost.add(entries)
            return None
        fetched.extend(news["after"] for news in json.loads(reply.body or "{}").get("flows", ()) if news["entries"])
        return reply

    with Proxy(server.url, lossy) as proxy:
        runner = Runner(proxy.url, pool=name, token=server.token)

        @runner.flow(f"test/{name}")
        def steady(flow, input):
            for number in range(3):
                flow.step("work", noting(ran, number))
                if number == 0:
                    flow.listen("go", name)

        with runner:
            handle = start()
            wait_until_paused(handle, "go")
            fetched.clear()
            handle.send(name)
            handle.result(PATIENCE)
    assert ran == [0, 1, 2]
    assert min(fetched) > 0
    assert sum("work" in entry["task"] for entry in handle.history()) == 3


def test_a_registration_that_is_refused_stops_the_runner(server, name):
    for flow, options, kind in [
        ("test/echo", {}, Unauthorized),
        (f"test/{name}", {"schedule": {"cron": "x"}}, Invalid),
    ]:
        runner = server.runner(name)
        runner.flow(flow, **options)(lambda flow, input: None)
        with pytest.raises(ApiError, match=r"test/echo|cron") as raised:
            asyncio.run(asyncio.wait_for(runner.serve(), PATIENCE))
        assert isinstance(raised.value, kind)


def test_mistakes_in_adding_flows_are_refused_at_once():
    runner = Runner("http://127.0.0.1:7878", pool="never-started")
    with pytest.raises(TypeError, match="needs a name"):
        runner.flow(print)
    with pytest.raises(TypeError, match=r"\(flow, input\)"):
        runner.flow("a/b")(lambda input: None)
    with pytest.raises(ValueError, match=r"\$\.schedule\.input has the type set"):
        runner.flow("a/b", schedule={"input": {1}})(lambda flow, input: None)
    runner.flow("a/b")(lambda flow, input: None)
    with pytest.raises(ValueError, match="already has"):
        runner.flow("a/b")(lambda flow, input: None)


def test_no_input_or_result_stops_the_runner(runner, client, name):
    reserved = "$serde_json::private::RawValue"

    @runner.flow(f"test/{name}")
    def odd(flow, input):
        with pytest.raises(StepFailed, match="reserves"):
            flow.step("it", lambda: [{reserved: "[1]"}])
        return [input[0] > 10**300, list(input[1])]

    child = {"namespace": "test", "name": name, "version": "1.0.0", "input": ["${ 1e400 }", {reserved: 1}]}
    client.deploy(yaml_flow(f"{name}-caller", {"it": {"run": {"workflow": child}}}))
    with runner:
        eventually(lambda: any(it["pool"] == name for it in client.runners()))
        assert client.start(f"test/{name}-caller", {}).result(PATIENCE) == [True, [reserved]]


def test_a_retry_replaces_the_state_that_an_error_handler_set(server, name, start):
    runner, tries = server.runner(name, cached_flows=0), []

    @runner.flow(f"test/{name}")
    def pay(flow, input):
        flow.set_state("charging")
        try:
            flow.step("charge", lambda: tries.append(1) or 1 / (len(tries) // 3))
        except StepFailed:
            flow.set_state(f"failed {len(tries)}")
            raise
        flow.set_state("paid")
        flow.listen("wait", "never")

    with runner:
        handle = start()
        for state in ("failed 1", "failed 2"):
            error_of(handle)
            assert handle.state()["context"] == state
            handle.retry()
        wait_until_paused(handle, "wait")
        eventually(lambda: handle.state()["context"] == "paid")


def test_a_flow_that_ends_at_once_after_a_retry_leaves_its_own_state(runner, name, start):
    tries = []

    @runner.flow(f"test/{name}")
    def pay(flow, input):
        try:
            flow.step("charge", lambda: tries.append(1) or 1 / (len(tries) - 1))
        except StepFailed:
            flow.set_state("failed")
            raise
        flow.set_state("paid")
        # An instance that has completed has no state to read.
        raise Failure("the end")

    with runner:
        handle = start()
        error_of(handle)
        handle.retry()
        assert error_of(handle)["detail"] == "the end"
        assert handle.state()["context"] == "paid"
