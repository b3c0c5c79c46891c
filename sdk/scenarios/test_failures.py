"""Runners and hosts that are killed or stopped, and a network that loses and repeats."""

import itertools
import json
import signal
import time

from harness import LEASE, SLACK, calling, error_of, output_of
from support import PATIENCE, DeadAddress, Proxy, attempt_of, eventually


def test_the_call_of_a_killed_runner_goes_to_another_with_its_key_and_progress(pool):
    killed = pool.runner()
    handle = pool.hold(progress={"page": 3})
    survivor = pool.runner()
    killed.kill()
    eventually(lambda: len(pool.starts()) == 2, LEASE + SLACK)
    first, second = pool.starts()
    assert (second["key"], second["attempt"], second["last_progress"]) == (first["key"], 2, {"page": 3})
    assert second["token"] != first["token"]
    pool.release()
    assert output_of(handle) == {"pid": survivor.pid}


def test_the_result_of_a_runner_that_was_stopped_past_its_lease_is_refused(pool, server):
    replies = []

    def watch(request):
        reply = request.forward()
        replies.append(json.loads(reply.body))
        return reply

    with Proxy(server.url, watch) as proxy:
        # This function ignores a cancel, so its runner is sure to report a result.
        stopped = pool.runner(urls=[proxy.url])
        handle = pool.call("block", {"seconds": 1.5})
        (stale,) = eventually(pool.starts)
        stopped.send_signal(signal.SIGSTOP)
        successor = pool.runner()
        eventually(lambda: len(pool.starts()) == 2)
        stopped.send_signal(signal.SIGCONT)
        eventually(lambda: any(it["token"] == stale["token"] for reply in replies for it in reply.get("refused", [])))
        assert output_of(handle) == {"pid": successor.pid}
        successor.terminate()
        successor.wait(PATIENCE)
        pool.release()
        assert output_of(pool.hold()) == {"pid": stopped.pid}


def test_a_runner_that_was_stopped_past_its_lease_is_told_to_cancel(pool):
    stopped = pool.runner()
    handle = pool.hold()
    stopped.send_signal(signal.SIGSTOP)
    successor = pool.runner()
    eventually(lambda: len(pool.starts()) == 2)
    stopped.send_signal(signal.SIGCONT)
    assert eventually(pool.cancels) == [pool.starts()[0]["token"]]
    pool.release()
    assert output_of(handle) == {"pid": successor.pid}


def test_a_call_that_kills_three_runners_faults(pool):
    runners = [pool.runner() for _ in range(4)]
    assert "three runners" in error_of(pool.call("crash"))["detail"]
    assert [start["attempt"] for start in pool.starts()] == [1, 2, 3]
    assert [runner.poll() for runner in runners].count(None) == 1


def test_a_runner_reports_to_another_host_when_its_own_is_killed(host, pool_on):
    killed, survivor = host(), host()
    pool = pool_on(killed)
    runner = pool.runner(urls=[killed.url, survivor.url])
    handle = survivor.client.handle(pool.hold().id)
    killed.process.kill()
    killed.process.wait()
    pool.release()
    assert output_of(handle) == {"pid": runner.pid}
    assert len(pool.starts()) == 1


def test_a_runner_leaves_a_silent_host_before_its_lease_runs_out(host, pool_on):
    server, is_silent = host(), False

    def relay(request):
        if not is_silent:
            return request.forward()
        time.sleep(PATIENCE)
        return None

    pool = pool_on(server)
    with DeadAddress() as dead, Proxy(server.url, relay) as proxy:
        runner = pool.runner(urls=[dead, proxy.url, server.url], slots=1)
        handle = pool.hold()
        (id,) = pool.runner_ids()
        pool.runner()
        is_silent = True
        # Longer than the lease that `host` sets.
        time.sleep(8)
        assert attempt_of(handle)["runner"] == id
        pool.release()
        assert output_of(handle) == {"pid": runner.pid}
    assert len(pool.starts()) == 1


def test_a_result_waits_for_the_engine_to_restart(host, pool_on):
    before = host(**{"runners.lease": "30s"})
    pool = pool_on(before)
    runner = pool.runner()
    handle = pool.hold(pool.deploy(calling("hold"), calling("echo")))
    before.process.kill()
    before.process.wait()
    pool.release()
    time.sleep(0.5)
    host(**{"listen": before.url.removeprefix("http://"), "runners.lease": "30s"})
    assert output_of(handle) == {"pid": runner.pid}
    assert [start["function"] for start in pool.starts()] == ["hold", "echo"]


def test_an_outage_longer_than_the_lease_repeats_no_call(host, pool_on):
    settings = {"runners.lease": f"{LEASE}s"}
    before = host(**settings)
    pool = pool_on(before)
    runner = pool.runner()
    handle = pool.hold()
    before.process.kill()
    time.sleep(LEASE + 1)
    after = host(**settings, listen=before.url.removeprefix("http://"))
    time.sleep(2)
    pool.release()
    assert output_of(after.client.handle(handle.id)) == {"pid": runner.pid}
    assert (len(pool.starts()), pool.cancels()) == (1, [])


def run_each_once(pool, server, rule):
    with Proxy(server.url, rule) as proxy:
        pool.runner(urls=[proxy.url], slots=3)
        flow = pool.deploy(calling("echo"))
        handles = pool.client.start_batch({"flow": flow, "input": {"n": n}} for n in range(20))
        assert [output_of(handle)["n"] for handle in handles] == list(range(20))
    assert sorted((it["input"]["n"], it["attempt"]) for it in pool.starts()) == [(n, 1) for n in range(20)]


def test_lost_replies_lose_no_call_and_cost_no_attempt(pool, server):
    deliveries, reports = itertools.count(), itertools.count()

    def lose(request):
        reply = request.forward()
        if json.loads(reply.body).get("attempts") and next(deliveries) in (0, 1, 2, 3, 6):
            return None
        return None if json.loads(request.body).get("results") and next(reports) % 3 == 0 else reply

    run_each_once(pool, server, lose)
    assert next(deliveries) > 6


def test_lost_requests_lose_no_result(pool, server):
    reports = itertools.count()

    def lose(request):
        return None if json.loads(request.body).get("results") and next(reports) % 2 == 0 else request.forward()

    run_each_once(pool, server, lose)
    assert next(reports) > 1


def test_repeated_requests_run_nothing_twice(pool, server):
    repeated = []

    def repeat(request):
        if json.loads(request.body).get("results"):
            repeated.append(request.forward())
        return request.forward()

    run_each_once(pool, server, repeat)
    assert repeated


def test_replies_that_overtake_each_other_run_nothing_twice(pool, server):
    numbers = itertools.count()

    def delay(request):
        reply = request.forward()
        time.sleep(0.2 if next(numbers) % 2 else 0)
        return reply

    run_each_once(pool, server, delay)
