"""What a new user meets first: the demo, the config in the folder, progress and notices."""

import json
import os
import pty
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

from jobtide.cli import follow
from jobtide.consumer import subscribe
from tests.support.kit import EXAMPLES, PROGRAM, Site, jobtide

IN_THE_LAB = ("--tz", "UTC", "--cluster", "lab")


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    (site := Site(tmp_path_factory.mktemp("lab"))).ingest(
        *(EXAMPLES / name for name in ("slurm", "workqueue", "simulated-gpus", "simulated-logs")), options=IN_THE_LAB
    )
    return site


def test_the_demo_fits_one_screen(lab):
    command = ["sh", EXAMPLES / "demo.sh", Path(sys.executable).with_name("jobtide"), lab.lake]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stderr == "" and result.stdout.count("\n") <= 24
    assert all(
        words in result.stdout
        for words in ("NODE_FAIL", "unlucky", "physics", "simulated", "node gpu01 is DOWN: PSU failure")
    )
    assert "(simulated fault)" in result.stdout
    assert "GPU 1 of gpu01 fell off the bus (Xid 79, hardware) 2 s before this job failed\n" in result.stdout


@pytest.mark.parametrize(
    "command", [("report", "gpu-hours"), ("job", "26"), ("events",), ("sql", "FROM jobs ORDER BY ALL")]
)
def test_reading_commands_follow_the_config_even_if_there_is_a_lake_here(lab, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    Path("jobtide.toml").write_text(f'lake = "{lab.lake}"')
    expected = jobtide(*command, "--lake", lab.lake).out
    assert expected.count("\n") > 2 and jobtide(*command).out == expected
    Path("lake").mkdir()
    assert jobtide(*command).out == expected


def test_gaps_take_one_line(lab):
    [notice] = jobtide("report", "gpu-hours", "--lake", lab.lake).err.splitlines()
    assert f"{len(lab.sql('FROM gaps'))} gaps" in notice


@pytest.mark.parametrize(
    "options", [("--cluster", "LAB"), ("--type", "GRES,job.van*"), ("--user", "bo"), ("--job", "26")]
)
def test_following_selects_the_same_events_as_listing(lab, monkeypatch, options):
    monkeypatch.setattr(follow, "subscribe", partial(subscribe, follow=False))
    monkeypatch.setattr(follow.signal, "signal", lambda *_: None)
    followed = jobtide("events", "--follow", "--lake", lab.lake, *options).out.splitlines()
    listed = sorted(event["event_id"] for event in lab.events(*options))
    assert listed and sorted(json.loads(line)["event_id"] for line in followed) == listed


@pytest.mark.parametrize(
    ("command", "label"), [("ingest", "reading"), ("replay", "replaying"), ("verify", "verifying")]
)
def test_long_commands_show_progress_on_a_terminal(lab, tmp_path, command, label):
    arguments = {"ingest": [EXAMPLES / "slurm" / "sacct.txt", *IN_THE_LAB], "replay": [tmp_path / "new"], "verify": []}
    ours, theirs = pty.openpty()
    env, shown = os.environ | {"TERM": "xterm"}, b""
    with subprocess.Popen([*PROGRAM, command, *arguments[command], "--lake", lab.lake], stderr=theirs, env=env):
        os.close(theirs)
        with suppress(OSError):  # Linux ends a terminal's output with an error
            while block := os.read(ours, 4096):
                shown += block
    os.close(ours)
    assert label.encode() in shown
