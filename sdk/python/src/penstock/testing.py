"""For tests: a real Penstock server on a temporary store, and a way to run a flow's function without one."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from ._client import Client
from ._flow_test import FlowFaulted, FlowTest
from ._runner import Runner

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = ["FlowFaulted", "FlowTest", "Server"]

_START_SECONDS = 60.0
_STOP_SECONDS = 10.0


class Server:
    """A running `penstock serve` on a free port, with `flows` deployed. Use it in a `with`, or call `close`.

    A flow is its text, or the `Path` of its file. `settings` are as for `--set`. The server gets none of this process's
    `PENSTOCK_*` variables, so it cannot reach a real store; give it secrets in `env`. `binary` is `PENSTOCK_BIN` by
    default, or else `penstock` on the path.
    """

    url: str
    token: str
    """An admin's token."""
    client: Client
    directory: Path
    """The server's working directory, which holds its store."""
    process: subprocess.Popen[bytes]

    def __init__(
        self,
        *flows: str | os.PathLike[str],
        settings: Mapping[str, str] | None = None,
        env: Mapping[str, str] | None = None,
        binary: str | os.PathLike[str] | None = None,
    ) -> None:
        program = os.fspath(binary or os.environ.get("PENSTOCK_BIN") or "penstock")
        if (found := shutil.which(program)) is None:
            raise FileNotFoundError(f"cannot run {program}; put penstock on the PATH, or name it in PENSTOCK_BIN")
        with ExitStack() as cleanup:
            self.directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="penstock-")))
            self._spawn(os.path.abspath(found), settings or {}, env or {})
            cleanup.callback(_stop, self.process)
            self._sign_in()
            self.client = cleanup.enter_context(Client(self.url, token=self.token))
            for flow in flows:
                self.client.deploy(flow)
            self._cleanup = cleanup.pop_all()
        # This also runs when the interpreter exits, so a server that a test forgot does not outlive it.
        self._close = weakref.finalize(self, self._cleanup.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stops the runners that `runner` made and the server, and removes the store."""
        self._close()

    def runner(self, pool: str, *, slots: int = 8, drain_timeout: float = 0.0, cached_flows: int = 256) -> Runner:
        """A runner for this server. Add its functions, and then start it with `with` or `start`."""
        runner = Runner(
            self.url, pool=pool, slots=slots, token=self.token, drain_timeout=drain_timeout, cached_flows=cached_flows
        )
        self._cleanup.callback(runner.stop, 0)
        return runner

    def log(self) -> str:
        """What the server has logged so far."""
        return (self.directory / "server.log").read_text(errors="replace")

    def _spawn(self, program: str, settings: Mapping[str, str], env: Mapping[str, str]) -> None:
        settings = {"listen": "127.0.0.1:0", "shutdown_grace": "1s", **settings}
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PENSTOCK_")}
        with (self.directory / "server.log").open("wb") as log:
            self.process = subprocess.Popen(
                [program, "serve", "--json", *(f"--set={name}={value}" for name, value in settings.items())],
                cwd=self.directory,
                # The server saves its token in the user's state directory too, unless that is moved.
                env={**inherited, "XDG_STATE_HOME": str(self.directory / "state"), **env},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
            )

    def _sign_in(self) -> None:
        assert self.process.stdout is not None
        watchdog = threading.Timer(_START_SECONDS, self.process.kill)
        watchdog.start()
        try:
            line = self.process.stdout.readline()
        finally:
            watchdog.cancel()
        announced = json.loads(line or b"{}")
        if "url" not in announced:
            raise RuntimeError(f"penstock did not start: {line.decode()}{self.log()}")
        self.url = announced["url"]
        self.token = (self.directory / announced["token_file"]).read_text().strip() if announced["token_file"] else ""


def _stop(process: subprocess.Popen[bytes]) -> None:
    with process:
        process.terminate()
        try:
            process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
