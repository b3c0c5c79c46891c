"""`Runner.run`, which needs a process of its own."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import PATIENCE, attempt_of, eventually

import penstock

PROGRAM = """
import asyncio, multiprocessing, sys, time
from penstock import Runner

runner = Runner(sys.argv[1], pool=sys.argv[2], drain_timeout=600)

@runner.function
async def stuck(input):
    print("began", flush=True)
    time.sleep(600)

@runner.function
async def threaded(input):
    await asyncio.to_thread(lambda: (print("began", flush=True), time.sleep(600)))

@runner.function
def fork(input):
    context = multiprocessing.get_context("fork")
    began = context.Event()
    child = context.Process(target=lambda: (began.set(), time.sleep(20)))
    child.start()
    began.wait()
    child.terminate()
    child.join()
    return child.exitcode

runner.run()
"""


@pytest.fixture
def process(server, name):
    env = {**os.environ, "PENSTOCK_TOKEN": server.token, "PYTHONPATH": str(Path(penstock.__file__).parents[1])}
    command = [sys.executable, "-c", PROGRAM, server.url, name]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        yield process
        process.kill()


@pytest.mark.parametrize("function", ["stuck", "threaded"])
def test_a_second_signal_ends_the_process_though_a_function_blocks_the_loop_or_a_thread(process, call, function):
    handle = call(function)
    assert process.stdout.readline() == "began\n"
    process.send_signal(signal.SIGINT)
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.5)
    process.send_signal(signal.SIGTERM)
    assert process.wait(PATIENCE) == 0
    eventually(lambda: attempt_of(handle).get("status") == "waiting")


def test_a_process_that_a_function_forks_can_be_terminated(process, call):
    assert call("fork").result(PATIENCE) == -signal.SIGTERM
    assert process.poll() is None
