"""A slip with `ingest` is refused before anything is stored, or can be taken back."""

import asyncio
import random
import shutil
import signal
import subprocess
import sys
from datetime import datetime
from functools import partial

import msgspec
import pytest

from jobtide.config.settings import load_config
from jobtide.ingest.importing import Importing
from jobtide.ingest.new_sources import check_is_new
from jobtide.lake import archive
from jobtide.lake.layout import Lake
from jobtide.runtime.connect import template_for
from jobtide.runtime.gate import Gate, Gates
from jobtide_connectors.errors import UsageError
from jobtide_connectors.poll import Answer, Poll
from jobtide_connectors.poller import Poller
from jobtide_connectors.spool import Spool
from jobtide_connectors.tail import Tail
from jobtide_connectors.window import Window
from tests.changes.test_properties import voices
from tests.support import simulation
from tests.support.kit import EXAMPLES, ROOT, jobtide, wait_for
from tests.support.simulation import T0, Attempt

HEADER = "JobID|JobIDRaw|JobName|User|Account|State|Submit|Start|End|NodeList|AllocTRES\n"
HOURS = "SELECT coalesce(sum(gpu_hours), 0) FROM gpu_allocations"
TABLES = ("job_events", "gres_events", "node_events", "source_events", "stored_jobs", "gpu_allocations", "job_sources")


def export(*days, user="ana"):
    """One job of one GPU-hour on each of these days of March 2025."""
    row = (
        "{0}|{0}|j|{1}|phys|COMPLETED|2025-03-0{0}T09:00:00|2025-03-0{0}T10:00:00|2025-03-0{0}T11:00:00|g1|gres/gpu=1\n"
    )
    return HEADER + "".join(row.format(day, user) for day in days)


def imports(site):
    return site._rows("imports")


def undo(site, number, *options):
    result = jobtide("undo", imports(site)[number]["id"], "--yes", *(options or ("--lake", site.lake)))
    assert result.status == 0, result.err


def tables(site):
    return {table: site.sql(f"FROM {table} ORDER BY ALL") for table in TABLES}


def files(site):
    return {path: path.read_bytes() for path in Lake(site.lake).all_files()}


def test_imports_lists_each_ingest(site):
    first, second = site.write("a.txt", export(1, 2)), site.write("b.txt", export(3))
    site.ingest(first, options=("--tz", "Europe/Oslo", "--cluster", "hpc"))
    site.ingest(first, second, options=())
    rows = [(row["files"], row["cluster"], row["zone"], row["events"]) for row in imports(site)]
    # Each job gives job.seen, gres.allocated and gres.released.
    assert rows == [([str(first)], "hpc", "Europe/Oslo", 6), ([str(first), str(second)], "hpc", "Europe/Oslo", 3)]
    assert site.values("SELECT DISTINCT cluster, hour(started_at) FROM jobs") == [("hpc", 9)]


@pytest.mark.parametrize(
    ("first", "second", "advice"),
    [
        (("--tz", "UTC"), ("--tz", "America/New_York"), "in UTC, and not in America/New_York"),
        ((), ("--tz", "Pacific/Chatham"), "wrong time zone"),
        (
            ("--tz", "UTC", "--cluster", "hpc"),
            ("--cluster", "other", "--tz", "UTC"),
            "in the cluster hpc, with the same times",
        ),
        (("--tz", "UTC"), ("--cluster", "hpc", "--tz", "Asia/Kolkata"), "5 h 30 min later"),
    ],
)
def test_the_same_jobs_are_refused_under_another_zone_or_cluster(site, first, second, advice):
    site.ingest(export(1, 2), options=first)
    before = files(site)
    assert advice in site.ingest(export(2, 3), options=second, status=2).err
    assert files(site) == before and len(imports(site)) == 1
    undo(site, 0)
    site.ingest(export(1, 2, 3), options=second)
    assert site.values(HOURS) == [(3,)]


def test_a_config_that_contradicts_the_lakes_zone_is_not_passed_over(site):
    site.ingest(export(1), options=("--tz", "America/New_York"))
    site.configure('[[source]]\nname = "s"\ntail = "none"\ntz = "Europe/Berlin"')
    refusal = site.ingest(export(2), options=("--config", site.config, "--force"), status=2).err
    assert "as the config says" in refusal and imports(site)[0]["id"] in refusal
    site.ingest(export(2), options=("--config", site.config, "--tz", "America/New_York"))
    assert site.values("SELECT DISTINCT hour(started_at) FROM jobs") == [(15,)]


def test_a_cluster_in_another_letter_case_is_a_slip(site):
    site.ingest(export(1), options=("--cluster", "hpc"))
    assert "is called hpc" in site.ingest(export(2), options=("--cluster", "HPC"), status=2).err
    site.configure(f'[[source]]\nname = "s"\ncluster = "HPC"\ntail = "{site.write("b.txt", export(2))}"')
    assert "is called hpc" in jobtide("run", "--until-idle", "--config", site.config).err


@pytest.mark.parametrize("slip", [("--cluster", "other", "--tz", "UTC"), ("--cluster", "other", "--tz", "Asia/Tokyo")])
def test_jobs_that_have_expired_do_not_enter_twice_either(site, slip):
    config = ("--config", site.configure('keep_jobs = "30d"').config)
    site.ingest(export(1, 2), options=("--tz", "UTC", *config))
    assert not site.values("FROM jobs")
    assert "the lake has 2 of these jobs" in site.ingest(export(1, 2, 3), options=(*slip, *config), status=2).err
    site.ingest(export(1, 2).replace("\n1|1|", "\n7|7|").replace("\n2|2|", "\n8|8|"), options=(*slip, *config))


def test_undo_names_the_imports_that_keep_its_jobs_or_its_zone(site, monkeypatch):
    wrong = site.write("a.txt", export(1, 2))
    site.ingest(wrong, options=("--tz", "America/New_York"))
    site.ingest(export(3), options=())
    site.ingest(wrong, options=("--tz", "UTC", "--force"))
    first, inherited, repeated = (row["id"] for row in imports(site))
    monkeypatch.setattr(sys.stdin, "readline", lambda: "n\n", raising=False)
    result = jobtide("undo", first, "--lake", site.lake)
    assert f"until that is also undone: {repeated}" in result.err and f"also undo {inherited}" in result.err
    assert "attempts with other times 2" in " ".join(result.out.split())


def test_two_real_clusters_may_have_like_ids(site):
    site.ingest(export(1, 2), options=("--tz", "UTC", "--cluster", "a"))
    site.ingest(export(1, 2, user="bo"), options=("--tz", "UTC", "--cluster", "b"))
    site.ingest(export(1, 2), options=("--tz", "UTC", "--cluster", "c", "--force"))
    assert "one of the lake's (a, b, c)" in site.ingest(export(3), status=2).err
    assert site.values(HOURS) == [(6,)]


def test_another_zone_is_no_fault_where_the_times_have_their_own(site):
    site.ingest(export(1))
    site.ingest(f"JobID|State|Submit|Start|End\n9|FAILED|{T0}|{T0}|{T0 + 5}\n", options=("--tz", "Asia/Tokyo"))
    assert site.values("SELECT epoch(started_at) FROM jobs WHERE job_id = '9'") == [(T0,)]


def test_a_dry_run_says_what_would_be_added_and_stores_nothing(site):
    def dry_run(*days):
        [row] = msgspec.json.decode(site.ingest(export(*days), options=("--tz", "UTC", "--dry-run", "-o", "json")).out)
        return row

    first = dry_run(1, 2)
    assert not site.lake.exists()
    assert (first["format"], first["cluster"], first["zone"]) == ("sacct", "default", "UTC")
    assert (first["since"], first["until"]) == ("2025-03-01T09:00:00Z", "2025-03-02T11:00:00Z")
    site.ingest(export(1, 2))
    before, longer = files(site), dry_run(1, 2, 3)
    assert [(row["jobs"], row["new_jobs"], row["gpu_hours"]) for row in (first, longer)] == [(2, 2, 2), (3, 1, 1)]
    assert files(site) == before and len(imports(site)) == 1


def test_undo_shows_the_change_and_asks_first(site, monkeypatch):
    site.ingest(export(1))
    site.ingest(export(1, 2, 3))
    monkeypatch.setattr(sys.stdin, "readline", lambda: "n\n", raising=False)
    result = jobtide("undo", imports(site)[1]["id"], "--lake", site.lake)
    assert result.status == 1 and site.values(HOURS) == [(3,)]
    assert {("attempts", "-2"), ("gpu_hours", "-2")} <= {tuple(line.split()) for line in result.out.splitlines()}


@pytest.mark.parametrize("seed", range(4))
def test_after_any_imports_and_undos_the_lake_is_as_if_the_undone_had_never_run(new_site, seed):
    pick, site, clean = random.Random(seed), new_site(), new_site()
    texts = voices(simulation.history(pick, 12), pick)
    inputs = [site.write(name, text) for name, text in texts.items()] + [EXAMPLES / "slurm" / "nodes.txt.gz"]
    kept = []
    for _ in range(8):
        if len(kept) > 1 and pick.random() < 0.4:
            undo(site, number := pick.randrange(len(kept)))
            del kept[number]
        else:
            kept.append(pick.sample(inputs, pick.randint(1, 3)))
            site.ingest(*kept[-1])
    undo(site, 0)
    for paths in kept[1:]:
        clean.ingest(*paths)
    assert [row["events"] for row in imports(site)] == [row["events"] for row in imports(clean)]
    replayed = new_site()
    assert jobtide("replay", replayed.lake, "--lake", site.lake).status == int(len(kept) == 1)
    assert timeless(site) == timeless(clean) == timeless(replayed)
    for each in (site, clean):  # the states are alike too
        each.ingest(*inputs)
    assert timeless(site) == timeless(clean) and jobtide("verify", "--lake", site.lake).status == 0


def timeless(site):
    """The end of an import, at which late polls are settled, is dated by the clock."""
    clocked = ("observed_at", "changed_at")
    rows = {table: site.sql(f"FROM {table}") for table in TABLES}
    return {
        table: sorted(str({name: row[name] for name in row if name not in clocked}) for row in found)
        for table, found in rows.items()
    }


def test_an_undone_import_leaves_no_trace_in_the_archive_or_a_backup(site):
    site.ingest(export(1))
    site.ingest(export(2, user="stranger"))
    assert jobtide("backup", site.folder / "copy", "--lake", site.lake).status == 0
    undo(site, 1)
    assert jobtide("backup", site.folder / "copy", "--lake", site.lake).status == 0
    for lake in map(Lake, (site.lake, site.folder / "copy")):
        assert b"stranger" not in b"".join(each.value for each in archive.read_on(archive.files(lake), pytest.fail))
        assert len(msgspec.json.decode(jobtide("imports", "--lake", lake.root, "-o", "json").out)) == 1


def test_a_closed_month_is_adjusted(site):
    site.configure("[[rate]]\ngpu_hour = 2").ingest(export(1))
    site.ingest(export(2, 3))
    assert jobtide("statement", "close", "2025-03", "--config", site.config).status == 0
    undo(site, 1)
    assert jobtide("statement", "close", "2025-04", "--config", site.config).status == 0
    assert site.values("SELECT statement, sum(charge)::INT FROM statement_lines GROUP BY 1 ORDER BY 1") == [
        ("2025-03", 6),
        ("2025-04", -4),
    ]


def test_what_only_expired_raw_files_said_of_a_job_stays(site):
    running = Attempt(1, T0, T0 + 10, T0 + 3610, gpus={"g1": [0]})
    site.ingest(simulation.polls([running], 20, 50))
    before = site.sql("FROM jobs"), site.ids()
    shutil.rmtree(site.lake / "raw")
    assert jobtide("verify", "--forget", "--lake", site.lake).status == 0
    site.ingest(simulation.sacct([running]))
    undo(site, 0)
    assert (site.sql("FROM jobs"), site.ids()) == before
    site.ingest(simulation.sacct([running]))
    assert site.values("SELECT state FROM jobs") == [("COMPLETED",)] and site.values(HOURS) == [(1,)]


@pytest.mark.parametrize("step", ["writer:LakeWriter._record", "writer:LakeWriter._publish", "commits:_remove"])
def test_an_undo_that_is_killed_is_whole_or_can_be_run_again(new_site, step):
    site, clean = new_site(), new_site()
    first, wrong = site.write("a", export(1)), site.write("b", export(1, 2, 3))
    clean.ingest(first)
    site.ingest(first)
    site.ingest(wrong)
    module, name = step.split(":")
    script = f"""
import os, sys
from jobtide.cli.app import execute
from jobtide.lake import {module}
original = {module}.{name}
def killing(*arguments):
    if any(Path(sys.argv[-1]).glob("state/staging/*/undone")):
        os.kill(os.getpid(), 9)
    return original(*arguments)
from pathlib import Path
{module}.{name} = killing
execute(sys.argv[1:])
"""
    command = [sys.executable, "-c", script, "undo", imports(site)[1]["id"], "--yes", "--lake", site.lake]
    assert subprocess.run(command, cwd=ROOT).returncode == -signal.SIGKILL
    site.ingest(first)
    if str(wrong) in imports(site)[1]["files"]:
        undo(site, 1)
    assert tables(site) == tables(clean) and jobtide("verify", "--lake", site.lake).status == 0


def test_beside_a_running_pipeline_rejects_are_reported_and_an_import_can_be_undone(site):
    live = site.write("live.txt", export(1))
    process = site.configure('flush = "0.2s"\n[[source]]\nname = "a"\ntail = "live.txt"\ntz = "UTC"').start()
    wait_for(lambda: site.lake.exists() and site.values(HOURS) == [(1,)])
    said = site.ingest(
        export(1, 2, 3) + "4|4|j|ana|phys|COMPLETED|bad|bad|bad|g1|\n", options=("--config", site.config), status=1
    ).err
    assert "handed to the running pipeline, 1 reject" in said and site.values(HOURS) == [(3,)]
    undo(site, 0, "--config", site.config)
    assert site.values(HOURS) == [(1,)]
    live.write_text(export(1, 2))
    wait_for(lambda: site.values(HOURS) == [(2,)])
    site.stop(process)


def test_on_kafka_an_undo_reaches_the_workers(site, kafka):
    site.configure("", kafka)
    options = ("--tz", "UTC", "--config", site.config)
    site.ingest(export(1), options=options)
    site.ingest(export(1, 2).replace("gpu=1", "gpu=4"), options=options)
    site.run_until_idle()
    assert site.values(HOURS) == [(8,)]
    site.ingest(export(3), options=options)
    assert "still on its way" in jobtide("undo", imports(site)[1]["id"], "--yes", "--config", site.config).err
    site.run_until_idle()
    undo(site, 1, "--config", site.config)
    assert site.values(HOURS) == [(2,)]
    site.ingest(export(2), options=options)
    site.run_until_idle()
    assert site.values("SELECT job_id, gpus FROM jobs ORDER BY 1") == [("1", 1), ("2", 1), ("3", 1)]
    assert site.types("--job", "2") == site.types("--job", "3")


def test_on_kafka_an_undo_needs_no_role_to_stop(site, kafka):
    queue = site.write("queue.txt", export(1))
    source = f'[[source]]\nname = "a"\ncommand = ["cat", "{queue}"]\nformat = "sacct"\nevery = "12s"\ntz = "UTC"'
    site.configure(f'flush = "0.5s"\n{source}', kafka)
    seldom = site.write("worker.toml", site.config.read_text().replace('"0.5s"', '"1h"'))  # so its offsets lag
    others = site.start("--role", "connect", "--role", "process", "--config", seldom)
    sink = site.start("--role", "sink")
    wait_for(lambda: site.lake.exists() and site.values(HOURS) == [(1,)], 120)
    site.ingest(export(1, 2).replace("gpu=1", "gpu=4"), options=("--tz", "UTC", "--config", site.config))
    wait_for(lambda: site.values(HOURS) == [(8,)] and imports(site), 120)
    undo(site, 0, "--config", site.config)
    assert site.values(HOURS) == [(1,)]
    site.write("queue.txt", export(1, 2))
    wait_for(lambda: site.values(HOURS) == [(2,)], 120)
    assert site.types("--job", "2") == site.types("--job", "1")
    site.stop(others)
    site.stop(sink)


def test_on_kafka_an_import_that_is_still_on_its_way_counts_too(site, kafka):
    options = ("--config", site.configure("", kafka).config, "--tz", "UTC", "--cluster")
    site.ingest(export(1, 2), options=(*options, "hpc"))
    assert "in the cluster hpc" in site.ingest(export(2), options=(*options, "hcp"), status=2).err
    site.ingest(export(2, 3), options=(*options, "hpc"))


def test_run_refuses_a_source_in_another_zone_than_an_import(site):
    site.ingest(export(1, 2))
    site.write("a.txt", export(3))  # the others may follow
    site.configure('[[source]]\nname = "a"\ntail = "a.txt"\ntz = "Europe/Oslo"').run_until_idle(status=2)
    assert "in UTC, and not in Europe/Oslo, as source a says" in site.log.read_text() and site.values(HOURS) == [(2,)]


def tail(settings=""):
    return f'flush = "0.2s"\n[[source]]\nname = "a"\ntail = "a.txt"\n{settings}\n'


def state_of(site, source):
    rows = msgspec.json.decode(jobtide("status", "--config", site.config, "-o", "json").out)
    return [row["state"] for row in rows if row["source"] == source]


@pytest.mark.parametrize(("settings", "status"), [('tz = "Europe/Oslo"', 2), ('tz = "Etc/UTC"', 0)])
def test_so_it_does_when_rows_follow_a_header_in_a_later_run(site, settings, status):
    site.ingest(export(1, 2))
    site.write("a.txt", HEADER)
    site.configure(tail(settings)).run_until_idle()
    site.write("a.txt", export(1, 2, 3))
    site.run_until_idle(status=status)
    assert site.values(HOURS) == [(2 if status else 3,)] and state_of(site, "a") == ["failing" if status else "ok"]
    site.configure(tail('tz = "UTC"')).run_until_idle()
    assert site.values(HOURS) == [(3,)] and state_of(site, "a") == ["ok"]


def test_a_refused_source_gives_its_header_again_to_the_right_cluster(site):
    site.ingest(export(1, 2))
    site.write("a.txt", HEADER)
    site.configure(tail('tz = "UTC"\ncluster = "hpc"')).run_until_idle()
    site.write("a.txt", export(1, 2, 3))
    site.run_until_idle(status=2)
    site.configure(tail('tz = "UTC"')).run_until_idle()
    assert site.values("SELECT cluster, sum(gpu_hours) FROM gpu_allocations GROUP BY 1") == [("default", 3)]


def test_a_source_whose_zone_is_changed_while_it_is_empty(site):
    source = '[[source]]\nname = "a"\ncommand = ["cat", "a.txt"]\ntz = '
    site.write("a.txt", export(1, 2))
    site.configure(source + '"UTC"').run_until_idle()
    site.write("a.txt", HEADER)
    site.configure(source + '"Europe/Oslo"').run_until_idle()
    site.write("a.txt", export(1, 2))
    site.run_until_idle(status=2)
    assert site.values(HOURS) == [(2,)]


def test_a_source_of_one_known_cluster_with_the_jobs_of_another(site):
    site.ingest(export(1))
    site.ingest(export(2), options=("--tz", "UTC", "--cluster", "hpc"))
    site.write("a.txt", export(1))
    site.configure(tail('tz = "UTC"\ncluster = "hpc"')).run_until_idle(status=2)
    assert site.values(HOURS) == [(2,)]


@pytest.mark.parametrize("was_accepted", [False, True])
def test_a_source_that_is_refused_at_each_start_stores_nothing_and_loses_nothing(site, was_accepted):
    """A table's last row is complete only once its file is idle, so its bytes reach the core before the refusal."""
    site.ingest(export(1))
    right = tail('tz = "UTC"').replace("a.txt", "in/*")
    if was_accepted:
        site.write("in/old", export(4))
        site.configure(right).run_until_idle()
    site.write("in/a", export(2))
    site.write("in/b", export(1))
    for _ in range(3):
        site.configure(right + 'cluster = "hpc"').run_until_idle(status=2)
    assert site.values(HOURS) == [(1 + was_accepted,)]
    site.configure(right).run_until_idle()
    assert site.values("SELECT cluster, sum(gpu_hours) FROM gpu_allocations GROUP BY 1") == [
        ("default", 2 + was_accepted)
    ]


def test_all_of_a_new_sources_files_are_compared(site):
    site.ingest(export(2))
    for day in (1, 2, 3):
        site.write(f"in/{day}.txt", export(day))
    site.configure('[[source]]\nname = "a"\ncluster = "hpc"\ntail = "in/*"\ntz = "UTC"').run_until_idle(status=2)
    assert site.values(HOURS) == [(1,)]


def test_a_source_is_refused_while_the_pipeline_runs_and_the_others_go_on(site):
    other = '[[source]]\nname = "b"\ntail = "b.txt"\ntz = "Europe/Oslo"'
    process = site.configure(tail('tz = "UTC"') + other).start()
    wait_for(lambda: "no file matches" in site.log.read_text())
    site.ingest(export(1, 2), options=("--config", site.config, "--tz", "Europe/Oslo"))
    site.write("a.txt", export(1, 2, 3))
    wait_for(lambda: site.types("--type", "source.failed"))
    site.write("b.txt", export(4))
    wait_for(lambda: site.values(HOURS) == [(3,)])
    undo(site, 0, "--config", site.config)  # the source's file, which is in UTC, has the right times
    wait_for(lambda: site.values(HOURS) == [(4,)] and site.types("--type", "source.recovered"))
    site.stop(process)


@pytest.mark.parametrize("left", [None, HEADER])
def test_jobs_that_are_held_back_stay_refused_when_their_file_is_rotated(site, left):
    site.ingest(export(1))
    config = load_config(site.configure(tail('tz = "UTC"\ncluster = "hpc"')).config, None)
    [source], spool, file = config.sources, Spool(site.folder / "spool", 1 << 20), site.folder / "a.txt"
    gate = Gate(gates := Gates(config, partial(check_is_new, config)), source, template_for(source), spool)
    connector = Tail(template_for(source), gate, str(file), 1)
    file.write_text(export(1))
    asyncio.run(gate.step(connector, last=True))
    file.unlink()
    if left:
        file.write_text(left)
    asyncio.run(gate.step(connector, last=True))
    assert "billed twice" in gates.refusals["a"] and gate.is_full()


def test_a_refused_part_of_a_preset_stops_the_others_and_keeps_its_period(site):
    config = load_config(site.configure('[[source]]\nname = "s"\npreset = "slurm"').config, None)
    spool, spans = Spool(site.folder / "spool", 1 << 20), []

    class Accounting(Poll):
        windowed = True

        async def poll(self, now, span):
            spans.append(span)
            return Answer(export(1).encode())

    def refuse(*_):
        raise UsageError("twins")

    gates = Gates(config, refuse)
    for source in config.sources[:2]:
        template = template_for(source).replace(format="sacct")
        gate = Gate(gates, source, template, spool)
        asyncio.run(gate.step(Poller(template, gate, Accounting(), 30), last=True))
    assert [message.headers["kind"] for _, message in spool.peek()] == ["failed"]
    [span], saved = spans, spool.positions(config.sources[0].name)["window"]
    assert msgspec.msgpack.decode(saved, type=Window).span(span.until + 86400).since == span.since


def in_unix_seconds(day):
    """The job of `export(day)`, had that been written in Oslo."""
    text = export(day)
    for hour in (9, 10, 11):
        local = f"2025-03-0{day}T{hour:02}:00:00"
        text = text.replace(local, str(int(datetime.fromisoformat(f"{local}+01:00").timestamp())))
    return text


def test_unix_seconds_are_compared_with_each_import_of_another_format(site, monkeypatch):
    monkeypatch.setenv("TZ", "UTC")
    header, row = "job_id,submitted_at,started_at,ended_at,gpus\n", "{0},{1} 09:00:00,{1} 10:00:00,{1} 11:00:00,1\n"
    site.ingest(in_unix_seconds(1), options=())
    site.ingest(header + row.format(2, "2025-03-02"), options=())
    assert "wrong time zone" in site.ingest(header + row.format(1, "2025-03-01"), options=(), status=2).err


CAPTURED = "captured Wed Mar  5 10:00:00 CET 2025\n"


@pytest.mark.parametrize("options", [(), ("--tz", "UTC")])
@pytest.mark.parametrize("order", [1, -1])
def test_unix_seconds_do_not_vouch_for_a_zone(site, monkeypatch, order, options):
    monkeypatch.setenv("TZ", "UTC")
    first, second = [in_unix_seconds(1), export(1)][::order]
    site.ingest(first, options=options)
    assert "wrong time zone" in site.ingest(second, options=options, status=2).err
    assert site.values(HOURS) == [(1,)]


@pytest.mark.parametrize(
    ("text", "zone"), [(CAPTURED + export(1), "Europe/Berlin"), (in_unix_seconds(1), "in the data")]
)
def test_the_zone_that_the_data_gave_is_shown_and_guards_a_source(site, monkeypatch, text, zone):
    monkeypatch.setenv("TZ", "UTC")
    assert zone in site.ingest(text, options=("--dry-run",)).out
    site.ingest(text, options=())
    assert [row["zone"] for row in imports(site)] == [zone]
    with monkeypatch.context() as patch:
        patch.setattr(Importing, "survey", None)  # a routine import is read only once
        site.ingest(text.replace("1|1|", "7|7|"), options=())
    site.write("a.txt", export(1))
    site.configure(tail()).run_until_idle(status=2)
    assert site.values(HOURS) == [(2,)]


def test_the_zone_of_a_captured_line_is_inherited_and_is_checked(new_site, monkeypatch):
    monkeypatch.setenv("TZ", "UTC")
    site, other = new_site(), new_site()
    site.ingest(CAPTURED + export(1), options=())
    site.ingest(export(1), options=())
    assert site.values("SELECT hour(started_at) FROM jobs") == [(9,)]
    other.ingest(export(1), options=())
    assert "wrong time zone" in other.ingest(CAPTURED + export(1), options=(), status=2).err


@pytest.mark.parametrize("dated", [CAPTURED + export(1), in_unix_seconds(1)])
def test_the_files_of_one_import_cannot_have_a_job_in_two_zones(site, monkeypatch, dated):
    monkeypatch.setenv("TZ", "UTC")
    assert "twice and 1 h apart" in site.ingest(dated, export(1), options=(), status=2).err
    site.ingest(dated, export(1), options=("--tz", "Europe/Oslo"))
    assert site.values(HOURS) == [(1,)]


@pytest.mark.parametrize("cut", [1, 2])
def test_an_offset_does_not_erase_the_zone_that_is_inherited(site, monkeypatch, cut):
    monkeypatch.setenv("TZ", "UTC")
    texts = CAPTURED + export(1), "captured 2025-03-06T12:00:00+01:00\n" + export(2), export(3)
    for files in (texts[:cut], *([text] for text in texts[cut:])):
        site.ingest(*files, options=())
    assert site.values("SELECT hour(started_at) FROM jobs") == [(9,)] * 3


def test_a_log_is_compared_again_after_its_first_job(site):
    site.ingest(export(1))
    site.write("a.txt", export(2))
    site.configure(tail('tz = "UTC"\ncluster = "hpc"')).run_until_idle()
    site.write("a.txt", export(2, 1))
    site.run_until_idle(status=2)
    assert site.values(HOURS) == [(2,)]


def test_a_start_is_compared_though_the_submission_was_let_in(site):
    site.ingest(export(1))
    log = "[2025-03-01T09:00:00.100] _slurm_rpc_submit_batch_job: JobId=1 InitPrio=1 usec=300\n"
    site.write("a.txt", log)
    site.configure(tail('tz = "Europe/Oslo"')).run_until_idle()
    site.write("a.txt", log + "[2025-03-01T10:00:00.100] sched: Allocate JobId=1 NodeList=g1 #CPUs=4 Partition=p\n")
    site.run_until_idle(status=2)
    assert site.values("SELECT count(started_at) FROM jobs") == [(1,)]


def test_a_sources_wrong_zone_can_be_corrected(site):
    site.write("a.txt", export(1, 2))
    source = '[[rate]]\ngpu_hour = 2\n[[source]]\nname = "a"\ncommand = ["cat", "a.txt"]\ntz = '
    site.configure(source + '"UTC"').run_until_idle()
    assert jobtide("statement", "close", "2025-03", "--config", site.config).status == 0
    site.configure(source + '"Europe/Oslo"').run_until_idle(status=2)
    assert "jobtide rezone a" in site.log.read_text()
    assert jobtide("rezone", "a", "--yes", "--config", site.config).status == 0
    site.write("a.txt", export(1, 2, 3))
    site.run_until_idle()
    assert site.values("SELECT job_id, hour(started_at) FROM jobs ORDER BY 1") == [("1", 9), ("2", 9), ("3", 9)]
    assert jobtide("statement", "close", "2025-04", "--config", site.config).status == 0
    assert site.values("SELECT sum(charge)::INT FROM statement_lines") == [(6,)]
    assert jobtide("verify", "--lake", site.lake).status == 0


def test_run_refuses_a_new_cluster_whose_jobs_the_lake_has(site):
    site.ingest(site.write("a.txt", export(1, 2)))
    site.configure('[[source]]\nname = "a"\ncluster = "hpc"\ntail = "a.txt"\ntz = "UTC"').run_until_idle(status=2)
    assert "in the cluster default" in site.log.read_text() and site.values(HOURS) == [(2,)]
    undo(site, 0)
    site.run_until_idle()
    assert site.values("SELECT cluster, sum(gpu_hours) FROM gpu_allocations GROUP BY 1") == [("hpc", 2)]
