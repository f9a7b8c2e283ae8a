"""Reloading on SIGHUP, and settings that cannot work."""

import asyncio
import os
import signal
import socket
import subprocess
import threading
import time

import pytest

from jobtide.runtime import roles
from jobtide.service.lifecycle import Signals, to_completion
from tests.support.kit import PROGRAM, jobtide, wait_for
from tests.support.simulation import T0, Attempt, poll, polls


def source(name):
    return f'[[source]]\nname = "{name}"\ncluster = "{name}"\ntail = "{name}.txt"\n'


def test_sighup_takes_a_sound_config_and_keeps_the_old_one_otherwise(site):
    def lands(cluster, job_id):
        with (site.folder / f"{cluster}.txt").open("a") as file:
            file.write(poll([Attempt(job_id, T0)], T0 + job_id))
        wait_for(lambda: (cluster, str(job_id)) in site.values("SELECT cluster, job_id FROM jobs"))

    def reload(config, words):
        before = site.log.read_text().count(words)
        site.configure(f'flush = "0.2s"\n{config}')
        process.send_signal(signal.SIGHUP)
        wait_for(lambda: site.log.read_text().count(words) > before)

    process = site.configure(f'flush = "0.2s"\n{source("north")}').start()
    lands("north", 1)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = f'metrics = "127.0.0.1:{taken.getsockname()[1]}"'
        for wrong in ("flsh = 3", "[[source", 'lake = "s3://bucket/lake"', 'pseudonym_key_file = "none"', port):
            reload(f"{wrong}\n{source('north')}", "is not reloaded")
    lands("north", 2)
    reload(source("north") + source("south"), "reloading the config")
    process.send_signal(signal.SIGHUP)  # while it starts again
    lands("south", 3)
    lands("north", 4)
    wait_for(lambda: time_to_stop(site))
    site.stop(process)
    assert len(site.ids()) == len(set(site.ids())) and "Traceback" not in site.log.read_text()


def time_to_stop(site):
    log = site.log.read_text()
    return log.count("running connect") == log.count("reloading the config") + 1


@pytest.mark.parametrize("url", ["s3://bucket/lake", "hdfs://namenode/lake", "gs://bucket"])
def test_a_lake_in_object_storage_is_refused(site, url, monkeypatch):
    monkeypatch.chdir(site.folder)
    site.configure(f'lake = "{url}"\n{source("north")}')
    for command in (("check",), ("run", "--until-idle"), ("sql", "SELECT 1", "--lake", url), ("backup", url)):
        result = subprocess.run([*PROGRAM, *command], capture_output=True, text=True)
        assert result.returncode == 2 and "a lake is a folder" in result.stderr, command
    assert [path.name for path in site.folder.iterdir()] == ["jobtide.toml"]


@pytest.mark.parametrize("value", ["1G", "0", "-1", "1.5"])
def test_a_snapshot_limit_that_is_no_number(site, value):
    command = [*PROGRAM, "ingest", site.write("poll.txt", poll([Attempt(1, T0)], T0)), "--lake", site.lake]
    result = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"JOBTIDE_MAX_SNAPSHOT_MIB": value}
    )
    assert result.returncode == 2 and result.stderr.startswith(f"jobtide: JOBTIDE_MAX_SNAPSHOT_MIB is '{value}'")


def test_a_message_about_the_limit_names_its_setting(site):
    text = poll([Attempt(number, T0) for number in range(3000)], T0)
    command = [*PROGRAM, "ingest", site.write("poll.txt", text), "--lake", site.lake]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"JOBTIDE_MAX_SNAPSHOT_MIB": "1"})
    assert "limit of 1 MiB" in result.stderr and "JOBTIDE_MAX_SNAPSHOT_MIB" in result.stderr
    assert jobtide("verify", "--lake", site.lake).status == 0


def test_an_ingest_beside_the_config_keeps_the_lakes_pseudonyms_and_mode_and_a_backup_its_mode(site, monkeypatch):
    site.configure('lake_mode = "0710"\npseudonym_key_file = "key"').write("key", "0123456789abcdef")
    monkeypatch.chdir(site.folder)
    assert jobtide("ingest", site.write("poll", polls([Attempt(1)], 5))).status == 0
    assert site.values("SELECT user_name[:2] FROM jobs") == [("u-",)]
    assert jobtide("backup", "copy").status == 0
    assert {(site.folder / name).stat().st_mode & 0o777 for name in ("lake", "copy")} == {0o710}


def test_a_role_that_fails_waits_for_the_write_that_is_under_way():
    began, finished = threading.Event(), []

    def write():
        began.set()
        finished.append(time.sleep(0.3))

    async def fail(_):
        await asyncio.to_thread(began.wait)
        raise OSError("No space left on device")

    async def supervise():
        with pytest.raises(OSError, match="No space"):
            stages = [fail, lambda _: to_completion(write)]
            await roles._supervise(stages, 1, Signals(bool), until_idle=False, first_ends_itself=True)
        return len(finished)

    assert asyncio.run(supervise()) == 1
