"""What a scheduler's descriptor decides, and what other packages must not assume."""

import json
import os
import re
import shutil

import pytest

from jobtide.changes.context import Context
from jobtide.changes.jobs import Jobs
from jobtide.config.settings import Source
from jobtide.model.faults import LOGS
from jobtide.model.observations import JobFacts, JobReport, Rank
from jobtide.model.samples import TELEMETRY
from jobtide.parsing.format import detect
from jobtide.schedulers.folders import BY_NAME
from jobtide.schedulers.preset import Preset, PresetSource
from jobtide.schedulers.registry import FORMATS, PRESETS
from tests.support.kit import EXAMPLES, ROOT, jobtide
from tests.support.simulation import T0


@pytest.mark.parametrize(
    "document", [{"jobs": [{"id": 1, "status": "success"}]}, {"jobs": []}, {"nodes": [{"name": "a", "state": "up"}]}]
)
def test_another_programs_json_is_not_taken_for_slurms(document):
    assert detect(json.dumps(document).encode(), FORMATS.values()) is None


def test_readers_know_every_name_that_a_format_gives_its_scheduler():
    assert {fmt.scheduler for fmt in FORMATS.values()} == {*BY_NAME, TELEMETRY, LOGS}


def test_brackets_in_an_id_need_not_mean_a_range_of_tasks():
    jobs, context = Jobs(), Context("c", "queue", None, T0, T0)
    jobs.observe(JobReport("900", Rank.POLL, T0, JobFacts(display_id="123[4]"), "PENDING", submitted_at=T0), context)
    assert jobs.store.load("123[4]", context).job_id == "900"


def test_a_preset_can_tail_files_and_fetch_urls(site, monkeypatch):
    sources = (
        PresetSource("log", "slurmctld", "", tail="$LOGS/*.log"),
        PresetSource("api", "catalog-json", "", url="http://$SERVER/query.json", slower=2),
    )
    monkeypatch.setitem(PRESETS, "mixed", Preset("mixed", sources, ("none",)))
    log, api = Source(name="s", preset="mixed", every=10, env={"LOGS": "/var/log", "SERVER": "h:1"}).expanded()
    assert (log.tail, log.interval, api.url, api.interval) == ("/var/log/*.log", 0.25, "http://h:1/query.json", 20)
    site.configure(f'[[source]]\nname = "s"\npreset = "mixed"\nskip = ["api"]\nenv.LOGS = "{EXAMPLES}/slurm"')
    result = jobtide("check", "--config", site.config)
    assert result.status == 0 and "source s.log" in result.out


@pytest.mark.parametrize(("output", "is_pbs"), [("Job Id: 1.srv\n    job_state = Q\n", True), ("<job_info/>", False)])
def test_only_a_qstat_that_answers_like_pbs_gets_the_checks_of_pbs(site, monkeypatch, output, is_pbs):
    for name, printed in {
        "qstat": output,
        "qmgr": "set server query_other_jobs = True\nset server keep_completed = 5",
    }.items():
        site.write(f"bin/{name}", f"#!/bin/sh\necho '{printed}'").chmod(0o755)
    monkeypatch.setenv("PATH", str(site.folder / "bin"), prepend=":")
    site.configure('[[source]]\nname = "queue"\ncommand = ["qstat", "-f"]')
    assert ("keep_completed" in jobtide("check", "--config", site.config).out) == is_pbs


def test_the_manuals_toy_scheduler_is_one_folder_and_one_line(site):
    page = (ROOT / "docs" / "architecture.md").read_text()
    output, code = re.search(r"```text\n(TOYQ.*?)```\s*```python\n(.*?)```", page, re.DOTALL).groups()
    shutil.copytree(ROOT / "pipeline", site.folder / "pipeline")
    (site.folder / "schemas").symlink_to(ROOT / "schemas")
    site.write("pipeline/jobtide/schedulers/toy/scheduler.py", code)
    site.write("pipeline/jobtide/schedulers/toy/__init__.py", "")
    folders = site.folder / "pipeline/jobtide/schedulers/folders.py"
    folders.write_text(folders.read_text().replace("FOLDERS = (", 'FOLDERS = ("toy", '))
    site.write("bin/toyq", f"#!/bin/sh\ncat <<END\n{output}2 done bo 1740819600 1740819600 1740823200 4\nEND").chmod(
        0o755
    )
    env = {
        "PYTHONPATH": f"{site.folder / 'pipeline'}:{ROOT / 'connectors'}",
        "PATH": f"{site.folder / 'bin'}:{os.environ['PATH']}",
    }
    site.configure('[[source]]\nname = "toy"\npreset = "toy"').run_until_idle(env=env)
    assert site.values("SELECT scheduler, job_id, state FROM jobs ORDER BY 2") == [
        ("toy", "1", "RUNNING"),
        ("toy", "2", "COMPLETED"),
    ]
    assert site.values("SELECT sum(gpu_hours) FROM gpu_allocations") == [(4,)]
