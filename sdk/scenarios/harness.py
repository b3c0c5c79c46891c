"""One scenario's pool: its runners, its flows, and the log in which its functions say what they do."""

import json
import os
import shutil
import subprocess
import sys
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest
from support import PATIENCE, attempt_of, eventually, flow

from penstock import InstanceFaulted

HERE = Path(__file__).parent
PROGRAMS = {"python": [sys.executable, HERE / "runner.py"], "typescript": ["node", HERE / "runner.mjs"]}
LEASE = 3
# What a loaded machine may add to a time that the protocol promises.
SLACK = 4


class Pool:
    def __init__(self, language, server, directory, cleanup: ExitStack):
        self.name = f"p{uuid.uuid4().hex[:12]}"
        self.client = server.client
        self._program, self._server, self._directory, self._cleanup = PROGRAMS[language], server, directory, cleanup
        self._log = directory / "log.jsonl"
        self._log.touch()
        self._token = self.token_for(self.name)

    def token_for(self, pool):
        command = [shutil.which(os.environ.get("PENSTOCK_BIN", "penstock")), "token", "create", pool]
        command += ["--role", "runner", "--pool", pool, "--server", self._server.url]
        env = {"PENSTOCK_TOKEN": self._server.token}
        return subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()

    def spawn(self, *, urls=(), slots=4, functions=(), drain="", token=None, stderr=None):
        env = {
            **os.environ,
            "URLS": ",".join(urls or [self._server.url]),
            "POOL": self.name,
            "SLOTS": str(slots),
            "FUNCTIONS": ",".join(functions),
            "DRAIN": str(drain),
            "LOG": str(self._log),
            "PENSTOCK_TOKEN": token or self._token,
            "PYTHONPATH": str(HERE.parent / "python/src"),
        }
        process = self._cleanup.enter_context(subprocess.Popen(self._program, env=env, stderr=stderr, text=True))
        self._cleanup.callback(process.kill)
        return process

    def runner(self, **options):
        """Starts a runner, and waits until the engine knows it."""
        before = self.runner_ids()
        process = self.spawn(**options)
        eventually(lambda: self.runner_ids() - before)
        return process

    def runner_ids(self):
        return {runner["id"] for runner in self.client.runners() if runner["pool"] == self.name}

    def deploy(self, *tasks):
        name = f"f{uuid.uuid4().hex[:12]}"
        return self.client.deploy(flow(name, *tasks, pool=self.name))["flow"]

    def call(self, function, input=None, **options):
        """Starts an instance whose one task calls the function."""
        return self.client.start(self.deploy(calling(function)), input or {}, **options)

    def hold(self, flow=None, **input):
        """Starts a call of `hold`, and waits until a runner has begun it. `release` lets all such calls end."""
        begun = len(self.starts("hold"))
        handle = self.client.start(flow or self.deploy(calling("hold")), {"until": self.gate, **input})
        eventually(lambda: len(self.starts("hold")) > begun)
        if "progress" in input:
            eventually(lambda: attempt_of(handle).get("progress") == input["progress"])
        return handle

    @property
    def gate(self):
        return str(self._directory / "gate")

    def release(self):
        Path(self.gate).touch()

    def starts(self, function=None):
        return [it for it in self._entries("start") if function in (None, it["function"])]

    def cancels(self):
        return [it["token"] for it in self._entries("cancelled")]

    def _entries(self, event):
        # The last line may be half written.
        entries = map(json.loads, self._log.read_bytes().split(b"\n")[:-1])
        return [entry for entry in entries if entry["event"] == event]


def calling(function, **more):
    """A task that passes its input to the function."""
    return {function: {"call": function, "with": "${ . }", **more}}


def output_of(handle):
    return handle.result(PATIENCE)


def error_of(handle):
    with pytest.raises(InstanceFaulted) as raised:
        handle.result(PATIENCE)
    return raised.value.error
