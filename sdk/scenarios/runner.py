"""The Python SDK's runner for the scenario suite. README.md has the contract that it keeps."""

import json
import logging
import os
import signal
import time
from collections.abc import Callable
from typing import Any

from penstock import Cancelled, Failure, Runner, Task


def record(**entry: object) -> None:
    with open(os.environ["LOG"], "ab", buffering=0) as log:
        log.write(f"{json.dumps(entry)}\n".encode())


def hold(input: Any, task: Task) -> object:
    if input.get("progress") is not None:
        task.progress(input["progress"])
    try:
        while not os.path.exists(input["until"]):
            task.sleep(0.02)
    except Cancelled:
        record(event="cancelled", token=task.token)
        raise
    return {"pid": os.getpid()}


async def block(input: Any, task: Task) -> object:
    until = time.monotonic() + input["seconds"]
    while time.monotonic() < until:
        pass
    return {"pid": os.getpid()}


async def fail(input: Any, task: Task) -> object:
    if task.attempt > input.get("times", task.attempt):
        return task.attempt
    raise Failure(
        input["detail"], status=input.get("status"), type=input.get("type"), retry_after=input.get("retry_after")
    )


def throw(input: Any, task: Task) -> object:
    raise RuntimeError("boom")


FUNCTIONS: dict[str, Callable[[Any, Task], object]] = {
    "echo": lambda input, task: input,
    "hold": hold,
    "block": block,
    "fail": fail,
    "throw": throw,
    "crash": lambda input, task: os.kill(os.getpid(), signal.SIGKILL),
    "defer": lambda input, task: task.defer(),
    "big": lambda input, task: "x" * input["bytes"],
    "unencodable": lambda input, task: {"value": float("nan")},
}


def recorded(name: str) -> Callable[[Any, Task], object]:
    def call(input: Any, task: Task) -> object:
        attempt = {"key": task.idempotency_key, "attempt": task.attempt, "last_progress": task.last_progress}
        record(event="start", function=name, input=input, token=task.token, pid=os.getpid(), **attempt)
        return FUNCTIONS[name](input, task)

    return call


def main() -> None:
    logging.basicConfig(level=logging.INFO)
    runner = Runner(
        os.environ["URLS"].split(","),
        pool=os.environ["POOL"],
        slots=int(os.environ["SLOTS"]),
        drain_timeout=float(os.environ.get("DRAIN") or 25),
    )
    for name in (os.environ.get("FUNCTIONS") or ",".join(FUNCTIONS)).split(","):
        runner.function(recorded(name), name=name)
    runner.run()


if __name__ == "__main__":
    main()
