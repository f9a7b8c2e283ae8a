"""A reader who follows the tutorial sees what it shows."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from scripts.kafka import free_port
from tests.support.kit import EXAMPLES
from tests.support.manual import is_shown, page_named, session


def test_the_tutorial_prints_what_it_shows(tmp_path):
    """One shell runs all of it but the installation, which `make installs` tries."""
    page = page_named("tutorial.md").replace("8751", str(free_port()))
    script, steps = ["set -e"], []
    for kind, block in re.findall(r"```(console|toml)\n(.*?)```", page, re.DOTALL):
        if kind == "toml":
            script.append(f"cat >> jobtide.toml <<'END'\n{block}END")
        for command, shown in session(block):
            script += [command, "printf '\\0'"]
            steps.append((command, shown))
    (tmp_path / "examples").symlink_to(EXAMPLES)
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "PYTHONUNBUFFERED": "1"}
    with (log := tmp_path / "printed.txt").open("w") as file:
        arguments = ["bash", "-c", "\n".join(script)]
        shell = subprocess.Popen(arguments, cwd=tmp_path, env=env, stdout=file, stderr=file, start_new_session=True)
    try:
        assert shell.wait(240) == 0, log.read_text()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)  # the receiver, if the shell did not get to stop it
    for (command, shown), printed in zip(steps, log.read_text().split("\0")[:-1], strict=True):
        assert is_shown(shown, printed), f"$ {command}\n{printed}"
    invoice, charge = re.search(r"Open `(.*?)`. Job 1 is on it with ([\d.]+),", page).groups()
    assert float(charge) == pytest.approx(18 * (2 * 0.10 + 4 * 0.01))
    assert f">{charge}<" in (tmp_path / "tutorial" / invoice).read_text()
