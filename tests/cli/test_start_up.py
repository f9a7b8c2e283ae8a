"""Most of a small question's time is start-up, so it must import only what it uses."""

import re
import subprocess
import sys

import pytest

from tests.support.kit import jobtide
from tests.support.simulation import T0, Attempt, sacct

CONFIG = """
[[source]]
name = "slurm"
preset = "slurm"
[[rule]]
name = "node_down"
severity = "warning"
[[rate]]
cpu_hour = 1
"""
UNUSED = re.compile(
    r"pyarrow|rich|prometheus_client|aiohttp|jobtide\.(alerts|changes|core|telemetry|config\.settings|cli\.load)"
    r"|jobtide\.schedulers\.(registry|\w+\.(?!ids$))"
)


@pytest.mark.parametrize("question", ["job 1", "at 2025-03-01T09:00", "report gpu-hours", "report charges"])
def test_a_question_imports_no_parser(site, question):
    site.configure(CONFIG).ingest(sacct([Attempt(1, T0, T0, T0 + 100)]))
    code = "import sys; from jobtide.cli.app import execute; assert not execute(); print(*sys.modules)"
    command = [sys.executable, "-c", code, *question.split(), "--config", site.config]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()[-1].split()
    assert "jobtide.lake.reader" in loaded and not list(filter(UNUSED.match, loaded))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [("[[rates]]", "rates: unknown key"), ('[[source]]\ncurrency = "EUR"', "belongs at the top of the file")],
)
def test_a_question_still_refuses_a_config_that_would_mislead_it(site, mistake, message):
    result = jobtide("report", "charges", "--config", site.write("wrong.toml", CONFIG + mistake))
    assert result.status == 2 and message in result.err
