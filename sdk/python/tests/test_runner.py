"""What is particular to the Python runner. `sdk/scenarios` tests what every runner must do."""

import asyncio
import contextvars
import functools
import json
import logging
import threading
import time
from datetime import date, timedelta

import pytest
from pydantic import BaseModel, ConfigDict
from support import PATIENCE, Proxy, Reply, attempt_of, eventually

from penstock import Client, Failure, InstanceFaulted, NotFound, Runner, Unauthorized


class Order(BaseModel):
    model_config = ConfigDict(strict=True)
    count: int
    due: date


def error_of(handle):
    with pytest.raises(InstanceFaulted) as raised:
        handle.result(PATIENCE)
    return raised.value.error


def test_functions_of_every_shape_are_called(runner, call):
    def logged(function):
        @functools.wraps(function)
        def wrapper(*arguments):
            return function(*arguments)

        return wrapper

    class Doubler:
        async def __call__(self, input, task=None):
            return input["n"] * 2 * task.attempt

    @runner.function
    def plain(input, factor=2):
        return input["n"] * factor

    @runner.function("renamed")
    @logged
    async def wrapped(input, task):
        return input["n"] * 2 * task.attempt

    runner.function(Doubler(), name="object")
    runner.function(functools.partial(lambda factor, input: input["n"] * factor, 2), name="partial")
    with runner:
        handles = [call(function, {"n": 21}) for function in ("plain", "renamed", "object", "partial")]
        assert [handle.result(PATIENCE) for handle in handles] == [42] * 4
    assert plain({"n": 1}) == 2


def test_mistakes_in_adding_functions_are_refused_at_once(runner):
    def unknown(input: "Absent"):  # noqa: F821
        return input

    with pytest.raises(RuntimeError, match="no function"):
        runner.start()
    with pytest.raises(TypeError, match=r"\(input, task\)"):
        runner.function(lambda: None, name="none")
    with pytest.raises(TypeError, match="model="):
        runner.function(unknown)
    runner.function(unknown, model=None)
    with pytest.raises(ValueError, match="already has"):
        runner.function(unknown, model=None)
    with runner, pytest.raises(RuntimeError, match="before the runner starts"):
        runner.function(lambda input: input, name="late")


def test_the_task_describes_its_attempt(runner, call):
    @runner.function
    def describe(input, task):
        assert task.token not in repr(task)
        return [task.instance, task.priority, task.pointer, task.attempt, task.last_progress, task.cancelled]

    with runner:
        handle = call("describe", priority="high")
        assert handle.result(PATIENCE) == [handle.id, "high", "/do/0/work", 1, None, False]


def test_a_model_validates_the_input_and_is_serialised_as_the_output(runner, call):
    @runner.function
    def annotated(order: "Order"):
        return Order(count=order.count, due=order.due + timedelta(days=1))

    @runner.function
    def nested(orders: dict[str, Order]):
        return orders["a"].due.year

    runner.function(lambda order: order.due.month, name="explicit", model=Order)
    order = {"count": 2, "due": "2030-01-31"}
    with runner:
        assert call("annotated", order).result(PATIENCE) == {"count": 2, "due": "2030-02-01"}
        assert call("nested", {"a": order}).result(PATIENCE) == 2030
        assert call("explicit", order).result(PATIENCE) == 1
        error = error_of(call("annotated", {"count": "hunter2"}))
    assert (error["type"].rpartition("/")[2], error["status"]) == ("validation", 400)
    assert error["detail"] == "count: Input should be a valid integer; due: Field required"
    assert "hunter2" not in json.dumps(error)


def test_a_result_that_json_cannot_carry_fails_only_its_attempt(runner, call):
    cycle, deep = [], []
    cycle.append(cycle)
    for _ in range(200):
        deep = [deep]
    values = {"NaN": float("inf"), "type set": {1}, "Circular": cycle, "surrogate": "\ud800", "keys": {(1,): 1}}
    values |= {"digits": 10**5000, "max.request": "x" * 2_000_000, "max.nesting": deep}
    runner.function(lambda input: values.get(input["reason"], "fine"), name="give")
    with runner:
        for reason, handle in [(reason, call("give", {"reason": reason})) for reason in values]:
            assert reason in error_of(handle)["detail"]
        assert call("give", {"reason": ""}).result(PATIENCE) == "fine"


def test_big_integers_survive(runner, call, client, name):
    runner.function(lambda input: input["n"] + 1, name="increment")
    runner.function(lambda input: input["n"] % 1000, name="last")
    with runner:
        assert call("increment", {"n": 2**200}).result(PATIENCE) == 2**200 + 1
        call("last", {"n": 1}).result(PATIENCE)
        start = b'{"flow": "test/%b-last", "input": {"n": %b}}' % (name.encode(), b"7" * 5000)
        assert client.handle(client.request("POST", "/v1/instances", start)["id"]).result(PATIENCE) == 777


def test_results_that_fit_only_one_at_a_time_all_arrive(runner, call):
    together = threading.Barrier(6, timeout=PATIENCE)
    runner.function(lambda input: str(together.wait()) * 700_000, name="large")
    with runner:
        outputs = [handle.result(PATIENCE) for handle in [call("large") for _ in range(6)]]
    assert sorted(outputs) == [str(n) * 700_000 for n in range(6)]


@pytest.mark.parametrize("is_async", [False, True])
def test_no_exception_harms_the_runner(runner, call, is_async):
    class Unprintable(Exception):
        def __str__(self):
            raise RuntimeError

    class Bare(Failure):
        def __init__(self):
            pass

    errors = [SystemExit(3), KeyboardInterrupt(), asyncio.CancelledError(), Unprintable(), Bare(), OSError("\ud800")]
    errors += [Failure("x" * 3_000_000, title="Failure"), ValueError("nul \0")]

    def fail(input):
        raise errors[input["n"]]

    async def fail_later(input):
        fail(input)

    runner.function(fail_later if is_async else fail, name="fail")
    with runner:
        titles = [error_of(call("fail", {"n": n}))["title"] for n in range(len(errors))]
    assert titles == [type(error).__name__ for error in errors]


@pytest.mark.parametrize("fields", [{"status": -1}, {"status": 10**30}, {"type": ""}, {"retry_after": 1e300}])
def test_a_failure_with_odd_fields_fails_only_its_attempt(runner, call, fields):
    @runner.function
    def fail(input):
        if input:
            raise Failure("odd", **fields)

    with runner:
        assert call("fail", {"fail": True}).wait(PATIENCE)["status"] == "faulted"
        assert call("fail").result(PATIENCE) is None


def test_progress_is_throttled_and_the_latest_wins(server, name, call):
    with Proxy(server.url) as proxy:
        runner = Runner(proxy.url, pool=name, token=server.token, drain_timeout=0)

        @runner.function
        def count(input, task):
            for n in range(20_001):
                task.progress({"n": n})
            task.sleep(PATIENCE)

        began = time.monotonic()
        with runner:
            handle = call("count")
            eventually(lambda: attempt_of(handle).get("progress") == {"n": 20_000})
        reports = [request for request in proxy.requests if json.loads(request.body)["progress"]]
        assert len(reports) <= 2 + 4 * (time.monotonic() - began)


def test_progress_that_is_too_large_is_an_error_in_the_function(runner, call):
    runner.function(lambda input, task: task.progress("x" * 70_000), name="report")
    with runner:
        assert "progress may have 65536 bytes" in error_of(call("report"))["detail"]


def test_a_cancel_interrupts_a_sleep_and_a_coroutine(runner, call):
    events = []

    @runner.function
    def sleeping(input, task):
        events.append("began")
        try:
            task.sleep(600)
        except Exception:
            events.append("swallowed")
        finally:
            events.append(task.cancelled)

    @runner.function
    async def awaiting(input, task):
        events.append("began")
        try:
            await asyncio.sleep(600)
        finally:
            # A second cancel would cut this clean-up short.
            await asyncio.sleep(0.2)
            events.append(task.cancelled)

    with runner:
        handles = [call("sleeping"), call("awaiting")]
        eventually(lambda: len(events) == 2)
        for handle in handles:
            handle.cancel()
        assert [handle.wait(PATIENCE)["status"] for handle in handles] == ["cancelled"] * 2
        eventually(lambda: len(events) == 4)
    assert events == ["began", "began", True, True]


def test_what_a_function_returns_after_the_drain_has_cancelled_it_is_not_its_result(server, name, call):
    first, second, began = server.runner(name), server.runner(name), threading.Event()

    @first.function("work")
    def stop_early(input, task):
        began.set()
        eventually(lambda: task.cancelled)
        task.progress("half")
        return "half done"

    second.function(lambda input, task: [task.last_progress, "done"], name="work")
    with first:
        handle = call("work")
        assert began.wait(PATIENCE)
    with second:
        assert handle.result(PATIENCE) == ["half", "done"]


def test_the_lease_is_kept_while_every_slot_computes(runner, call):
    runs, together = [], threading.Barrier(8, timeout=PATIENCE)

    @runner.function
    def spin(input, task):
        runs.append(task.attempt)
        together.wait()
        until = time.monotonic() + 4.5
        while time.monotonic() < until:
            pass
        return task.attempt

    with runner:
        assert [handle.result(PATIENCE) for handle in [call("spin") for _ in range(8)]] == [1] * 8
    assert runs == [1] * 8


def test_no_more_functions_run_than_there_are_slots(server, name, call):
    runner, running, peaks = server.runner(name, slots=3), set(), []

    @runner.function
    async def work(input, task):
        running.add(task.token)
        peaks.append(len(running))
        await asyncio.sleep(input["n"] % 4 * 0.03)
        running.remove(task.token)
        return input["n"]

    handles = [call("work", {"n": n}) for n in range(40)]
    with runner:
        assert [handle.result(PATIENCE) for handle in handles] == list(range(40))
    assert (len(peaks), max(peaks)) == (40, 3)


def test_context_variables_do_not_pass_from_one_call_to_the_next(runner, call):
    tenant = contextvars.ContextVar("tenant")

    @runner.function
    def swap(input):
        before = tenant.get()
        tenant.set("changed")
        return before

    tenant.set("initial")
    with runner:
        assert [call("swap").result(PATIENCE) for _ in range(5)] == ["initial"] * 5


def test_serve_uses_the_loop_of_its_caller_and_drains_when_it_is_cancelled(server, name, call):
    runner = server.runner(name, drain_timeout=PATIENCE)

    async def main():
        loop, began, released = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()

        @runner.function
        async def work(input):
            began.set()
            await released.wait()
            return asyncio.get_running_loop() is loop

        serving, handle = asyncio.create_task(runner.serve()), call("work")
        await began.wait()
        serving.cancel()
        assert not (await asyncio.wait([serving], timeout=0.2))[0]
        released.set()
        await asyncio.wait([serving])
        assert serving.cancelled()
        return handle

    assert asyncio.run(main()).result(PATIENCE) is True


def test_a_loop_that_shuts_down_gives_its_calls_back(server, name, call):
    runner, runs = server.runner(name, drain_timeout=PATIENCE), []

    @runner.function
    async def work(input):
        runs.append(input)
        await asyncio.sleep(600 if len(runs) == 1 else 0)
        return len(runs)

    async def leave_it_serving():
        serving = asyncio.create_task(runner.serve())
        await asyncio.to_thread(eventually, lambda: runs)
        return serving

    async def serve_again():
        async with runner:
            return await asyncio.to_thread(handle.result, PATIENCE)

    handle = call("work")
    asyncio.run(leave_it_serving())
    assert asyncio.run(serve_again()) == 2


def test_a_deferred_attempt_is_ended_by_a_client_that_has_no_token(server, runner, call):
    tokens = {}

    @runner.function
    def ask(input, task):
        tokens[task.instance] = task.token
        task.progress("asked")
        return task.defer()

    with runner:
        handles = completed, failed, cancelled = [call("ask") for _ in range(3)]
        eventually(lambda: all(attempt_of(handle).get("status") == "deferred" for handle in handles))
    assert attempt_of(completed)["progress"] == "asked"
    cancelled.cancel()
    assert cancelled.wait(PATIENCE)["status"] == "cancelled"
    with Client(server.url, token="") as anyone:
        anyone.complete(tokens[completed.id], {"approved": True})
        anyone.fail(tokens[failed.id], Failure("rejected", status=403))
        with pytest.raises(NotFound):
            anyone.complete(tokens[cancelled.id])
    assert completed.result(PATIENCE) == {"approved": True}
    assert (error_of(failed)["status"], error_of(failed)["detail"]) == (403, "rejected")


def test_a_runner_is_listed_until_it_stops_and_leaves_no_thread(client, runner, name):
    def listed():
        return [(it["functions"], it["slots"]) for it in client.runners() if it["pool"] == name]

    before = set(threading.enumerate())
    runner.function(lambda input: input, name="echo")
    with runner:
        assert eventually(listed) == [(["echo"], 8)]
    assert listed() == []
    eventually(lambda: not set(threading.enumerate()) - before)


def test_a_refusal_is_raised_by_serve(server, name):
    runner = Runner(server.url, pool=name, token="wrong")
    runner.function(lambda input: input, name="echo")
    with pytest.raises(Unauthorized, match=f"refused this runner of the pool {name}"):
        asyncio.run(runner.serve())


def test_an_address_that_is_not_penstock_stops_the_runner(server, name):
    with Proxy(server.url, lambda _: Reply(404)) as proxy:
        runner = Runner(proxy.url, pool=name)
        runner.function(lambda input: input, name="echo")
        with pytest.raises(NotFound, match=proxy.url):
            asyncio.run(runner.serve())


def test_the_log_has_no_token_and_no_input(server, runner, call, caplog):
    tokens = [server.token]

    @runner.function
    def leak(input, task):
        tokens.append(task.token)
        raise ValueError(input["password"])

    with caplog.at_level(logging.DEBUG), runner:
        assert error_of(call("leak", {"password": "hunter2"}))["title"] == "ValueError"
    assert "leak raised ValueError" in caplog.text
    assert not [secret for secret in [*tokens, "hunter2"] if secret in caplog.text]


@pytest.mark.parametrize("error", [SystemExit, KeyboardInterrupt])
def test_an_exit_in_a_subtask_fails_only_its_own_call(runner, call, client, name, error):
    async def leave():
        raise error

    @runner.function
    async def bad(input):
        await asyncio.create_task(leave())

    @runner.function
    async def good(input):
        return "fine"

    runner.flow(f"test/{name}")(lambda flow, input: flow.step("bad", lambda: bad(input)))
    with runner:
        assert error_of(call("bad"))["title"] == error.__name__
        assert error_of(client.start(f"test/{name}", {}))["title"] == error.__name__
        assert call("good").result(PATIENCE) == "fine"


def test_a_call_is_deferred_though_its_function_does_not_return_that(runner, call, client):
    tokens = []

    @runner.function
    def approve(input, task):
        task.defer()
        tokens.append(task.token)

    with runner:
        handle = call("approve")
        eventually(lambda: tokens)
    client.complete(tokens[0], "approved")
    assert handle.result(PATIENCE) == "approved"


def test_keys_that_are_the_same_in_json_fail_the_call(runner, call):
    runner.function(lambda input: [{1: "a", "1": "b"}], name="colliding")
    runner.function(lambda input: {1: {1: "a"}, None: "b"}, name="distinct")
    with runner:
        assert "two keys" in error_of(call("colliding"))["detail"]
        assert call("distinct").result(PATIENCE) == {"1": {"1": "a"}, "null": "b"}


def test_a_wrapper_is_called_by_its_own_parameters_unless_it_passes_all_on(runner, call):
    def with_database(function):
        return functools.wraps(function)(lambda input: function(input, "database"))

    def logged(function):
        return functools.wraps(function)(lambda first, *args, **kwargs: function(first, *args, **kwargs))

    class Service:
        @logged
        def method(self, input, task):
            return [input["count"], task.attempt]

    @runner.function
    @logged
    @with_database
    def injected(order: Order, database):
        return [order.count, database]

    runner.function(Service().method)
    runner.function(functools.partial(Service.method, Service()), name="partial")
    with runner:
        order = {"count": 2, "due": "2030-01-01"}
        outputs = [call(it, order).result(PATIENCE) for it in ("injected", "method", "partial")]
    assert outputs == [[2, "database"], [2, 1], [2, 1]]
