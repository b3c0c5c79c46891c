"""The tutorial in `docs/python.md` runs as it is written, and prints what it says."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from support import DeadAddress

PACKAGE = Path(__file__).parents[1]


def test_the_tutorial_prints_what_it_says(tmp_path):
    page = (PACKAGE / "../../docs/python.md").read_text()
    with DeadAddress() as address:
        tutorial = page[page.index("## Call a function") : page.index("## Reference")]
        tutorial = tutorial.replace("http://127.0.0.1:7878", address)
    script = ""
    for file, language, code in re.findall(r"(?:`([\w/]+\.\w+)`:\n\n)?```(\w+)\n(.*?)```", tutorial, re.DOTALL):
        assert file or language == "sh", code
        script += f"mkdir -p $(dirname {file}); cat > {file} <<'END'\n{code}END\n" if file else code
    programs = tmp_path / "bin"
    programs.mkdir()
    (programs / "penstock").symlink_to(Path(shutil.which(os.environ.get("PENSTOCK_BIN", "penstock"))).absolute())
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PENSTOCK_", "PYTEST_"))}
    env |= {
        "PATH": os.pathsep.join([str(programs), str(Path(sys.executable).parent), env["PATH"]]),
        "PYTHONPATH": str(PACKAGE / "src"),
        "XDG_STATE_HOME": str(tmp_path / "state"),
        "PENSTOCK_LISTEN": address.removeprefix("http://"),
    }
    with (
        (tmp_path / "output").open("w") as output,
        subprocess.Popen(
            ["bash", "-ec", script], cwd=tmp_path, env=env, stdout=output, start_new_session=True
        ) as shell,
    ):
        try:
            assert shell.wait(100) == 0
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    rest = (tmp_path / "output").read_text()
    for stated in re.findall(r"^# → (.*)", script, re.MULTILINE):
        assert stated in rest
        rest = rest.partition(stated)[2]


def test_the_unit_tests_of_the_flow_in_the_manual_pass(monkeypatch):
    page = (PACKAGE / "../../docs/python.md").read_text()
    flow, *_, tests = re.findall(r"```python\n(.*?)```", page[page.index("## Flows as code") :], re.DOTALL)
    orders, names = ModuleType("orders"), {}
    exec(flow, vars(orders))
    monkeypatch.setitem(sys.modules, "orders", orders)
    exec(tests, names)
    cases = [case for name, case in names.items() if name.startswith("test_")]
    assert len(cases) == 3
    for case in cases:
        case()
