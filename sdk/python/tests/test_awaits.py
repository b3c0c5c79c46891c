"""What becomes of the calls and the tasks that an async flow's function does not await."""

import asyncio

import pytest

from penstock.testing import FlowFaulted, FlowTest

pytestmark = pytest.mark.parametrize("replay", [False, True], ids=["kept", "replayed"])


def charge(flow):
    return flow.step("charge", lambda: 1)


async def branch(flow):
    await charge(flow)
    await flow.step("ship", lambda: 2)


@pytest.mark.parametrize(
    "forget",
    [
        lambda flow: asyncio.gather(charge(flow), charge(flow)),
        lambda flow: asyncio.gather(branch(flow)),
        lambda flow: asyncio.create_task(branch(flow)),
        lambda flow: charge(flow).add_done_callback(print),
        lambda flow: flow.child("charge", "shop/charge"),
    ],
)
def test_work_that_an_early_return_leaves_is_logged_and_does_not_fault_the_instance(replay, forget, caplog):
    async def function(flow, is_cached):
        await flow.race(flow.sleep("first", "1h"), flow.listen("early", "never"))
        work = forget(flow)
        return "cached" if is_cached else await work

    test = FlowTest(function, run_steps=True, replay=replay)
    assert (test.run(True), test.steps) == ("cached", [])
    assert "without waiting for charge#1" in caplog.text


def test_a_task_that_is_just_a_step_runs_unless_it_is_cancelled(replay):
    async def function(flow, _):
        tasks = [asyncio.create_task(flow.step(name, lambda: None)) for name in ("unwanted", "mail")]
        tasks[0].cancel()

    test = FlowTest(function, run_steps=True, replay=replay)
    assert (test.run(), test.steps) == (None, ["mail"])


async def tidy(flow):
    try:
        await flow.listen("never", "never")
    finally:
        await charge(flow)


def test_the_loser_of_a_race_is_not_taken_for_a_missing_await(replay, caplog):
    async def cleans_up(flow, _):
        await flow.race(tidy(flow), flow.sleep("late", "1h"))
        return "done"

    async def decided(flow, _):
        stop = flow.sleep("stop", "1m")
        await flow.sleep("later", "1h")
        await asyncio.wait([stop, asyncio.create_task(branch(flow))], return_when=asyncio.FIRST_COMPLETED)
        return "done"

    for function in (cleans_up, decided):
        assert FlowTest(function, run_steps=True, replay=replay).run() == "done"
    assert "without waiting" not in caplog.text


def test_a_wait_that_nothing_has_awaited_is_logged(replay, caplog):
    async def function(flow, _):
        flow.sleep("cool-off", "1h")
        return await charge(flow)

    assert FlowTest(function, run_steps=True, replay=replay).run() == 1
    assert "without waiting for cool-off#1" in caplog.text


@pytest.mark.parametrize("make", [branch, charge])
@pytest.mark.parametrize("has_callback", [False, True])
def test_a_failed_task_that_nothing_awaits_faults_the_instance_at_its_step(replay, make, has_callback):
    async def function(flow, _):
        tasks = {task := asyncio.create_task(make(flow))}
        if has_callback:
            task.add_done_callback(tasks.discard)
        await flow.sleep("later", "1h")

    with pytest.raises(FlowFaulted) as raised:
        FlowTest(function, replay=replay).step("charge", OSError).run()
    assert raised.value.error["step"] == "charge#1"


def test_a_failed_task_that_was_awaited_read_cancelled_or_raced_does_not_fault_the_instance(replay):
    async def late(flow):
        await flow.sleep("pause", "10m")
        await charge(flow)

    async def function(flow, _):
        awaited, read, cancelled, raced = (asyncio.create_task(late(flow)) for _ in range(4))
        await asyncio.wait([raced, flow.sleep("soon", "1m")], return_when=asyncio.FIRST_COMPLETED)
        await flow.sleep("later", "1h")
        cancelled.cancel()
        try:
            await awaited
        except Exception:
            return read.exception().title

    assert FlowTest(function, replay=replay).step("charge", OSError).run() == "OSError"


def test_a_cancelled_task_whose_clean_up_fails_does_not_fault_the_instance(replay):
    async def function(flow, _):
        task = asyncio.create_task(tidy(flow))
        await flow.sleep("first", "1h")
        task.cancel()
        await flow.sleep("second", "1h")
        return "done"

    assert FlowTest(function, replay=replay).step("charge", OSError).run() == "done"
