"""The asyncio tasks of an async flow: their order, and their clean-up after a cancel."""

import asyncio
import gc
import sys
import threading

import pytest
from support import PATIENCE, eventually

from penstock import FlowCancelled, InstanceCancelled
from penstock.testing import FlowFaulted, FlowTest

kept_and_replayed = pytest.mark.parametrize("replay", [False, True], ids=["kept", "replayed"])


async def gathered(flow, *branches):
    await asyncio.gather(*branches)


async def raced(flow, *branches):
    await flow.race(*branches)


async def grouped(flow, *branches):
    async with asyncio.TaskGroup() as group:
        for branch in branches:
            group.create_task(branch)


async def scoped(flow, *branches):
    async with flow.scope():
        await asyncio.gather(*branches)


needs_groups = pytest.mark.skipif(sys.version_info < (3, 11), reason="task groups came with Python 3.11")
joined = pytest.mark.parametrize("join", [gathered, raced, scoped, pytest.param(grouped, marks=needs_groups)])


def three_branches(join):
    async def function(flow, _):
        async def branch(n):
            await flow.step(f"book {n}", lambda: n, undo=lambda: None)
            try:
                await flow.listen(f"wait {n}", "never")
            except FlowCancelled:
                if n:
                    await flow.race(flow.sleep(f"settle {n}", n * 60), flow.listen(f"settled {n}", "never"))
                    await flow.step(f"clean {n}", lambda: None)
                raise

        await join(flow, *map(branch, range(3)))

    return function


def steps_of_cancelled(function, replay):
    test = FlowTest(function, run_steps=True, replay=replay).cancel(after="1h")
    with pytest.raises(FlowCancelled):
        test.run()
    return test.steps


@kept_and_replayed
@joined
def test_every_branch_cleans_up_before_the_undos(join, replay):
    steps = steps_of_cancelled(three_branches(join), replay)
    assert steps[3:5] == ["clean 1", "clean 2"]
    assert sorted(steps[5:]) == ["undo:book 0", "undo:book 1", "undo:book 2"]


@kept_and_replayed
@joined
def test_a_failed_clean_up_of_a_branch_faults_the_instance_and_can_be_retried(join, replay):
    test = FlowTest(three_branches(join), run_steps=True, replay=replay).cancel(after="1h")
    with pytest.raises(FlowFaulted) as raised:
        test.step("clean 1", OSError, None).run()
    assert (raised.value.error["step"], "clean 2" in test.steps) == ("clean 1#1", True)
    with pytest.raises(FlowCancelled):
        test.retry().run()


@kept_and_replayed
@joined
def test_a_branch_that_waits_for_another_cleans_up_and_begins_no_work(join, replay):
    async def function(flow, _):
        turn = asyncio.Semaphore()

        async def worker(n):
            try:
                async with turn:
                    await flow.step(f"work {n}", lambda: None)
                    await flow.listen(f"wait {n}", "never")
            finally:
                await flow.step(f"clean {n}", lambda: None)

        async def idle():
            try:
                await asyncio.Event().wait()
            finally:
                await flow.sleep("settle", 60)
                await flow.step("clean idle", lambda: None)

        await join(flow, worker(0), worker(1), idle())

    assert sorted(steps_of_cancelled(function, replay)) == ["clean 0", "clean 1", "clean idle", "work 0"]


@kept_and_replayed
def test_a_wait_that_has_lost_does_not_keep_a_cancelled_instance(replay):
    async def function(flow, _):
        async def lose(name):
            calls = [flow.sleep(name, 1), flow.listen(name, "never"), asyncio.create_task(flow.listen(name, "never"))]
            await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)

        async def branch(n):
            await lose(f"early {n}")
            try:
                await asyncio.wait([flow.listen(f"wait {n}", "never")])
            finally:
                await lose(f"late {n}")
                await flow.step(f"clean {n}", lambda: None)

        await asyncio.gather(branch(0), branch(1))

    assert sorted(steps_of_cancelled(function, replay)) == ["clean 0", "clean 1"]


@needs_groups
def test_a_timeout_still_interrupts_a_clean_up():
    async def function(flow, _):
        try:
            await flow.listen("wait", "never")
        finally:
            with pytest.raises(TimeoutError):
                async with asyncio.timeout(0.01):
                    await flow.listen("settled", "never")
            await flow.step("clean", lambda: None)

    assert steps_of_cancelled(function, replay=False) == ["clean"]


@pytest.mark.parametrize("join", [gathered, pytest.param(grouped, marks=needs_groups)])
def test_a_branch_whose_step_outlasts_the_cancel_gets_it_at_its_next_call(server, client, name, join):
    runner, ran = server.runner(name, cached_flows=0), []
    began, cleaned = threading.Event(), threading.Event()

    @runner.flow(f"test/{name}")
    async def function(flow, _):
        async def waiting():
            try:
                await flow.listen("wait", "never")
            finally:
                await flow.step("clean", cleaned.set)

        async def working():
            try:
                await flow.step("slow", lambda: began.set() or cleaned.wait(PATIENCE))
                await flow.step("more", lambda: ran.append("more"))
            finally:
                await flow.sleep("settle", 0.2)
                await flow.step("release", lambda: ran.append("release"))

        await join(flow, waiting(), working())

    with runner:
        eventually(lambda: any(it["pool"] == name for it in client.runners()))
        handle = client.start(f"test/{name}", {})
        assert began.wait(PATIENCE)
        handle.cancel()
        with pytest.raises(InstanceCancelled):
            handle.result(PATIENCE)
    assert ran == ["release"]


@pytest.mark.parametrize("as_task", [False, True])
def test_a_set_of_calls_or_tasks_has_the_same_order_in_a_replay(as_task):
    async def function(flow, _):
        calls = [flow.step(f"get {n}", lambda n=n: n) for n in range(20)]
        done, _ = await asyncio.wait([asyncio.create_task(it) for it in calls] if as_task else calls)
        pairs = [(it.result(), await flow.step("post", it.result)) for it in done]
        await flow.sleep("later", "1d")
        return pairs

    assert sorted(FlowTest(function, run_steps=True, replay=True).run()) == [[n, n] for n in range(20)]


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_as_completed_takes_tasks_and_refuses_coroutines():
    async def function(flow, as_task):
        async def charge(n):
            return n, await flow.step("charge", lambda: n)

        charges = [asyncio.create_task(charge(n)) if as_task else charge(n) for n in range(6)]
        pairs = [await it for it in asyncio.as_completed(charges)]
        await flow.sleep("later", "1d")
        return sorted(pairs)

    test = FlowTest(function, run_steps=True, replay=True)
    assert test.run(True) == [[n, n] for n in range(6)]
    with pytest.raises(FlowFaulted, match=r"asyncio\.as_completed starts coroutines.*asyncio\.create_task"):
        test.run(False)
    assert test.steps == []
    gc.collect()


def test_an_exit_in_a_task_of_a_flow_is_an_error_like_any_other():
    async def leave():
        sys.exit(2)

    async def function(flow, _):
        await flow.step("book", lambda: None, undo=lambda: None)
        await asyncio.create_task(leave())

    test = FlowTest(function, run_steps=True, on_fault="undo")
    with pytest.raises(FlowFaulted, match="SystemExit"):
        test.run()
    assert test.steps == ["book", "undo:book"]


@kept_and_replayed
@pytest.mark.parametrize("later", ["1s", "1d"])
def test_a_wait_that_nothing_awaits_faults_the_flow(replay, later):
    async def forgetful(flow, _):
        flow.sleep("cool-off", "10m")
        await flow.sleep("later", later)

    with pytest.raises(FlowFaulted, match="never awaited cool-off#1"):
        FlowTest(forgetful, replay=replay).run()


@kept_and_replayed
def test_a_wait_that_is_left_on_purpose_does_not_fault_the_flow(replay):
    async def careful(flow, _):
        async def background():
            deadline = flow.sleep("deadline", "1d")
            await flow.listen("first", "never")
            await deadline

        flow.sleep("cancelled", "1d").cancel()
        await flow.race(background(), flow.sleep("soon", 1))
        polled, task = flow.listen("polled", "never"), asyncio.create_task(background())
        await asyncio.wait([flow.sleep("won", 1), flow.sleep("lost", "1d")], return_when=asyncio.FIRST_COMPLETED)
        return [polled.done(), task.done(), asyncio.create_task(flow.sleep("task", "1d")).done()]

    assert FlowTest(careful, replay=replay).run() == [False] * 3
