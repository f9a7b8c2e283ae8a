"""Which lake a command uses, whose key it takes, and who can read it and its copies."""

import asyncio
import os
import shutil
import stat
import subprocess
from pathlib import Path

import msgspec
import pytest

import jobtide as api
from jobtide.cli.options import settings_to_write
from jobtide.consumer import subscribe
from jobtide.core.privacy import fingerprint, pseudonym
from jobtide.kafka import checkpoint
from jobtide.kafka.partition import Envelope, Partition
from jobtide.lake import rules
from jobtide.lake.layout import Lake
from jobtide.service.counters import Counters
from jobtide_connectors.broker import Broker
from jobtide_connectors.errors import UsageError
from tests.support import billing, iceberg
from tests.support.kit import PROGRAM, Site, jobtide, unavailable
from tests.support.simulation import T0, Attempt, sacct

KEY = "0123456789abcdef"
KEYED = 'pseudonym_key_file = "key"\n'


def job(number, user="ana"):
    return sacct([Attempt(number, T0, T0, T0 + 3600, user=user, gpus={"g1": [0]})])


def with_config(site):
    return "--tz", "UTC", "--config", site.config


def users(site):
    return {name for (name,) in site.values("SELECT user_name FROM job_events UNION SELECT user_name FROM jobs")}


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.mark.parametrize(
    ("written", "config", "lake", "file", "used"),
    [
        (None, None, None, None, "lake"),
        (None, None, "other", None, "other"),
        ("", None, None, "jobtide.toml", "lake"),
        ('lake = "data"', None, None, "jobtide.toml", "data"),
        ('lake = "data"', None, "etc/../data", "jobtide.toml", "etc/../data"),
        ('lake = "data"', None, "lake", None, "lake"),
        ('lake = "data"', "etc/site.toml", None, "etc/site.toml", "etc/lake"),
        ('lake = "data"', "etc/site.toml", "other", "etc/site.toml", "other"),
    ],
)
def test_the_flag_then_the_config_here_then_the_lake_here(site, monkeypatch, written, config, lake, file, used):
    monkeypatch.chdir(site.folder)
    site.write("etc/site.toml", "")
    if written is not None:
        site.configure(written)
    before = set(site.folder.rglob("*"))
    settings = settings_to_write(config and Path(config), lake and Path(lake))
    assert (settings.file, settings.lake) == (file and Path(file), Path(used))
    assert set(site.folder.rglob("*")) == before


def test_writers_readers_and_programs_agree_on_the_lake(site, monkeypatch):
    site.ingest(job(1))
    monkeypatch.chdir(site.configure('lake = "data"').folder)
    assert jobtide("ingest", site.write("two", job(2)), "--tz", "UTC").status == jobtide("replay", "new").status == 0
    assert jobtide("backup", "copy").status == 0
    for options in ((), ("--lake", "new"), ("--lake", "copy")):
        assert jobtide("sql", "SELECT job_id FROM jobs", *options).out.split() == ["job_id", "2"]
    assert api.connect().sql("SELECT job_id FROM jobs").fetchall() == [("2",)]
    assert {event.job_id for event in subscribe("job", follow=False)} == {"2"}
    assert site.values("SELECT job_id FROM jobs") == [("1",)]
    for command in (["check"], ["publish"], ["reconcile", "--since", "1d"]):
        result = jobtide(*command, "--lake", "lake")
        assert result.status == 2 and "names another lake" in result.err


@pytest.mark.parametrize("has_record", [True, False], ids=["recorded", "of an earlier release"])
@pytest.mark.parametrize(
    ("other", "words"), [("", "has pseudonyms"), ('pseudonym_key_file = "wrong"', "another key")], ids=["none", "wrong"]
)
def test_no_command_writes_names_without_the_lakes_key(site, has_record, other, words):
    site.write("key", KEY), site.write("wrong", KEY[::-1])
    site.configure(KEYED).ingest(job(1), options=with_config(site))
    assert KEY not in Lake(site.lake).pseudonyms.read_text()
    if not has_record:
        Lake(site.lake).pseudonyms.unlink()
    Lake(site.lake).files("gres")[0].unlink()
    config = site.write("other.toml", f'{other}\n[[source]]\nname = "a"\ncommand = ["true", "{{since}}"]')
    for command in (
        ["ingest", site.write("two", job(2, "bo"))],
        ["replay", site.folder / "new"],
        ["reconcile", "--since", "1d"],
        ["verify", "--repair"],
        ["forget", "ana", "--yes"],
        ["alerts", "silence", "--for", "1h", "--match", "user_name=ana"],
    ):
        result = jobtide(*command, "--config", config)
        assert result.status == 2 and words in result.err, command
    assert not (site.folder / "new").exists()
    site.ingest(job(2, "bo"), options=with_config(site))
    assert users(site) == {pseudonym(name, KEY.encode()) for name in ("ana", "bo")}


def test_a_lake_knows_its_key_before_its_first_job_and_so_does_its_backup(site):
    site.write("key", KEY)
    site.configure(KEYED).run_until_idle()
    site.configure("").run_until_idle(status=2)
    copy = Site(site.folder / "copy")
    assert jobtide("backup", copy.lake, "--lake", site.lake).status == 0
    for each in (site, copy):
        assert "has pseudonyms" in each.ingest(job(1), status=2).err and not users(each)


@pytest.mark.parametrize("has_record", [True, False])
def test_a_lake_can_start_to_use_a_key_and_only_a_replay_can_drop_it(site, has_record):
    site.write("key", KEY)
    site.ingest(job(1))
    for number, user in enumerate(["bo", "ana"], 2):
        if not has_record:
            Lake(site.lake).pseudonyms.unlink()
        site.configure(KEYED).ingest(job(number, user), options=with_config(site))
    if not has_record:
        Lake(site.lake).pseudonyms.unlink()
    site.ingest(job(4), status=2)
    assert users(site) == {"ana", *(pseudonym(name, KEY.encode()) for name in ("ana", "bo"))}
    plain = Site(site.folder / "plain")
    assert jobtide("replay", plain.lake, "--lake", site.lake, "--rekey").status == 0
    plain.ingest(job(4, "cy"))
    assert users(plain) == {"ana", "bo", "cy"}


def test_a_key_is_not_taken_while_a_pipeline_stores_real_names(site):
    site.ingest(job(1))
    with (lake := Lake(site.lake)).lock("processor"), pytest.raises(UsageError, match="stores real names"):
        rules.record(lake, KEY.encode())
    site.ingest(job(2))


@pytest.mark.parametrize("key", [None, b"another"])
def test_a_worker_on_kafka_refuses_a_state_that_had_another_key(tmp_path, key):
    state = msgspec.msgpack.encode(Envelope(0, b"", key_fingerprint=fingerprint(KEY.encode())))
    partition = Partition(0, Broker("127.0.0.1:1", "t"), None, key, Counters(), tmp_path)
    with pytest.raises(UsageError, match="have pseudonyms"):
        asyncio.run(partition.restore(checkpoint.records(0, 5, state, None)[1]))


@pytest.mark.long
def test_a_sink_without_the_key_learns_of_it_from_the_worker(new_site, kafka):
    worker, sink = new_site(), new_site().configure(KEYED, kafka)
    worker.write("key", KEY), worker.write("sacct.txt", job(1))
    worker.configure(KEYED + '[[source]]\nname = "a"\ntail = "sacct.txt"\ntz = "UTC"', kafka)
    worker.run_until_idle("--role", "connect", "--role", "process")
    sink.run_until_idle("--role", "sink")
    sink.ingest(job(2), status=2)
    assert users(sink) == {pseudonym("ana", KEY.encode())}
    worker.write("more.txt", job(3))
    worker.configure('lake = "elsewhere"\n[[source]]\nname = "a"\ntail = "more.txt"\ntz = "UTC"', kafka)
    worker.run_until_idle("--role", "connect", "--role", "process", status=2)
    assert "give this worker their key" in worker.log.read_text()


@pytest.mark.parametrize(("of_lake", "of_copies"), [(0o700, 0o700), (0o750, 0o750), (0o755, 0o700)])
def test_copies_are_closed_to_other_users_and_the_lake_keeps_its_mode(site, monkeypatch, of_lake, of_copies):
    monkeypatch.chdir(site.configure("[[rate]]\ngpu_hour = 1\n" + iceberg.local()).folder)
    monkeypatch.setattr("jobtide.iceberg.records.RECORDS", [])
    site.ingest(job(1))
    assert mode(site.lake) == 0o700
    site.lake.chmod(of_lake)
    site.ingest(job(2))
    billing.run(site, "statement", "close", "2025-03")
    Path("mounted/lost+found").mkdir(parents=True), Path("empty").mkdir(), site.write("www/index.html", "")
    commands = ["replay new", "replay empty", "backup fresh", "backup mounted", "publish", "views lake.duckdb"]
    for command in (*commands, "statement show 2025-03 --pages pages", "statement show 2025-03 --pages www"):
        assert jobtide(*command.split()).status == 0, command
    assert {mode(Path(name)) for name in ("new", "empty", "fresh", "mounted", "warehouse", "pages")} == {of_copies}
    files = [Path("catalog.db"), Path("lake.duckdb"), *Path("www").glob("2025*")]
    assert len(files) > 2 and set(map(mode, files)) == {of_copies & 0o666}
    assert (mode(site.lake), mode(Path("www"))) == (of_lake, 0o755)


def test_a_new_lake_closes_the_folder_that_it_is_given_unless_that_has_other_uses(new_site):
    empty, shared, of_group = new_site(), new_site(), new_site()
    empty.lake.mkdir(), shared.write("lake/project/notes", ""), of_group.lake.mkdir(0o750)
    empty.ingest(job(1)), of_group.ingest(job(1))
    assert "holds other folders" in shared.ingest(job(1), status=2).err
    assert [mode(each.lake) for each in (empty, shared, of_group)] == [0o700, 0o755, 0o750]


def test_an_earlier_backup_is_closed_once_its_lake_is(site):
    site.ingest(job(1))
    copy = site.folder / "copy"
    for of_lake, expected in ((0o755, 0o700), (0o755, 0o755), (0o700, 0o700)):
        site.lake.chmod(of_lake)
        assert jobtide("backup", copy, "--lake", site.lake).status == 0
        assert mode(copy) == expected
        copy.chmod(0o755)


@pytest.mark.parametrize("has_manifest", [True, False])
def test_a_lake_on_a_read_only_mount_is_verified_and_backed_up(site, has_manifest):
    def on_mount(*arguments):
        script = 'mount --bind -o ro "$0" "$0" && exec "$@" --lake "$0"'
        command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, site.lake, *PROGRAM, *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    if not shutil.which("unshare"):
        unavailable("unshare is not installed")
    site.ingest(job(1))
    assert list(subscribe("job", lake=site.lake, group="bills", follow=False))
    if not has_manifest:
        shutil.rmtree(site.lake / "manifest")
    copy = Site(site.folder / "copy")
    for result in (on_mount("verify"), on_mount("backup", copy.lake)):
        assert result.returncode == 0, result.stderr
    assert copy.ids() == site.ids() and jobtide("verify", "--lake", copy.lake).status == 0
    assert not list(subscribe("job", lake=copy.lake, group="bills", follow=False))
    if has_manifest:
        (lost := Lake(site.lake).files("job")[0]).unlink()
        assert lost.name in on_mount("verify").stdout and "read-only" in on_mount("verify", "--repair").stderr
