"""The package installs outside the checkout, and runs its example."""

import os
import re
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest
from support import PATIENCE

PACKAGE = Path(__file__).parents[1]


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture
def copy(tmp_path):
    """The package as it is now, committed or not, in the place that it has in the repository."""
    ignored = shutil.ignore_patterns("__pycache__", ".*_cache", "dist")
    return shutil.copytree(PACKAGE, tmp_path / "repository/sdk/python", ignore=ignored)


def install_and_run_the_example(requirement, server, directory):
    venv.create(directory / "venv", symlinks=True)
    python = directory / "venv/bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--quiet", requirement)
    examples = shutil.copytree(PACKAGE / "examples", directory / "examples")
    env = {**os.environ, "PENSTOCK_SERVER": server.url, "PENSTOCK_TOKEN": server.token, "PYTHONPATH": ""}
    with subprocess.Popen([python, "runner.py"], cwd=examples, env=env) as runner:
        try:
            assert run(python, "start.py", cwd=examples, env=env) == "{'word': 'the', 'count': 4}\n"
            runner.terminate()
            assert runner.wait(PATIENCE) == 0
        finally:
            runner.kill()


def test_the_wheel_is_typed_has_the_version_of_the_engine_and_runs_the_example(copy, server, tmp_path):
    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-build-isolation", "--wheel-dir", tmp_path, copy)
    version = re.search(r'^version = "(.+)"', (PACKAGE / "../../Cargo.toml").read_text(), re.MULTILINE)[1]
    wheel = tmp_path / f"penstock-{version}-py3-none-any.whl"
    with zipfile.ZipFile(wheel) as archive:
        assert {"py.typed", "LICENSE-MIT", "LICENSE-APACHE"} <= {Path(name).name for name in archive.namelist()}
    install_and_run_the_example(wheel, server, tmp_path)


def test_a_git_url_installs_and_runs_the_example(copy, server, tmp_path, monkeypatch):
    # Under a Git hook, these variables would point the commands below at the real repository.
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    repository = copy.parents[1]
    for command in ("init --quiet", "add .", "-c user.name=test -c user.email=test@example.com commit -qm test"):
        run("git", *command.split(), cwd=repository)
    install_and_run_the_example(f"git+{repository.as_uri()}#subdirectory=sdk/python", server, tmp_path)
