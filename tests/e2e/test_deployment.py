"""The compose stack and the systemd units, as far as they can be tried without an engine or a service manager."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import urllib.request
from configparser import ConfigParser

import pytest

from scripts.kafka import free_port
from tests.support.kit import EXAMPLES, PROGRAM, ROOT, unavailable, wait_for

UNITS = sorted((ROOT / "systemd").iterdir())


def program(name):
    return shutil.which(name) or unavailable(f"{name} is not installed")


@pytest.fixture(scope="module")
def services():
    command = [program("docker-compose"), "--file", ROOT / "docker" / "compose.yaml", "config", "--format", "json"]
    return json.loads(subprocess.check_output(command, env=os.environ | {"JOBTIDE_TOKEN": "t0ken"}))["services"]


def test_every_published_port_is_on_loopback(services):
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}


def test_the_stack_as_plain_processes(services, new_site, own_broker):
    site, expected = new_site(), new_site()
    expected.ingest(EXAMPLES / "slurm", EXAMPLES / "workqueue", options=("--tz", "UTC", "--cluster", "lab"))
    # What containers keep apart by name and address, one host keeps apart by port and folder.
    local = {port: str(free_port()) for port in ("19092", "9092", "9093", "8750")}
    local |= {"kafka:": "127.0.0.1:", "0.0.0.0": "127.0.0.1", "/lake": str(site.lake), "/examples": str(EXAMPLES)}

    def here(text):
        return re.sub("|".join(map(re.escape, local)), lambda found: local[found[0]], text)

    settings = {name[6:].lower().replace("_", "."): here(v) for name, v in services["kafka"]["environment"].items()}
    own_broker(port=int(local["19092"]), settings=settings | {"log.dirs": site.folder / "kafka"})
    checks = []
    for name, service in services.items():
        if "build" in service:
            local |= {"9750": str(free_port()), "/etc/jobtide.toml": str(site.folder / f"{name}.toml")}
            site.write(f"{name}.toml", here((ROOT / "docker" / "jobtide.toml").read_text()))
            with (site.folder / f"{name}.out").open("w") as out:
                command, env = [*PROGRAM, *map(here, service["command"])], os.environ | service.get("environment", {})
                site.processes.append(subprocess.Popen(command, stdout=out, env=env))
            if test := service["healthcheck"].get("test"):
                checks.append([sys.executable, *map(here, test[2:])])
    for check in checks:
        wait_for(lambda check=check: subprocess.run(check, capture_output=True).returncode == 0)

    outcomes = "SELECT job_id, attempt, state, started_at, ended_at, gpus FROM jobs ORDER BY ALL"
    wait_for(lambda: site.sql(outcomes) == expected.sql(outcomes), 120)
    wait_for(lambda: "node.state_changed" in (site.folder / "events.out").read_text())
    token = services["page"]["environment"]["JOBTIDE_TOKEN"]
    page = urllib.request.Request(here("http://127.0.0.1:8750/"), headers={"Authorization": f"Bearer {token}"})
    assert b"jobtide" in urllib.request.urlopen(page).read()
    assert [process.poll() for process in site.processes] == [None] * (len(services) - 1)


def test_systemd_accepts_the_units(site):
    installed = f"{sys.prefix}/bin/"
    units = [site.write(unit.name, unit.read_text().replace("/opt/jobtide/bin/", installed)) for unit in UNITS]
    verdict = subprocess.run([program("systemd-analyze"), "verify", *units], capture_output=True, text=True)
    assert verdict.returncode == 0 and "jobtide" not in verdict.stderr, verdict.stderr


def test_the_commands_of_the_units_run_and_stop_as_these_expect(site):
    def start(name, *options):
        unit = ConfigParser()
        unit.read(ROOT / "systemd" / name)
        arguments = shlex.split(unit["Service"]["ExecStart"].replace("/etc/jobtide", str(site.folder)))[1:]
        site.processes.append(subprocess.Popen([*PROGRAM, *arguments, *options], stderr=subprocess.PIPE, text=True))
        return site.processes[-1], int(unit["Service"]["RestartPreventExitStatus"])

    site.configure("misspelt = 1")
    for unit in UNITS:
        process, hopeless = start(unit.name)
        assert process.wait() == hopeless
    site.configure(f'flush = "1s"\n[[source]]\nname = "a"\ntail = "{EXAMPLES}/slurm/sacct.txt"\ntz = "UTC"')
    (collector, _), (page, _) = (
        start("jobtide.service"),
        start("jobtide-page.service", "--port", str(port := free_port())),
    )
    wait_for(lambda: site.sql("FROM jobs"))
    link = re.search(r"http://\S+", next(line for line in page.stderr if f":{port}" in line))[0]
    assert urllib.request.urlopen(link).status == 200
    site.stop(collector)
    site.stop(page)
