"""What a flow's function sees, shown with `FlowTest`, which runs it as a runner does but needs no engine."""

import asyncio
import contextvars
import hashlib
import sqlite3
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import datetime, timedelta
from decimal import Decimal

import pytest
from pydantic import BaseModel
from support import PATIENCE, eventually

from penstock import Failure, FlowCancelled, Retry, StepFailed
from penstock.testing import FlowFaulted, FlowTest

kept_and_replayed = pytest.mark.parametrize("replay", [False, True], ids=["kept", "replayed"])


def error_of(test, input=None):
    with pytest.raises(FlowFaulted) as raised:
        test.run(input)
    return raised.value.error


def order(flow, input):
    hold = flow.step("reserve", lambda: 1 / 0)
    flow.sleep("cool-off", "10m")
    flow.set_state({"held": hold})
    try:
        paid = flow.listen("paid", "pay.settled", correlate={".subject": input["id"]}, timeout="P7D")
    except StepFailed as error:
        flow.emit("expire", "order.expired", {"timeout": error.is_timeout}, subject=input["id"])
        return None
    return [paid, flow.child("ship", "shop/ship", hold)]


@kept_and_replayed
def test_stubs_stand_for_steps_events_and_children(replay):
    test = FlowTest(order, replay=replay).step("reserve", "h-1").child("shop/ship", str.upper, after="1h")
    test.event("pay.settled", "other", attributes={"subject": "o-1"})
    test.event("pay.settled", "mine", attributes={"subject": "o-7"}, after="2h")
    assert test.run({"id": "o-7"}) == ["mine", "H-1"]
    assert (test.steps, test.state, test.elapsed) == (["reserve"], {"held": "h-1"}, timedelta(hours=3))
    assert test.children == [{"flow": "shop/ship", "input": "h-1"}]


def test_a_timeout_fires_in_virtual_time():
    test = FlowTest(order).step("reserve", "h-1")
    assert test.run({"id": "o-7"}) is None
    assert test.elapsed == timedelta(days=7, minutes=10)
    assert [(event["subject"], event["data"]) for event in test.emitted] == [("o-7", {"timeout": True})]


def test_a_test_that_lacks_something_says_what():
    with pytest.raises(AssertionError, match="the step reserve has no stub"):
        FlowTest(order).run({"id": "o-7"})
    with pytest.raises(AssertionError, match="the child ship, of the flow shop/ship, has no stub"):
        FlowTest(order).step("reserve").event("pay.settled", attributes={"subject": "a"}).run({"id": "a"})
    with pytest.raises(AssertionError, match="waits for never#1"):
        FlowTest(lambda flow, input: flow.listen("never", "x")).run()
    with pytest.raises(AssertionError, match="more than a path"):
        FlowTest(lambda flow, input: flow.listen("sum", "x", correlate={".a + .b": 1})).event("x").run()


@kept_and_replayed
def test_tries_share_a_key_and_back_off(replay):
    tries = []

    def flaky(step):
        tries.append((step.attempt, step.idempotency_key))
        if step.attempt < 4:
            raise Failure("busy", retry_after=500 if step.attempt == 3 else None)
        return "done"

    def retried(flow, input):
        return flow.step("call", flaky, retry=Retry(attempts=4, delay="1m", max_delay=90), limit="vendor")

    test = FlowTest(retried, run_steps=True, replay=replay)
    assert test.run() == "done"
    key = str(uuid.UUID(hashlib.sha256(b"test\ncall#1").hexdigest()[:32]))
    assert tries == [(number, key) for number in (1, 2, 3, 4)]
    assert test.elapsed.total_seconds() == 60 + 90 + 500


@pytest.mark.parametrize(("retry", "tries"), [(None, 1), (3, 3), (Retry(when=lambda error: error.status >= 500), 2)])
def test_a_step_is_tried_as_often_as_its_policy_says(retry, tries):
    test = FlowTest(lambda flow, input: flow.step("call", print, retry=retry))
    test.step("call", Failure("busy", status=503), Failure("gone", status=404))
    assert error_of(test)["step"] == "call#1"
    assert len(test.steps) == tries


def test_the_policy_is_asked_whether_to_try_again_after_a_timeout():
    asked = []

    def when(error):
        asked.append((error.type, error.status))
        return len(asked) == 1

    def slow(flow, input):
        flow.step("slow", lambda step: step.sleep(PATIENCE), timeout="10ms", retry=Retry(5, when=when))

    test = FlowTest(slow, run_steps=True)
    assert error_of(test)["status"] == 408
    assert (test.steps, asked) == (["slow"] * 2, [("timeout", 408)] * 2)


def test_a_try_that_times_out_is_told_to_stop_and_tried_again():
    steps = []

    def slow(step):
        steps.append(step)
        step.sleep(PATIENCE)

    error = error_of(FlowTest(lambda flow, input: flow.step("slow", slow, timeout="200ms", retry=2), run_steps=True))
    assert (error["status"], error["detail"]) == (408, "the step slow#1 did not end within 0.2 s")
    assert [step.cancelled for step in steps] == [True, True]


cycle = {}
cycle["self"] = cycle


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        ({"at": [datetime(2030, 1, 1)]}, "$.at[0] has the type datetime"),
        ({"a b": {1}}, '$["a b"] has the type set'),
        ([0, float("nan")], "$[1] is NaN"),
        (Decimal(1), "$ has the type Decimal"),
        ({"by": {1: "x"}}, "$.by has a key of the type int"),
        (cycle, "$.self holds itself"),
        ({"text": "\ud800"}, "$.text has a lone surrogate"),
    ],
    ids=["datetime", "set", "nan", "decimal", "key", "cycle", "surrogate"],
)
def test_a_value_that_json_cannot_carry_fails_its_step_for_good(value, problem):
    test = FlowTest(lambda flow, input: flow.step("load", lambda: value, retry=3), run_steps=True)
    assert f"the step load#1: {problem}" in error_of(test)["detail"]
    assert test.steps == ["load"]
    assert problem in error_of(FlowTest(lambda flow, input: flow.child("sub", "a/b", value)))["detail"].replace(
        "$.input", "$"
    )


class Point(BaseModel):
    x: int


def test_results_and_errors_are_the_same_fresh_and_restored():
    seen = []

    def twice(flow, point: Point):
        value = flow.step("value", lambda: (point, 2))
        try:
            flow.step("fail", lambda: {}["key"])
        except StepFailed as error:
            seen.append((list(value), error.step, error.title, error.status, str(error)))
        value.append("changed")
        flow.sleep("wait", 60)

    FlowTest(twice, run_steps=True, replay=True).run({"x": 1})
    assert seen == [([{"x": 1}, 2], "fail#1", "KeyError", 500, "fail#1 failed: KeyError: 'key'")] * 2


def test_a_call_inside_a_step_is_an_error():
    def plain(flow, input):
        flow.step("outer", lambda: flow.step("inner", print), retry=3)

    def threaded(flow, input):
        with ThreadPoolExecutor() as pool:
            flow.step("outer", lambda: pool.submit(flow.sleep, "inner", 1).result())

    async def awaited(flow, input):
        async def outer():
            await flow.set_state(1)

        await flow.step("outer", outer)

    for function in (plain, threaded, awaited):
        test = FlowTest(function, run_steps=True)
        assert "was called inside" in error_of(test)["detail"]
        assert test.steps == ["outer"]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda flow, input: flow.step("", print), "1 to 200 bytes"),
        (lambda flow, input: flow.step("a\nb", print), "on one line"),
        (lambda flow, input: flow.step("a", 7), "needs a function"),
        (lambda flow, input: flow.sleep("a", "soon"), "not a duration"),
        (lambda flow, input: flow.race(lambda: 1), "write each call of a race"),
        (lambda flow, input: {"at": {1}}, "$.at has the type set"),
        (lambda flow, input: asyncio.sleep(0), "async def"),
    ],
)
def test_a_mistake_in_a_flow_faults_it_with_the_remedy(function, message):
    assert message in error_of(FlowTest(function))["detail"]


def test_an_error_names_the_step_in_its_chain():
    def wrapped(flow, input):
        try:
            flow.step("charge", print)
        except StepFailed:
            raise Failure("no payment", status=402) from None

    error = error_of(FlowTest(wrapped).step("charge", ValueError))
    assert (error["status"], error["step"]) == (402, "charge#1")
    assert "step" not in error_of(FlowTest(lambda flow, input: 1 / 0))


def test_a_plain_step_has_the_thread_and_the_context_of_its_flow():
    tenant = contextvars.ContextVar("tenant")

    def query(flow, input):
        tenant.set("acme")
        with closing(sqlite3.connect(":memory:")) as database:
            return flow.step("query", lambda: database.execute("select ?", [tenant.get()]).fetchone())

    assert FlowTest(query, run_steps=True).run() == ["acme"]


def test_steps_run_side_by_side():
    both = threading.Barrier(2, timeout=PATIENCE)

    async def parallel(flow, input):
        async def branch(n):
            await flow.step("meet", both.wait)
            return await flow.step("echo", lambda: asyncio.sleep(0, n))

        return await asyncio.gather(branch(1), branch(2), asyncio.create_task(flow.step("third", lambda n=3: n)))

    assert FlowTest(parallel, run_steps=True).run() == [1, 2, 3]


def test_a_replay_ends_calls_in_their_first_order():
    orders = []

    async def staggered(flow, input):
        order = []

        async def branch(name, delay, hops):
            await flow.sleep(name, delay)
            for _ in range(hops):
                await asyncio.sleep(0)
            order.append(await flow.step("note", lambda: name))

        first = [flow.sleep("slow", 9), flow.sleep("fast", 1)]
        done, _ = await asyncio.wait(first, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.gather(branch("a", 3, 0), branch("b", 1, 500), branch("c", 2, 5))
        orders.append((done == {first[1]}, order))
        await flow.sleep("end", 60)

    FlowTest(staggered, run_steps=True, replay=True).run()
    assert orders == [(True, ["b", "c", "a"])] * 3


@kept_and_replayed
def test_the_event_of_a_losing_listen_goes_to_the_next(replay):
    def plain(flow, input):
        winner = flow.race(lambda: flow.listen("a", "a"), lambda: flow.listen("b", "b"))
        return [winner, flow.listen("b", "b", timeout=1)]

    async def awaited(flow, input):
        winner = await flow.race(flow.listen("a", "a"), flow.listen("b", "b"))
        return [winner, await flow.listen("b", "b", timeout=1)]

    async def cancelled(flow, input):
        loser = asyncio.create_task(flow.listen("a", "b"))
        winner = await flow.race(asyncio.sleep(0, 1))
        loser.cancel()
        return [winner, await flow.listen("b", "b", timeout=1)]

    for function in (plain, awaited, cancelled):
        assert FlowTest(function, replay=replay).event("a", 1).event("b", 2).run() == [[0, 1], 2]


def test_a_step_that_loses_a_race_stops_and_does_not_run_on_replay():
    began, stopped = threading.Event(), []

    async def slow():
        try:
            began.set()
            await asyncio.sleep(PATIENCE)
        finally:
            stopped.append(True)

    async def racing(flow, input):
        winner = await flow.race(flow.step("slow", slow), flow.step("fast", lambda: began.wait(PATIENCE)))
        await flow.sleep("wait", 60)
        return winner

    test = FlowTest(racing, run_steps=True, replay=True)
    assert test.run() == [1, True]
    assert sorted(test.steps) == ["fast", "slow"]
    assert eventually(lambda: stopped) == [True]


def test_a_dropped_function_can_neither_go_on_nor_clean_up():
    def plain(flow, input):
        try:
            with suppress(BaseException):
                flow.sleep("wait", 60)
                return "waited"
            with suppress(BaseException):
                flow.step("swallowed", print)
            return "swallowed"
        finally:
            flow.step("clean-up", print)

    async def awaited(flow, input):
        try:
            with suppress(BaseException):
                await asyncio.gather(flow.sleep("wait", 60))
                return "waited"
            with suppress(BaseException):
                await flow.step("swallowed", print)
            return "swallowed"
        finally:
            await flow.step("clean-up", print)

    for function in (plain, awaited):
        test = FlowTest(function, replay=True).step("clean-up")
        assert test.run() == "waited"
        assert test.steps == ["clean-up"]


@kept_and_replayed
def test_a_cancel_is_raised_once_and_later_calls_clean_up(replay):
    def plain(flow, input):
        try:
            with suppress(Exception):
                flow.listen("wait", "never")
        finally:
            flow.sleep("settle", 60)
            flow.step("undo", print)

    async def awaited(flow, input):
        try:
            await asyncio.gather(flow.listen("wait", "never"), flow.sleep("other", "1d"))
        finally:
            await flow.sleep("settle", 60)
            await flow.step("undo", print)

    for function in (plain, awaited):
        test = FlowTest(function, replay=replay).step("undo").cancel(after="1h")
        with pytest.raises(FlowCancelled, match="wait#1"):
            test.run()
        assert (test.steps, test.elapsed) == (["undo"], timedelta(minutes=61))
        assert error_of(test.step("undo", ValueError))["step"] == "undo#1"


def test_a_flow_ends_only_when_its_events_are_published():
    async def hasty(flow, input):
        flow.emit("done", "order.done")
        flow.child("audit", "shop/audit", wait=False)
        flow.listen("ignored", "never")
        return "returned"

    test = FlowTest(hasty)
    assert test.run() == "returned"
    assert ([event["type"] for event in test.emitted], len(test.children)) == (["order.done"], 1)


def test_an_async_flow_may_use_timers_and_threads_but_no_sockets():
    async def local(flow, input):
        await asyncio.sleep(0.001)
        await asyncio.to_thread(time.sleep, 0.001)
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(flow.listen("wait", "never"), 0.01)
        await asyncio.get_running_loop().create_connection(asyncio.Protocol)

    assert "do this in a step" in error_of(FlowTest(local))["detail"]


@pytest.mark.skipif(sys.version_info < (3, 11), reason="task groups came with Python 3.11")
def test_a_task_group_reports_the_step_that_failed():
    async def grouped(flow, input):
        async with asyncio.TaskGroup() as group:
            group.create_task(flow.sleep("wait", "1d"))
            group.create_task(flow.step("charge", print))

    error = error_of(FlowTest(grouped).step("charge", Failure("declined", status=402)))
    assert (error["status"], error["step"]) == (402, "charge#1")


@kept_and_replayed
def test_a_step_that_nothing_awaits_runs_before_the_flow_ends(replay):
    async def forgetful(flow, _):
        flow.step("mail", lambda: None)
        flow.step("unwanted", lambda: None).cancel()
        flow.listen("never", "no.event")
        return "done"

    test = FlowTest(forgetful, run_steps=True, replay=replay)
    assert (test.run(None), test.steps) == ("done", ["mail"])


@kept_and_replayed
@pytest.mark.parametrize("waits", [False, True])
def test_the_failure_of_a_step_that_nothing_awaits_faults_the_flow(replay, waits):
    async def forgetful(flow, _):
        flow.step("mail", lambda: 1 / 0)
        if waits:
            await flow.sleep("later", "1h")

    assert error_of(FlowTest(forgetful, run_steps=True, replay=replay))["title"] == "ZeroDivisionError"


@kept_and_replayed
def test_a_failure_that_the_function_has_seen_does_not_fault_the_flow(replay):
    async def careful(flow, _):
        gathered, waited, read = (flow.step(name, lambda: 1 / 0) for name in "abc")
        await flow.sleep("later", "1h")
        await asyncio.gather(gathered, return_exceptions=True)
        await asyncio.wait([waited])
        return read.exception().title

    assert FlowTest(careful, run_steps=True, replay=replay).run(None) == "ZeroDivisionError"


def test_a_call_as_a_result_and_a_list_as_a_race_are_explained():
    async def returns_a_call(flow, _):
        return {"at": flow.sleep("nap", 1)}

    async def races_a_list(flow, _):
        await flow.race([flow.sleep("nap", 1)])

    assert error_of(FlowTest(returns_a_call))["detail"].endswith("$.at has the type Pending; is an `await` missing?")
    assert "flow.race(*calls)" in error_of(FlowTest(races_a_list))["detail"]


def test_a_flow_takes_an_event_that_it_has_emitted_only_by_correlation():
    def echo(flow, correlate):
        flow.emit("say", "said", 7, subject="it")
        return flow.listen("hear", "said", correlate=correlate, timeout="1s")

    assert FlowTest(echo).run({".subject": "it"}) == 7
    with pytest.raises(FlowFaulted, match="Timed out"):
        FlowTest(echo).run(None)
    with pytest.raises(FlowFaulted, match="null"):
        FlowTest(echo).run({".subject": None})


def test_a_condition_that_would_retry_every_error_is_refused():
    async def later(_):
        return False

    for when in (KeyError, later):
        with pytest.raises(TypeError, match="plain function"):
            Retry(3, when=when)


def test_a_failure_asks_for_its_pause_as_any_duration():
    assert [Failure("busy", retry_after=it).retry_after for it in (60, "1m", timedelta(minutes=1))] == [60] * 3


@pytest.mark.parametrize(
    ("options", "hours"), [({"delay": "6h"}, 12), ({"delay": "45m"}, 1.75), ({"delay": "6h", "max_delay": "2h"}, 4)]
)
def test_the_default_longest_pause_is_an_hour_or_a_longer_delay(options, hours):
    test = FlowTest(lambda flow, _: flow.step("call", lambda: None, retry=Retry(attempts=3, **options)))
    test.step("call", OSError, OSError, None).run()
    assert test.elapsed == timedelta(hours=hours)
