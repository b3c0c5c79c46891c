"""The options of a flow as code that the engine carries out."""

import threading
from datetime import datetime, timezone

import pydantic
import pytest
from support import PATIENCE, eventually

from penstock import Invalid, Runner
from penstock.testing import FlowFaulted, FlowTest


def until_registered(client, pool):
    eventually(lambda: any(runner["pool"] == pool for runner in client.runners()))


@pytest.mark.parametrize("option", ["singleton", "debounce", "limit", "schedule", "labels"])
def test_an_option_of_the_wrong_shape_is_refused_with_an_example(option):
    with pytest.raises(TypeError, match=f'`{option}` must be a dictionary such as {{"'):
        Runner("http://127.0.0.1:1", pool="idle").flow("test/a", **{option: 1 if option == "limit" else "${ .a }"})


def test_a_unit_test_has_the_options_of_the_decorator():
    runner = Runner("http://127.0.0.1:1", pool="idle")

    class Trip(pydantic.BaseModel):
        nights: int

    @runner.flow("test/trip", on_fault="undo", model=Trip)
    def trip(flow, input):
        flow.step("book", lambda: input.nights, undo=lambda: None)
        raise ValueError("full")

    def steps(**options):
        test = FlowTest(trip, run_steps=True, **options)
        with pytest.raises(FlowFaulted, match="full"):
            test.run({"nights": 2})
        return test.steps

    assert (steps(), steps(on_fault="keep")) == (["book", "undo:book"], ["book"])
    runner.flow("test/trip", version="2.0.0", model=Trip)(trip)
    with pytest.raises(ValueError, match="different values of `on_fault`"):
        steps()
    assert steps(on_fault="undo") == ["book", "undo:book"]


def test_a_singleton_skips_a_start_for_a_key_that_has_an_instance(runner, client, name):
    singleton = {"key": "${ .customer }", "on_conflict": "skip"}
    runner.flow(f"test/{name}", singleton=singleton)(lambda flow, _: flow.sleep("nap", "1h"))
    with runner:
        until_registered(client, name)
        first, second, other = (client.start(f"test/{name}", {"customer": it}).id for it in "aab")
    assert first == second != other


def test_a_debounced_burst_runs_once_with_the_last_input(runner, client, name):
    debounce = {"key": "${ .customer }", "for": 2, "at_most": "1m"}
    runner.flow(f"test/{name}", debounce=debounce)(lambda _, input: input["n"])
    with runner:
        until_registered(client, name)
        first, last = (client.start(f"test/{name}", {"customer": "a", "n": n}) for n in (1, 2))
        assert (first.id, first.result(PATIENCE)) == (last.id, 2)


def test_each_key_of_a_limit_has_its_own_permits(runner, client, name):
    client.request("PATCH", f"/v1/limits/{name}", {"concurrency": 1})
    together = threading.Barrier(2)

    @runner.flow(f"test/{name}")
    def meet(flow, input):
        return flow.step("meet", lambda: together.wait(PATIENCE), limit={"name": name, "key": input["tenant"]})

    with runner:
        until_registered(client, name)
        handles = [client.start(f"test/{name}", {"tenant": it}) for it in "ab"]
        assert sorted(handle.result(PATIENCE) for handle in handles) == [0, 1]


def test_a_flow_waits_for_its_limit_and_has_its_weight(runner, client, name):
    client.request("PATCH", f"/v1/limits/{name}", {"concurrency": 1})
    limit = {"name": name, "key": "${ .tenant }"}
    runner.flow(f"test/{name}", limit=limit, fairness_key="a", fairness_weight="${ .weight }")(
        lambda flow, _: flow.sleep("nap", "1h")
    )

    def waits(handle):
        return [wait["kind"] for wait in handle.get()["waiting_for"]]

    with runner:
        until_registered(client, name)
        for tenant, kind in [("a", "timer"), ("b", "timer"), ("a", "limit")]:
            handle = client.start(f"test/{name}", {"tenant": tenant, "weight": 3})
            eventually(lambda handle=handle, kind=kind: kind in waits(handle))
        with pytest.raises(Invalid, match="fairnessWeight"):
            client.start(f"test/{name}", {"tenant": "a", "weight": -1})


def test_a_scheduled_run_knows_its_time(runner, name):
    times = []

    @runner.flow(f"test/{name}", schedule={"cron": "* * * * * *"})
    def tick(flow, _):
        times.append(flow.scheduled_at)

    with runner:
        first = eventually(lambda: times)[0]
    assert (first.microsecond, first.tzinfo) == (0, timezone.utc)
    assert abs((datetime.now(timezone.utc) - first).total_seconds()) < 2 * PATIENCE
    assert FlowTest(lambda flow, _: flow.scheduled_at.isoformat()).run(scheduled_at=first) == first.isoformat()
    assert FlowTest(lambda flow, _: flow.scheduled_at).run() is None
