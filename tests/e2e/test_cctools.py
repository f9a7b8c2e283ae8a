"""A real catalog server, manager and workers.

A manager listens on every interface, so the test runs itself again in a network namespace that has only loopback.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.kit import ROOT, jobtide, unavailable, wait_for

LAB = ROOT / "tests" / "labs"
ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


class Lab:
    def __init__(self, prefix, folder):
        self.bin, self.folder, self.port = prefix / "bin", folder, 9097
        self.env = {"PATH": f"{self.bin}:{os.defpath}", "CCTOOLS_TEMP": str(folder), "HOME": str(folder)}
        self.env |= {"CATALOG_HOST": f"127.0.0.1:{self.port}", "WQ_LAB_PORT": str(self.port)}
        self.processes = []

    def catalog(self, action):
        subprocess.run([LAB / "workqueue-lab.sh", action, self.folder], env=self.env, check=True)

    def start(self, program, *arguments, **how):
        command = [self.bin / program, *map(str, arguments)]
        self.processes.append(subprocess.Popen(command, env=self.env, cwd=self.folder, start_new_session=True, **how))
        return self.processes[-1]

    def kill(self, process):
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def prefix():
    server = shutil.which("catalog_server", path=f"{os.environ['CCTOOLS']}/bin" if "CCTOOLS" in os.environ else None)
    if not server:
        unavailable("CCTools is missing: install conda-forge's ndcctools, and set CCTOOLS to its prefix")
    return Path(server).parent.parent


@pytest.fixture
def lab(tmp_path):
    lab = Lab(prefix(), tmp_path / "lab")
    lab.catalog("up")
    yield lab
    for process in lab.processes:
        lab.kill(process)
    lab.catalog("down")


def test_a_worker_is_killed_under_a_running_manager(tmp_path):
    prefix()
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"]).returncode:
        unavailable("cannot make a network namespace with unshare and ip")
    inner = ["-m", "pytest", __file__, "-o", "python_functions=isolated_", f"--basetemp={tmp_path / 'inner'}"]
    result = subprocess.run([*ISOLATED, sys.executable, *inner], capture_output=True, text=True, timeout=300)
    assert result.returncode == 0 and "1 passed" in result.stdout, result.stdout + result.stderr


def isolated_run(site, lab):
    manager = lab.start("python", LAB / "taskvine_manager.py", stdout=subprocess.PIPE)
    port = json.loads(manager.stdout.readline())
    logs = lab.folder / "vine-run-info" / "2*" / "vine-logs" / "transactions"
    pipeline = site.configure(f"""
        flush = "200ms"
        [[source]]
        name = "catalog"
        url = "http://127.0.0.1:{lab.port}/query.json"
        every = "500ms"
        [[source]]
        name = "log"
        tail = "{logs}"
    """).start()
    wait_for(lambda: site.values("SELECT workers FROM managers") == [(0,)])
    options = ("--cores=1", "--memory=100", "--disk=100", "--single-shot", "127.0.0.1", port)
    victim, _ = (lab.start("vine_worker", *options) for _ in range(2))
    wait_for(lambda: site.values("SELECT workers, tasks_done FROM managers") == [(2, 2)])

    lab.kill(victim)
    (left,) = wait_for(lambda: site.events("--type", "worker.left"))
    assert [left[name] for name in ("source", "project", "quantity", "cause")] == ["catalog", "lab", 1, "lost"]
    (gone,) = wait_for(lambda: site.events("--type", "worker.disconnected"))
    assert (gone["source"], gone["cause"]) == ("log", "FAILURE")
    assert site.values("SELECT category, result, exit_code, succeeded FROM task_events ORDER BY task_id") == [
        ("probe", "SUCCESS", 0, True),
        ("probe", "SUCCESS", 3, False),
    ]
    assert site.values("SELECT project, workers_joined, workers_left FROM manager_totals") == [("lab", 2, 1)]

    env = f'{{ PATH = "{lab.env["PATH"]}", CATALOG_HOST = "{lab.env["CATALOG_HOST"]}" }}'
    preset = site.write("preset/jobtide.toml", f'[[source]]\nname = "wq"\npreset = "workqueue"\nenv = {env}')
    checked = jobtide("check", "--config", preset)
    assert checked.status == 0 and "1 manager" in checked.out, checked.out

    manager.send_signal(signal.SIGTERM)
    wait_for(lambda: site.values("SELECT state, cause FROM managers") == [("ended", "finished")])
    site.stop(pipeline)
    assert not site.events("--type", "source.rejected")
