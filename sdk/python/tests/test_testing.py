"""The helper that starts a server for users' tests."""

import subprocess
import sys
from pathlib import Path

import pytest
from support import PATIENCE, flow

import penstock
from penstock import Invalid
from penstock.testing import Server


def test_a_server_touches_nothing_of_the_user_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("PENSTOCK_STORE", str(tmp_path / "real.db"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    greeting = flow("greet", {"greet": {"set": "${ $vars.greeting }"}})
    with Server(greeting, settings={"vars.greeting": "hello"}) as server:
        assert server.client.start("test/greet").result(PATIENCE) == "hello"
        assert "listening" in server.log()
    assert server.process.returncode == 0
    assert not server.directory.exists()
    assert list(tmp_path.iterdir()) == []


def test_a_server_that_cannot_start_says_why():
    with pytest.raises(RuntimeError, match="nonsense"):
        Server(settings={"nonsense": "1"})
    with pytest.raises(FileNotFoundError, match="PENSTOCK_BIN"):
        Server(binary="no-such-penstock")
    with pytest.raises(Invalid):
        Server("not a flow")


def test_a_server_that_was_not_closed_ends_with_the_interpreter():
    script = "from penstock.testing import Server; server = Server(); print(server.directory)"
    source = Path(penstock.__file__).parents[1]
    ran = subprocess.run([sys.executable, "-c", script], cwd=source, capture_output=True, text=True, check=True)
    assert "penstock-" in ran.stdout
    assert not Path(ran.stdout.strip()).exists()
