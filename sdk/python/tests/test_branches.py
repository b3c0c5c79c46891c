"""The asyncio tasks of an async flow: their order, their clean-up after a cancel, and their replay after a retry."""

import asyncio
import contextlib
import gc
import sys

import pytest

from penstock import FlowCancelled, StepFailed
from penstock.testing import FlowFaulted, FlowTest

kept_and_replayed = pytest.mark.parametrize("replay", [False, True], ids=["kept", "replayed"])


def steps_of_cancelled(function, replay):
    test = FlowTest(function, run_steps=True, replay=replay).cancel(after="90m")
    with pytest.raises(FlowCancelled):
        test.run()
    return test.steps


async def three_branches(flow, _):
    async def branch(n):
        await flow.step(f"book {n}", lambda: n, undo=lambda: None)
        try:
            await flow.listen(f"wait {n}", "never")
        finally:
            await flow.sleep(f"settle {n}", n * 60)
            await flow.step(f"clean {n}", lambda: None)

    results = await asyncio.gather(*map(branch, range(3)), return_exceptions=True)
    errors = [it for it in results if isinstance(it, BaseException)]
    if errors:
        raise next((it for it in errors if not isinstance(it, FlowCancelled)), errors[0])


@kept_and_replayed
def test_branches_that_are_gathered_with_their_errors_all_clean_up_before_the_undos(replay):
    steps = steps_of_cancelled(three_branches, replay)
    assert steps[3:6] == ["clean 0", "clean 1", "clean 2"]
    assert sorted(steps[6:]) == ["undo:book 0", "undo:book 1", "undo:book 2"]


@kept_and_replayed
def test_a_failed_clean_up_that_is_raised_after_the_gather_faults_the_instance(replay):
    test = FlowTest(three_branches, run_steps=True, replay=replay).cancel(after="1h")
    with pytest.raises(FlowFaulted) as raised:
        test.step("clean 1", OSError).run()
    assert (raised.value.error["step"], "clean 2" in test.steps) == ("clean 1#1", True)


@kept_and_replayed
def test_a_task_from_before_the_cancel_can_do_the_clean_up(replay):
    async def function(flow, _):
        stop = asyncio.Event()

        async def sentinel():
            await stop.wait()
            await flow.step("release", lambda: None)

        task = asyncio.create_task(sentinel())
        try:
            await flow.listen("wait", "never")
        finally:
            stop.set()
            await task

    assert steps_of_cancelled(function, replay) == ["release"]


@kept_and_replayed
def test_a_cancelled_poller_that_swallows_errors_does_not_keep_a_cancelled_instance(replay):
    async def function(flow, _):
        async def poller():
            for _ in range(20):
                await asyncio.gather(flow.sleep("tick", "1h"), flow.step("poll", lambda: None), return_exceptions=True)

        task = asyncio.create_task(poller())
        try:
            await flow.listen("wait", "never")
        finally:
            task.cancel()

    assert steps_of_cancelled(function, replay) == ["poll", "poll"]


@kept_and_replayed
def test_a_clean_up_goes_on_after_it_has_stopped_a_background_task(replay):
    async def function(flow, _):
        async def heartbeat():
            while True:
                await flow.sleep("tick", "1h")
                await flow.step("renew", lambda: None)

        task = asyncio.create_task(heartbeat())
        try:
            await flow.listen("wait", "never")
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
            await flow.step("release", lambda: None)

    assert steps_of_cancelled(function, replay) == ["renew", "release"]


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
def test_a_wait_that_an_error_has_left_unawaited_does_not_fault_the_flow(replay):
    async def function(flow, _):
        first, second = flow.listen("first", "never", timeout="1h"), flow.listen("second", "never")
        with contextlib.suppress(StepFailed):
            return [await first, await second]
        return "expired"

    assert FlowTest(function, replay=replay).run() == "expired"


def retried_beside_a_failure(branch, replay):
    """The flow runs the branch to its end beside a step that fails once, and only then faults."""

    async def function(flow, _):
        check, output = await asyncio.gather(flow.step("check", lambda: None), branch(flow), return_exceptions=True)
        if check is not None:
            raise check
        return output

    return FlowTest(function, run_steps=True, replay=replay).step("check", OSError, None).retry()


@kept_and_replayed
def test_a_race_that_a_branch_won_after_setting_the_state_keeps_its_winner_in_a_retry(replay):
    async def approval(flow):
        async def ask():
            await flow.set_state("asking")
            await flow.listen("answer", "approved")

        await flow.sleep("first", "1m")
        asking = asyncio.create_task(ask())
        done, _ = await asyncio.wait([asking, flow.sleep("deadline", "1h")], return_when=asyncio.FIRST_COMPLETED)
        verdict = "approved" if asking in done else "expired"
        await flow.step(verdict, lambda: None)
        await flow.sleep("last", "3h")
        return verdict

    test = retried_beside_a_failure(approval, replay).event("approved", after="10m")
    assert (test.run(), test.steps) == ("approved", ["check", "approved", "check"])


@kept_and_replayed
def test_branches_that_set_the_state_keep_their_own_outputs_in_a_retry(replay):
    async def load(flow, gap, pages):
        loaded = ""
        for page in pages:
            await flow.sleep(f"gap {gap}", gap)
            await flow.set_state(page)
            loaded += await flow.step("load", lambda page=page: page)
        return loaded

    test = retried_beside_a_failure(lambda flow: asyncio.gather(load(flow, 10, "abc"), load(flow, 100, "xy")), replay)
    assert (test.run(), test.state) == (["abc", "xy"], "y")
