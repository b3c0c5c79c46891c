"""Undo in flows as code, on a real engine and in unit tests."""

import asyncio
import itertools
import sys
import threading
import time
from contextlib import contextmanager, nullcontext, suppress

import pytest
from support import PATIENCE, eventually
from support import flow as yaml_flow

from penstock import Conflict, Failure, FlowCancelled, InstanceFaulted, Invalid, Retry, StepFailed
from penstock._journal import Journal
from penstock._undo import Undos
from penstock.testing import FlowFaulted, FlowTest


class Books:
    """Steps that note their calls and their keys. A name in `failures` fails that many times."""

    def __init__(self, **failures):
        self.calls, self.keys, self.failures = [], [], failures

    def act(self, name, step):
        self.calls.append(name)
        self.keys.append(step.idempotency_key)
        if self.calls.count(name) <= self.failures.get(name, 0):
            raise Failure(name, status=409)
        return name

    def step(self, flow, name, **options):
        return flow.step(name, lambda step: self.act(name, step), undo=self.undo, **options)

    def undo(self, output, step):
        self.act(f"un{output}", step)
        return object()


@pytest.fixture
def start(client, name):
    def start():
        eventually(lambda: any(runner["pool"] == name for runner in client.runners()))
        return client.start(f"test/{name}", {})

    return start


def until_status(handle, status):
    eventually(lambda: handle.get()["status"] == status)


@pytest.mark.parametrize("replay", [False, True])
def test_a_scope_undoes_its_own_steps_in_reverse_before_the_error_is_caught(replay):
    books = Books(d=1, unb=2)

    def trip(flow, _):
        books.step(flow, "a")
        try:
            with flow.scope():
                for name in "bcd":
                    books.step(flow, name)
        except StepFailed as error:
            return flow.step("fallback", lambda step, failed=error.step: books.act(failed, step))

    test = FlowTest(trip, run_steps=True, replay=replay)
    assert test.run() == "d#1"
    assert books.calls == ["a", "b", "c", "d", "unc", "unb", "unb", "unb", "d#1"]
    assert (test.elapsed.seconds, len(set(books.keys))) == (3, 7)


@pytest.mark.parametrize("replay", [False, True])
def test_a_step_in_flight_settles_and_is_undone_and_its_branch_goes_no_further(replay):
    books, failed = Books(), threading.Event()

    def fail():
        failed.set()
        raise Failure("no")

    def slow(step):
        failed.wait(PATIENCE)
        step.sleep(0.1)
        return books.act("slow", step)

    async def trip(flow, _):
        async def branch():
            await flow.step("slow", slow, undo=books.undo)
            await books.step(flow, "never")

        async def failing():
            await books.step(flow, "quick")
            await flow.step("fail", fail)

        async with flow.scope():
            await asyncio.gather(branch(), failing(), flow.sleep("long", "1d"))

    with pytest.raises(FlowFaulted, match="no"):
        FlowTest(trip, run_steps=True, replay=replay).run()
    assert books.calls == ["quick", "slow", "unslow", "unquick"]


def test_a_retry_does_again_what_a_scope_has_undone():
    books = Books(c=1)

    def trip(flow, _):
        books.step(flow, "a")
        with flow.scope():
            books.step(flow, "b")
            return books.step(flow, "c")

    assert FlowTest(trip, run_steps=True).retry().run() == "c"
    assert books.calls == ["a", "b", "c", "unb", "b", "c"]
    assert books.keys[1] != books.keys[4]


@pytest.mark.parametrize("replay", [False, True])
def test_a_retry_does_again_an_undone_scope_whose_error_it_forgets(replay):
    books = Books(y=1, w=1)

    async def trip(flow, _):
        async def optional():
            with suppress(StepFailed):
                async with flow.scope():
                    await books.step(flow, "x")
                    await flow.sleep("before y", 20)
                    return await books.step(flow, "y")

        async def needed():
            for name, pause in [("z", 10), ("w", 30)]:
                await flow.sleep(f"before {name}", pause)
                await books.step(flow, name)

        return (await asyncio.gather(optional(), needed()))[0]

    assert FlowTest(trip, run_steps=True, replay=replay, on_fault="undo").retry().run() == "y"
    assert books.calls == ["x", "z", "y", "unx", "w", "unz", "x", "z", "y", "w"]
    assert books.keys[0] != books.keys[6]


@pytest.mark.parametrize("replay", [False, True])
def test_a_step_of_a_handler_is_undone_before_a_retry_forgets_it(replay):
    books = Books(i=1)

    def trip(flow, _):
        books.step(flow, "g")
        try:
            with flow.scope():
                books.step(flow, "h")
                books.step(flow, "i")
        except StepFailed:
            books.step(flow, "j")
            raise
        flow.sleep("long", "1d")

    with pytest.raises(FlowCancelled):
        FlowTest(trip, run_steps=True, replay=replay).retry().cancel(after="1h").run()
    assert books.calls == ["g", "h", "i", "unh", "j", "unj", "h", "i", "uni", "unh", "ung"]


async def hold(books, flow):
    async with flow.scope():
        await books.step(flow, "a")
        await flow.sleep("long", "1h")


@pytest.mark.skipif(sys.version_info < (3, 11), reason="it needs TaskGroup")
@pytest.mark.parametrize("replay", [False, True])
@pytest.mark.parametrize("error", ["caught", "of a step", "of the function"])
def test_a_scope_is_undone_when_a_sibling_task_fails_and_a_retry_does_it_again(error, replay):
    books = Books(b=error != "of the function")

    async def trip(flow, _):
        async def sibling():
            await flow.sleep("short", 1)
            await books.step(flow, "b")
            if error == "of the function" and books.calls.count("b") == 1:
                raise ValueError

        with suppress(Exception) if error == "caught" else nullcontext():
            async with asyncio.TaskGroup() as group:
                group.create_task(hold(books, flow))
                group.create_task(sibling())

    FlowTest(trip, run_steps=True, replay=replay).retry().run()
    again = {"caught": [], "of a step": ["a", "b"], "of the function": ["unb", "a", "b"]}
    assert books.calls == ["a", "b", "una", *again[error]]


def test_a_scope_that_loses_a_race_is_undone_although_the_function_returns_at_once():
    books = Books()

    async def trip(flow, _):
        return (await flow.race(hold(books, flow), flow.sleep("late", 1)))[0]

    assert (FlowTest(trip, run_steps=True).run(), books.calls) == (1, ["a", "una"])


@pytest.mark.parametrize("times_out_again", [True, False])
def test_a_replay_does_not_outrun_the_timer_that_had_a_scope_undone(times_out_again):
    books, timed_out = Books(), threading.Event()

    async def trip(flow, _):
        async def book():
            async with flow.scope():
                try:
                    await flow.step(
                        "a", lambda step: timed_out.wait(PATIENCE) and books.act("a", step), undo=books.undo
                    )
                finally:
                    timed_out.set()
            return "booked"

        try:
            result = await asyncio.wait_for(book(), 0.3 if times_out_again or not books.calls else None)
        except asyncio.TimeoutError:
            result = "late"
        await flow.sleep("long", "1h")
        return result

    test = FlowTest(trip, run_steps=True, replay=True)
    if times_out_again:
        assert (test.run(), books.calls) == ("late", ["a", "una"])
    else:
        assert (test.retry().run(), books.calls) == ("booked", ["a", "una", "a"])


@pytest.mark.parametrize("reads", range(3))
def test_a_cancel_that_comes_as_the_function_ends_is_never_taken_without_the_undos(reads, monkeypatch):
    books, endings = Books(), []
    answers, finish = itertools.chain([False] * reads, itertools.repeat(True)), Undos.finish

    def finish_with_cancel(undos, error):
        monkeypatch.setattr(Journal, "is_cancelled", property(lambda _: next(answers), lambda *_: None), raising=False)
        endings.append((yield from finish(undos, error)))

    monkeypatch.setattr(Undos, "finish", finish_with_cancel)
    FlowTest(lambda flow, _: books.step(flow, "a"), run_steps=True).run()
    assert books.calls == (["a", "una"] if isinstance(endings[0], FlowCancelled) else ["a"])


@pytest.mark.parametrize("name", ["undo:a", "redo:a"])
def test_the_names_of_undos_are_refused(name):
    with pytest.raises(FlowFaulted, match="kept for undos"):
        FlowTest(lambda flow, _: flow.sleep(name, 1)).run()


def test_a_restart_keeps_all_that_belongs_to_the_undo_of_a_kept_call():
    journal, ids = Journal(), ["a#1", "b#1", "a#1/undoable0", "undo:a#1", "redo:a#1", "undo:b#1", "redo:b#1"]
    for entry in [*({"id": id, "took": 0, "output": None} for id in ids), {"retry": None, "from": 1}]:
        journal.append(entry)
    assert [id for id in ids if journal.record(id).position] == ["a#1", "a#1/undoable0", "undo:a#1", "redo:a#1"]
    assert journal.redone == {"b#1": 1}


def test_on_fault_undo_cancels_a_faulted_child_although_no_call_has_an_undo(runner, name, start):
    books = Books(b=2)
    runner.flow(f"test/{name}", on_fault="undo")(lambda flow, _: flow.child("ship", f"test/{name}-child"))
    runner.flow(f"test/{name}-child")(lambda flow, _: [books.step(flow, it) for it in "ab"])
    with runner:
        handle = start()
        for count in (1, 2):
            until_status(handle, "faulted")
            assert books.calls == ["a", "b", "una"] * count
            handle.retry()
        assert handle.result(PATIENCE) == ["a", "b"]
    assert len(set(books.keys[::3])) == 3


@pytest.mark.parametrize("is_child", [False, True])
def test_a_step_whose_undo_was_skipped_keeps_its_key(is_child, runner, client, name, start):
    books, ids = Books(c=1, una=1), []
    runner.flow(f"test/{name}" + "-parent" * (not is_child))(lambda flow, _: flow.child("ship", f"test/{name}-child"))

    @runner.flow(f"test/{name}" + "-child" * is_child, on_fault="undo")
    def trip(flow, _):
        ids.append(flow.instance)
        return [books.step(flow, it, undo_retry=1) for it in "abc"]

    with runner:
        start()
        handle = client.handle(eventually(lambda: ids)[0])
        until_status(handle, "faulted")
        handle.skip()
        eventually(lambda: (handle.get()["error"] or {}).get("detail") == "c")
        handle.retry()
        handle.result(PATIENCE)
    assert books.calls == ["a", "b", "c", "unb", "una", "a", "b", "c"]
    assert [old == new for old, new in zip(books.keys[:3], books.keys[5:], strict=True)] == [True, False, True]


def test_the_undo_of_a_child_has_a_new_key_in_an_instance_that_replaces_one(runner, client, name, start):
    books = Books(c=2)
    child = {"run": {"workflow": {"namespace": "test", "name": f"{name}-child", "version": "1.0.0"}}}
    client.deploy(yaml_flow(name, {"insist": {"try": [{"child": child}], "catch": {"retry": {}}}}))
    runner.flow(f"test/{name}-leaf")(lambda flow, _: books.step(flow, "b"))

    @runner.flow(f"test/{name}-child", on_fault="undo")
    def trip(flow, _):
        flow.child("leaf", f"test/{name}-leaf", undo=books.undo)
        return books.step(flow, "c")

    with runner:
        assert start().result(PATIENCE) == "c"
    assert books.calls == ["b", "c", "unb"] * 2 + ["b", "c"]
    assert (len(set(books.keys[::3])), len(set(books.keys[2::3]))) == (3, 2)


def test_a_unit_test_stubs_undos_and_cancels_an_instance_that_has_faulted():
    def trip(flow, _):
        flow.step("book", pytest.fail, undo=pytest.fail)
        flow.step("pay", pytest.fail)

    test = FlowTest(trip).step("book", 1).step("pay", OSError).step("undo:book").cancel(after="1h")
    with pytest.raises(FlowCancelled):
        test.run()
    assert test.steps == ["book", "pay", "undo:book"]


def test_on_fault_undo_retries_from_the_first_undone_step_with_new_keys(runner, name, start):
    books = Books(c=1)

    @runner.flow(f"test/{name}", on_fault="undo")
    def trip(flow, _):
        flow.step("before", lambda step: books.act("before", step))
        books.step(flow, "a")
        flow.step("between", lambda step: books.act("between", step))
        books.step(flow, "b")
        return books.step(flow, "c")

    with runner:
        handle = start()
        with pytest.raises(InstanceFaulted, match="c"):
            handle.result(PATIENCE)
        assert books.calls == ["before", "a", "between", "b", "c", "unb", "una"]
        assert any(entry["task"].endswith("undo:a") for entry in handle.history())
        with pytest.raises((Invalid, Conflict), match="has been undone"):
            handle.skip()
        handle.retry()
        assert handle.result(PATIENCE) == "c"
    assert books.calls[7:] == ["a", "between", "b", "c"]
    assert [old == new for old, new in zip(books.keys[1:5], books.keys[7:], strict=True)] == [False, True, False, True]


def test_a_cancel_of_a_faulted_instance_undoes_and_a_failed_undo_faults_it_again(runner, name, start):
    books = Books(c=9, una=2)

    @runner.flow(f"test/{name}")
    def trip(flow, _):
        for step in "abc":
            books.step(flow, step, undo_retry=Retry(2, delay=0))

    with runner:
        handle = start()
        until_status(handle, "faulted")
        assert books.calls == ["a", "b", "c"]
        handle.cancel()
        eventually(lambda: (handle.get()["error"] or {}).get("detail") == "una")
        handle.retry()
        until_status(handle, "cancelled")
    assert books.calls == ["a", "b", "c", "unb", "una", "una", "una"]


def test_a_cancel_lets_the_last_step_end_and_undoes_it(runner, name, start):
    books, entered = Books(), threading.Event()

    async def slow(step):
        entered.set()
        await asyncio.sleep(0.5)
        return books.act("slow", step)

    @runner.flow(f"test/{name}")
    async def trip(flow, _):
        await books.step(flow, "a")
        return await flow.step("slow", slow, undo=books.undo)

    with runner:
        handle = start()
        assert entered.wait(PATIENCE)
        handle.cancel()
        until_status(handle, "cancelled")
    assert books.calls == ["a", "slow", "unslow", "una"]


def test_the_clean_up_of_a_cancelled_flow_waits_for_that_of_its_child(runner, client, name, start):
    books = Books()
    task = {"hold": {"metadata": {"penstock": {"undo": "release"}}, "call": "hold"}}
    client.deploy(yaml_flow(f"{name}-child", task, {"nap": {"wait": "PT1H"}}, pool=name))

    @runner.function
    def hold(_, task):
        books.act("hold", task)

    @runner.function
    def release(_, task):
        task.sleep(0.5)
        books.act("release", task)

    @runner.flow(f"test/{name}")
    async def trip(flow, _):
        try:
            await asyncio.gather(flow.sleep("nap", "1h"), flow.child("ship", f"test/{name}-child"))
        finally:
            await flow.step("tidy", lambda step: books.act("tidy", step))

    with runner:
        handle = start()
        eventually(lambda: books.calls)
        handle.cancel()
        until_status(handle, "cancelled")
    assert books.calls == ["hold", "release", "tidy"]


def test_a_child_that_is_done_again_after_its_undo_has_new_keys(runner, client, name, start):
    books = Books(last=1)
    client.deploy(yaml_flow(f"{name}-child", {"hold": {"call": "hold"}}, pool=name))

    @runner.function
    def hold(_, task):
        return books.act("hold", task)

    @runner.flow(f"test/{name}", on_fault="undo")
    def trip(flow, _):
        flow.child("ship", f"test/{name}-child", undo=books.undo)
        return books.step(flow, "last")

    with runner:
        handle = start()
        until_status(handle, "faulted")
        handle.retry()
        assert handle.result(PATIENCE) == "last"
    assert books.calls == ["hold", "last", "unhold", "hold", "last"]
    assert books.keys[0] != books.keys[3]


def test_a_child_that_replaces_one_gets_new_keys_only_for_what_that_one_undid(runner, client, name, start):
    books = Books(c=2)
    child = {"run": {"workflow": {"namespace": "test", "name": f"{name}-child", "version": "1.0.0"}}}
    client.deploy(yaml_flow(name, {"insist": {"try": [{"child": child}], "catch": {"retry": {}}}}))

    @runner.flow(f"test/{name}-child")
    def trip(flow, _):
        books.step(flow, "a")
        with flow.scope():
            books.step(flow, "b")
            return books.step(flow, "c")

    with runner:
        assert start().result(PATIENCE) == "c"
    assert books.calls == ["a", "b", "c", "unb"] * 2 + ["a", "b", "c"]
    keys = {call: {key for it, key in zip(books.calls, books.keys, strict=True) if it == call} for call in books.calls}
    assert {call: len(it) for call, it in keys.items()} == {"a": 1, "b": 3, "c": 1, "unb": 2}


def test_the_state_and_the_explanation_of_a_flow_in_yaml_show_its_undos(runner, client, name, start):
    may_end = threading.Event()
    tasks = [{it: {"metadata": {"penstock": {"undo": "release"}}, "set": {"n": 1}}} for it in ("hotel", "car")]
    jam = {"jam": {"raise": {"error": {"type": "urn:jam", "status": 409}}}}
    client.deploy(yaml_flow(name, *tasks, jam, pool=name, onFault="undo"))

    @runner.function
    def release(_):
        may_end.wait(PATIENCE)

    def summary():
        return client.request("GET", f"/v1/instances/{handle.id}/explanation")["summary"]

    with runner:
        handle = start()
        eventually(lambda: summary().startswith("The undo of `car` is running `release`"))
        assert handle.state()["undoable"] == [{"task": "/do/0/hotel", "count": 1}]
        may_end.set()
        until_status(handle, "faulted")
    assert summary().endswith("Its work has been undone, and a retry begins at `hotel`.")
    assert [it["task"] for it in handle.history() if it["kind"] == "undo"] == ["/do/1/car/undo", "/do/0/hotel/undo"]


def test_a_swallowed_cancel_lets_no_step_with_an_undo_begin(runner, name, start):
    books = Books()

    @runner.flow(f"test/{name}")
    def trip(flow, input):
        books.step(flow, "hold")
        with suppress(FlowCancelled):
            flow.step("busy", lambda step: books.calls.append("busy") or eventually(lambda: step.cancelled))
            flow.sleep("brief", "1ms")
        books.step(flow, "charge")

    with runner:
        handle = start()
        eventually(lambda: "busy" in books.calls)
        handle.cancel()
        until_status(handle, "cancelled")
    assert books.calls == ["hold", "busy", "unhold"]


def test_a_child_that_was_cancelled_and_is_started_again_has_new_keys_for_what_it_undid(runner, client, name, start):
    books, children = Books(), []
    runner.flow(f"test/{name}")(lambda flow, _: flow.child("ship", f"test/{name}-child"))

    @runner.flow(f"test/{name}-child")
    def child(flow, _):
        children.append(flow.instance)
        books.step(flow, "a")
        if flow.instance == children[0]:
            flow.sleep("long", "1d")

    with runner:
        handle = start()
        eventually(lambda: books.calls)
        client.handle(children[0]).cancel()
        until_status(handle, "faulted")
        handle.retry()
        handle.result(PATIENCE)
    assert (books.calls, len(set(books.keys))) == (["a", "una", "a"], 3)


@pytest.mark.parametrize("on_fault", ["keep", "undo"])
def test_every_child_that_has_faulted_is_undone(on_fault, runner, name, start):
    books = Books(bad=2)
    runner.flow(f"test/{name}-child")(lambda flow, own: [books.step(flow, it) for it in (own, "bad")])

    @runner.flow(f"test/{name}", on_fault=on_fault)
    async def trip(flow, _):
        ended = await asyncio.gather(*[flow.child(it, f"test/{name}-child", it) for it in "cd"], return_exceptions=True)
        raise ended[0]

    with runner:
        handle = start()
        until_status(handle, "faulted")
        if on_fault == "keep":
            handle.cancel()
            until_status(handle, "cancelled")
    assert sorted(books.calls) == ["bad", "bad", "c", "d", "unc", "und"]


@pytest.mark.parametrize("has_faulted", [False, True])
def test_only_a_rerun_of_a_faulted_instance_undoes_the_calls_that_it_has_copied(has_faulted, runner, name, start):
    books, instances = Books(c=int(has_faulted)), []

    @runner.flow(f"test/{name}")
    def trip(flow, _):
        instances.append(flow.instance)
        books.step(flow, "a")
        if flow.instance != instances[0]:
            flow.sleep("long", "1d")
        return [books.step(flow, it) for it in "bc"]

    with runner:
        handle = start()
        until_status(handle, "faulted" if has_faulted else "completed")
        again = handle.rerun("b")
        for it in [handle, again] if has_faulted else [again]:
            it.cancel()
            until_status(it, "cancelled")
            books.calls.append("cancelled")
    assert books.calls[3:] == (["unb", "cancelled", "una", "cancelled"] if has_faulted else ["cancelled"])


def test_the_loser_of_a_race_runs_to_its_end_if_it_has_an_undo_although_the_function_returns():
    books = Books()

    def slow(step):
        step.sleep(0.3)
        return books.act("slow", step)

    async def trip(flow, _):
        await flow.race(flow.step("slow", slow, undo=books.undo), flow.step("quick", lambda: time.sleep(0.1)))

    FlowTest(trip, run_steps=True).run()
    assert books.calls == ["slow"]


def test_a_loser_with_an_undo_that_fails_does_not_fault_a_flow_that_has_returned():
    def slow(step):
        step.sleep(0.3)
        raise Failure("late")

    async def trip(flow, _):
        calls = [flow.step("slow", slow, undo=lambda: None), flow.step("quick", lambda: time.sleep(0.1))]
        await asyncio.wait([asyncio.ensure_future(it) for it in calls], return_when=asyncio.FIRST_COMPLETED)
        return "done"

    assert FlowTest(trip, run_steps=True).run() == "done"


def test_a_child_that_faults_after_a_retry_is_undone_too_and_has_new_keys_each_time(runner, name, start):
    books = Books(first=1, x=1, second=2)
    runner.flow(f"test/{name}-child")(lambda flow, own: [books.step(flow, it) for it in (own[0], own)])

    @runner.flow(f"test/{name}", on_fault="undo")
    def trip(flow, _):
        with suppress(StepFailed):
            flow.child("first", f"test/{name}-child", "first")
        flow.step("x", lambda step: books.act("x", step))
        return flow.child("second", f"test/{name}-child", "second")

    with runner:
        handle = start()
        for _ in range(3):
            until_status(handle, "faulted")
            handle.retry()
        handle.result(PATIENCE)
    assert " ".join(books.calls) == "f first x unf x s second uns s second uns s second"
    assert len({key for call, key in zip(books.calls, books.keys, strict=True) if call == "s"}) == 3


def test_an_event_that_a_retry_emits_again_is_dropped():
    books = Books(b=1)

    def trip(flow, _):
        with flow.scope():
            books.step(flow, "a")
            flow.emit("tell", "booked", {"n": 1})
            books.step(flow, "b")

    test = FlowTest(trip, run_steps=True).retry()
    test.run()
    assert (books.calls.count("a"), len(test.emitted)) == (2, 1)


@pytest.fixture
def cancel_after_deploy(server, name, start):
    """Runs the old code until it waits, and cancels the instance under the new."""

    @contextmanager
    def cancel_after_deploy(old, changed):
        first, second = server.runner(name), server.runner(name)
        first.flow(f"test/{name}")(old)
        second.flow(f"test/{name}")(changed)
        with first:
            handle = start()
            eventually(lambda: any(wait["kind"] == "event" for wait in handle.get()["waiting_for"]))
        with second:
            handle.cancel()
            yield handle

    return cancel_after_deploy


def test_a_step_that_a_deploy_has_added_does_not_keep_a_cancel_from_the_undos_after_it(cancel_after_deploy):
    books = Books()

    def old(flow, _):
        books.step(flow, "book")
        flow.listen("go", "go")

    def changed(flow, input):
        books.step(flow, "hold")
        old(flow, input)

    with cancel_after_deploy(old, changed) as handle:
        until_status(handle, "cancelled")
    assert books.calls == ["book", "hold", "unhold", "unbook"]


@pytest.mark.parametrize("keeps_step", [False, True])
def test_an_undo_that_a_deploy_has_removed_faults_a_cancel_until_it_is_skipped(keeps_step, cancel_after_deploy):
    books = Books()

    def changed(flow, _):
        if keeps_step:
            flow.step("book", lambda: None)
        flow.listen("go", "go")

    def old(flow, _):
        books.step(flow, "book")
        flow.listen("go", "go")

    with cancel_after_deploy(old, changed) as handle:
        until_status(handle, "faulted")
        assert handle.get()["error"]["title"] == "The undo is not known"
        handle.skip()
        until_status(handle, "cancelled")
    assert books.calls == ["book"]


def test_an_undo_whose_parameter_defaults_to_none_gets_the_output():
    got = []

    def trip(flow, _):
        flow.step("a", lambda: "a", undo=lambda hold=None: got.append(hold))
        flow.step("b", lambda: "b", undo=lambda hold=None, step=None: got.append((hold, step.id)))
        flow.step("c", lambda: "c", undo=lambda own=7: got.append(own))
        flow.step("d", lambda: "d", undo=lambda step=None: got.append(step.id))
        flow.sleep("wait", "2h")

    with pytest.raises(FlowCancelled):
        FlowTest(trip, run_steps=True).cancel(after="1h").run()
    assert got == ["undo:d#1", 7, ("b", "undo:b#1"), "a"]
