"""Times one flow of many steps with a wait after each, to show that its cost grows no faster than its length.

    PENSTOCK_BIN=target/release/penstock PYTHONPATH=sdk/python/src python3 sdk/python/bench/steps.py

A sleep of up to 0.1 s keeps its slot, and a longer one would make the clock the bottleneck. So the wait here is a short
sleep that is treated as a long one: the flow gives up its slot after every step, and resumes from the runner's memory.
"""

import argparse
import time
from typing import Any
from unittest import mock

from penstock import Flow
from penstock.testing import Server


def measure(steps: int, wait: float, cached_flows: int) -> tuple[float, int]:
    """Gives the seconds that the flow took, and how often its function began."""
    beginnings = 0
    with Server() as server:
        runner = server.runner("bench", cached_flows=cached_flows)

        @runner.flow("bench/steps")
        def count(flow: Flow, input: Any) -> int:
            nonlocal beginnings
            beginnings += 1
            total = 0
            for _ in range(steps):
                total += flow.step("work", lambda: 1)
                flow.sleep("wait", wait)
            return total

        with runner:
            deadline = time.monotonic() + 30
            while not server.client.runners() and time.monotonic() < deadline:
                time.sleep(0.01)
            began = time.perf_counter()
            total = server.client.start("bench/steps").result()
            took = time.perf_counter() - began
    assert total == steps, f"the flow counted {total} of {steps} steps"
    return took, beginnings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("steps", type=int, nargs="*", default=[1_000, 10_000])
    parser.add_argument("--wait", type=float, default=0.001, help="the seconds of each sleep")
    parser.add_argument("--keep-slot", action="store_true", help="keep the slot through short sleeps, as runners do")
    parser.add_argument("--no-cache", action="store_true", help="replay from the beginning after every pause")
    options = parser.parse_args()
    print(f"{'steps':>7} {'seconds':>9} {'ms a step':>10} {'replays':>8}")
    with mock.patch("penstock._flow._MAX_SHORT_SLEEP_SECONDS", 0.1 if options.keep_slot else -1):
        for steps in options.steps:
            took, beginnings = measure(steps, options.wait, 0 if options.no_cache else 1)
            print(f"{steps:>7} {took:>9.2f} {took / steps * 1000:>10.2f} {beginnings - 1:>8}", flush=True)


if __name__ == "__main__":
    main()
