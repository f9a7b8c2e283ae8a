"""Lost, damaged and outdated files: `verify`, `backup`, and what `run` and `replay` make of them."""

import json
import random
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from jobtide.lake import commits, manifest
from jobtide.lake.layout import Lake
from jobtide.lake.writer import LakeWriter
from jobtide_connectors.wire import Message
from tests.support import simulation
from tests.support.kit import RECORDINGS, Site, jobtide, wait_for
from tests.support.simulation import T0

JOBS = simulation.history(random.Random(5), 60)
POLLS = [simulation.poll(JOBS, at, min_job_age=50) for at in range(T0, T0 + 1200, 40)]
TAILED = '[[source]]\nname = "polls"\ntail = "polls.txt"\n'


def feed(site, polls):
    with (site.folder / "polls.txt").open("a") as file:
        file.writelines(polls)
    result = site.start("--until-idle").wait(120)
    assert result == 0, site.log.read_text()
    return site


def rows(site):
    return site.values("SELECT event_id, type, occurred_at FROM events WHERE type NOT GLOB 'alert.*' ORDER BY ALL")


def verify(site, *options, status):
    result = jobtide("verify", "--lake", site.lake, "-o", "json", *options)
    assert result.status == status, result.out + result.err
    return {(row["file"], row["problem"]) for row in json.loads(result.out)}


def name(site, path):
    return str(path.relative_to(site.lake))


@pytest.fixture(scope="module")
def halfway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("halfway")
    shutil.move(feed(Site(folder / "used").configure(TAILED), POLLS[:8]).folder, folder / "kept")
    return Site(folder / "kept")


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return rows(feed(Site(tmp_path_factory.mktemp("whole")).configure(TAILED), POLLS))


@pytest.fixture
def used(halfway):
    """Always in the same folder, as the tailed file is known by its path."""
    yield (site := Site(shutil.copytree(halfway.folder, halfway.folder.with_name("used"))))
    site.close()
    shutil.rmtree(site.folder)


def delete(path):
    path.unlink()


def empty(path):
    path.write_bytes(b"")


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 3] ^= 1
    path.write_bytes(data)


def zero_first_page(path):
    with path.open("r+b") as file:
        file.write(bytes(4096))


def test_a_sound_lake(used):
    assert verify(used, status=0) == set()
    assert jobtide("verify", "--lake", used.folder / "nowhere").status == 1


@pytest.mark.parametrize("harm", [delete, empty, cut, flip])
@pytest.mark.parametrize("family", ["job", "gres"])
def test_a_lost_file_is_named_and_rebuilt(used, family, harm):
    before, [path] = used.sql(f"FROM {family}_events ORDER BY event_id"), Lake(used.lake).files(family)
    harm(path)
    assert verify(used, status=1) == {(name(used, path), "missing" if harm is delete else "damaged")}
    if harm is not flip:
        for command in (("report", "gpu-hours"), ("status",), ("sql", "SELECT 1")):
            assert "`jobtide verify`" in jobtide(*command, "--lake", used.lake).err
        assert jobtide("check", "--config", used.config).status == 1
    verify(used, "--repair", status=0)
    assert used.sql(f"FROM {family}_events ORDER BY event_id") == before
    assert "verify" not in jobtide("report", "gpu-hours", "--lake", used.lake).err


def test_repair_beside_a_running_pipeline(used, whole):
    used.log.unlink()
    process = used.start()
    wait_for(lambda: "running" in used.log.read_text())
    Lake(used.lake).files("job")[0].unlink()
    verify(used, "--repair", status=0)
    used.stop(process)
    assert rows(feed(used, POLLS[8:])) == whole


def test_repair_when_the_ledger_is_gone_too(used, whole):
    Lake(used.lake).files("job")[0].unlink()
    zero_first_page(Lake(used.lake).ledger)
    verify(used, "--repair", status=0)
    assert rows(feed(used, POLLS[8:])) == whole


def test_repair_invents_nothing_from_an_archive_that_begins_late(used):
    lake = Lake(used.lake)
    [first] = lake.raw.glob("*/*.zst")
    kept = set(feed(used, POLLS[8:]).ids())
    [events] = lake.files("job")
    first.unlink()
    events.unlink()
    left = verify(used, "--repair", status=1)
    assert {file.partition("/")[0] for file, _ in left} == {"raw", "job_events"}
    assert set(used.ids()) < kept and used.sql("FROM job_events")
    assert "may be incomplete" in jobtide("report", "gpu-hours", "--lake", used.lake).err
    verify(used, "--forget", status=0)
    assert "may be incomplete" not in jobtide("report", "gpu-hours", "--lake", used.lake).err


def test_repair_keeps_pseudonyms(site):
    site.write("key", "secret")
    feed(site.configure(f'pseudonym_key_file = "key"\n{TAILED}'), POLLS[:8])
    before = site.sql("FROM gres_events ORDER BY event_id")
    Lake(site.lake).files("gres")[0].unlink()
    assert "pseudonyms" in jobtide("verify", "--repair", "--lake", site.lake).err
    assert jobtide("verify", "--repair", "--config", site.config).status == 0
    assert site.sql("FROM gres_events ORDER BY event_id") == before


def test_a_copy_beside_a_file_is_not_counted(used):
    tables = ("jobs", "gpu_allocations", "job_events")
    before = [used.sql(f"FROM {table} ORDER BY ALL") for table in tables]
    for path in (used.lake / each for each in Lake(used.lake).names(tables)):
        shutil.copy(path, path.with_stem(f"{path.stem} (1)"))
    assert all(before) and [used.sql(f"FROM {table} ORDER BY ALL") for table in tables] == before


def test_a_copied_file_and_a_link_to_nothing(used):
    before, [path] = rows(used), Lake(used.lake).files("job")
    shutil.copy(path, copy := path.with_name("copy.parquet"))
    (link := path.with_name("link.parquet")).symlink_to("nowhere")
    assert used.sql("FROM jobs")
    assert verify(used, status=1) == {(name(used, copy), "unknown"), (name(used, link), "unknown")}
    verify(used, "--repair", status=0)
    assert rows(used) == before


@pytest.mark.parametrize("harm", [delete, cut])
def test_a_lost_manifest_costs_no_file(used, harm):
    before = rows(used)
    harm(used.lake / "manifest" / "2025-03.json")
    verify(used, status=1)
    verify(used, "--repair", status=0)
    assert rows(used) == before


@pytest.mark.parametrize("harm", [empty, cut, zero_first_page])
def test_a_damaged_ledger_is_rebuilt(used, whole, harm):
    harm(Lake(used.lake).ledger)
    assert rows(feed(used, POLLS[8:])) == whole
    assert "ledger.sqlite" in used.log.read_text()


@pytest.mark.parametrize("harm", [empty, cut, zero_first_page])
def test_damaged_alerts_are_named_and_stop_no_run(used, whole, harm):
    harm(path := used.lake / "state" / "alerts.sqlite")
    assert str(path) in jobtide("check", "--config", used.config, "-o", "csv").out
    assert verify(used, status=1) == {("state/alerts.sqlite", "damaged")}
    assert rows(feed(used, POLLS[8:])) == whole
    assert f"{path} is damaged" in used.log.read_text() and (used.lake / "state/damaged/alerts.sqlite").exists()


@pytest.mark.parametrize("harm", [empty, cut, zero_first_page])
def test_a_damaged_spool_is_named_with_what_to_do(used, whole, harm):
    harm(path := used.lake / "state" / "spool.sqlite")
    used.run_until_idle(status=1)
    assert f"{path} is damaged" in used.log.read_text() and "Traceback" not in used.log.read_text()
    assert str(path) in jobtide("check", "--config", used.config, "-o", "csv").out
    assert verify(used, status=1) == {("state/spool.sqlite", "damaged")}
    path.unlink()
    assert rows(feed(used, POLLS[8:])) == whole


@pytest.mark.parametrize("live", [False, True], ids=["tailed", "polled"])
def test_an_old_state_put_back(site, tmp_path, live):
    """A poll cannot be read again, so the old state would take the jobs that it last saw for vanished."""

    def run(place, polls):
        if not live:
            return feed(place.configure(TAILED), polls)
        place.ingest("".join(polls))
        return place

    run(site, POLLS[:6])
    shutil.copytree(site.lake / "state", tmp_path / "old")
    run(site, POLLS[6:16])
    shutil.rmtree(site.lake / "state")
    shutil.copytree(tmp_path / "old", site.lake / "state")
    assert rows(run(site, POLLS[16:])) == rows(run(Site(tmp_path / "calm"), POLLS))
    verify(site, status=0)


def test_damage_in_a_day_due_for_merging_stops_nothing(used, whole):
    lake = Lake(used.lake)
    [raw], [events] = lake.raw.glob("*/*.zst"), lake.files("job")
    cut(raw)
    events.with_name("000000000009-00000000.parquet").touch()
    events.with_name(".nfs0001").touch()
    assert rows(feed(used, POLLS[8:])) == whole
    assert used.log.read_text().count("is damaged, and was moved") == 2
    assert verify(used, status=1) == {(name(used, raw), "damaged")}
    copy = Site(used.folder / "replayed")
    result = jobtide("replay", copy.lake, "--lake", used.lake)
    assert result.status == 1 and raw.name in result.err
    late = {(str(job.job_id),) for job in JOBS if T0 + 320 < job.submit < T0 + 1100}
    assert late and late <= set(copy.values("SELECT job_id FROM jobs"))


@pytest.mark.parametrize("is_listed", [True, False])
def test_a_damaged_file_does_not_stop_the_alert_rules_from_catching_up(used, whole, is_listed):
    lake = Lake(used.lake)
    used.ingest(RECORDINGS / "workqueue" / "wq-transactions.log.gz")  # the alert role has not seen this commit
    path = lake.files("manager")[0]
    empty(path if is_listed else path.with_name("000000000001-00000000.parquet"))
    feed(used, POLLS[8:])
    assert "was moved to" in used.log.read_text()
    assert set(whole) <= set(rows(used))


def test_replaced_files_take_no_room_for_long(used):
    for poll in POLLS[8:11]:
        feed(used, [poll])
    assert list(used.lake.glob("replaced/*")) and not list(used.lake.glob("replaced/*_events*"))
    assert not [path for path in (used.lake / "state" / "scratch").rglob("*") if path.is_file()]
    commits.drop_replaced(Lake(used.lake), grace=1e-9)
    assert not list(used.lake.glob("replaced/*"))


def back_up(site, copy, status=0):
    result = jobtide("backup", copy.lake, "--lake", site.lake)
    assert result.status == status, result.err
    return result.err


def test_a_backup_is_a_lake_that_a_pipeline_goes_on_from(used, whole, tmp_path):
    copy = Site(tmp_path / "copy")
    back_up(used, copy)
    assert rows(copy) == rows(used) and verify(copy, status=0) == set()
    assert back_up(used, copy).startswith("0 new files")
    back_up(feed(used, POLLS[8:12]), copy)  # a merge has replaced files
    assert rows(copy) == rows(used) and verify(copy, status=0) == set()
    assert (copy.lake / "raw").stat().st_mode & 0o077 == (copy.lake / "state").stat().st_mode & 0o077 == 0
    shutil.rmtree(feed(used, POLLS[12:20]).lake)
    shutil.copytree(copy.lake, used.lake)
    assert rows(feed(used, POLLS[20:])) == whole


def test_backups_of_a_running_pipeline(site, whole, tmp_path):
    site.write("polls.txt", "")
    process, copy = site.configure(f'flush = "0.05s"\n{TAILED}').start(), Site(tmp_path / "copy")
    wait_for(lambda: "running" in site.log.read_text())
    for poll in POLLS[:20]:
        with (site.folder / "polls.txt").open("a") as file:
            file.write(poll)
        wait_for(lambda: Lake(site.lake).all_files())
        back_up(site, copy)
        verify(copy, status=0)
    site.stop(process)
    shutil.rmtree(site.lake)
    copy.lake.rename(site.lake)
    assert rows(feed(site, POLLS[20:])) == whole


def test_a_backup_does_not_follow_the_lake_into_damage(used, tmp_path):
    copy = Site(tmp_path / "copy")
    back_up(used, copy)
    before = rows(copy)
    flip(Lake(feed(used, POLLS[8:]).lake).files("job")[0])
    assert "missing or damaged" in back_up(used, copy, status=1)
    assert set(before) <= set(rows(copy))


def test_a_backup_names_a_lost_file_that_it_has(used, tmp_path):
    back_up(used, copy := Site(tmp_path / "copy"))
    before = rows(copy)
    (path := Lake(used.lake).files("job")[0]).unlink()
    assert str(path) in back_up(used, copy, status=1)
    assert rows(copy) == before


def test_a_backup_keeps_what_the_manifest_has_lost(used, tmp_path):
    back_up(used, copy := Site(tmp_path / "copy"))
    before = rows(copy)
    for path in Lake(used.lake).manifest.glob("*.json"):
        path.unlink()
    assert "not in the manifest" in back_up(used, copy, status=1)
    assert rows(copy) == before
    back_up(feed(used, POLLS[8:]), copy)  # the start writes the manifest again
    assert rows(copy) == rows(used)


@pytest.mark.parametrize("database", ["ledger.sqlite", "spool.sqlite", "alerts.sqlite"])
def test_a_backup_keeps_a_database_that_the_lake_has_lost_the_content_of(used, tmp_path, database):
    back_up(used, copy := Site(tmp_path / "copy"))
    before = (copy.lake / "state" / database).read_bytes()
    empty(used.lake / "state" / database)
    assert "it is empty" in back_up(used, copy, status=1)
    assert (copy.lake / "state" / database).read_bytes() == before


@pytest.mark.parametrize("moves", range(1, 4))
def test_an_old_state_put_back_after_a_commit_was_cut_short(site, tmp_path, monkeypatch, moves):
    def move(path, target):
        if "staging" not in path.parts:
            return shutil.move(path, target)
        if len(moved) == moves:
            raise OSError("the machine stops")
        return moved.append(shutil.move(path, target))

    log, moved = RECORDINGS / "workqueue" / "wq-transactions.log.gz", []
    site.ingest(POLLS[0])
    shutil.copytree(site.lake / "state", tmp_path / "old")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", move)
        site.ingest(log, status=1)
    shutil.rmtree(site.lake / "state")
    shutil.copytree(tmp_path / "old", site.lake / "state")
    site.ingest(log)
    (calm := Site(tmp_path / "calm")).ingest(POLLS[0], log)
    assert site.ids() == calm.ids()


def test_files_that_a_crash_kept_out_of_the_manifest_are_entered(site):
    with LakeWriter(lake := Lake(site.lake)) as writer:
        for _ in range(2):
            writer.add_raw(Message({"cluster": "c"}, b"poll"))
            writer.commit()
    manifest.update(lake, {name(site, max(lake.all_files(), key=lambda path: path.name)): None})
    verify(site, status=1)
    LakeWriter(lake).close()
    verify(site, status=0)


def test_a_merge_does_not_hide_a_copied_file(used):
    path = Lake(used.lake).files("job")[0]
    copy = shutil.copy(path, path.with_name("copy.parquet"))
    assert verify(feed(used, POLLS[8:]), status=1) == {(name(used, copy), "unknown")}


def test_a_lost_state_catches_up_when_the_polls_are_gone_too(used, whole):
    shutil.rmtree(used.lake / "state")
    used.write("polls.txt", "")
    assert rows(feed(used, POLLS[8:])) == whole


def test_a_backup_overwrites_nothing_else(used, halfway, tmp_path):
    other = Site(tmp_path / "other")
    other.ingest(POLLS[0])
    assert "neither empty nor a backup" in back_up(used, other, status=2)
    back_up(other, copy := Site(tmp_path / "copy"))
    assert "another lake" in back_up(used, copy, status=2)
    back_up(feed(used, POLLS[8:]), newer := Site(tmp_path / "newer"))
    assert "newer than the lake" in back_up(halfway, newer, status=2)
    assert "inside each other" in back_up(used, Site(used.lake / "inside"), status=2)


def test_damage_deep_in_the_ledger(used, whole):
    with closing(sqlite3.connect(path := Lake(used.lake).ledger)) as ledger:
        [(page,)] = ledger.execute("SELECT rootpage FROM sqlite_master WHERE name = 'ids'")
    with path.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(bytes(4096))
    used.write("polls.txt", "".join(POLLS))
    used.run_until_idle(status=1)
    assert "`jobtide verify`" in used.log.read_text()
    verify(used, "--repair", status=0)
    assert rows(feed(used, [])) == whole


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:-9])])
def test_a_file_lost_between_its_move_and_its_entry_in_the_manifest_is_rebuilt(new_site, site, monkeypatch, harm):
    def stop(*_):
        raise OSError("the machine stops")

    site.ingest(POLLS[0])
    before = set((lake := Lake(site.lake)).files("job"))
    with monkeypatch.context() as patch:
        patch.setattr("jobtide.lake.writer.manifest.update", lambda lake, changes: changes and stop())
        site.ingest(POLLS[1], status=1)
    [path] = set(lake.files("job")) - before
    harm(path)
    assert path.name in jobtide("verify", "--lake", site.lake).out
    assert jobtide("verify", "--repair", "--lake", site.lake).status == 0
    (calm := new_site()).ingest(*POLLS[:2])
    assert site.ids() == calm.ids()
