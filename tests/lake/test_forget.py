"""`jobtide forget`: the person goes, and nothing else changes."""

import asyncio
import io
import re
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest
from msgspec.structs import replace

from jobtide.changes import job_store
from jobtide.config.settings import load_config
from jobtide.erasure import lake_files as erasure
from jobtide.lake import archive
from jobtide.lake.layout import Lake
from jobtide.lake.writer import LakeWriter
from jobtide.runtime.pipeline import Pipeline
from jobtide.service.counters import Counters
from jobtide.service.upkeep import run_upkeep
from jobtide.web import snapshot
from jobtide_connectors import wire
from jobtide_connectors.capture import Capture
from tests.support import billing, iceberg
from tests.support.erasure import forget, traces
from tests.support.kit import EXAMPLES, RECORDINGS, ROOT, jobtide, wait_for

HEADER = "JobID|User|Account|JobName|State|Submit|Start|End|AllocTRES|MaxRSS|WorkDir|Comment\n"
PERSONAL = ("zelda", "tumour", "Hyrule", "555-0142", "resection", "19850412", "Impa")
VIEWS = ("jobs", "gpu_allocations", "managers", "node_states", "accounts")


def job(number, user="zelda", state="FAILED", day="2025-03-01", account="bio"):
    text = (
        ("tumour", f"/home/{user}/Hyrule", "19850412-1234 Impa=aunt, call 555-0142")
        if user == "zelda"
        else ("fold", "/scratch/run", "hello")
    )
    step = "resection" if user == "zelda" else "relax"
    times = f"{day}T08:00:00|{day}T09:00:01|{day}T11:00:01"
    return (
        f"{number}|{user}|{account}|{text[0]}|{state}|{times}|cpu=4,gres/gpu=2||{text[1]}|{text[2]}\n"
        f"{number}.0||{account}|{step}|{state}|{times}|cpu=4,gres/gpu=2|{number}M||\n"
    )


TABLE = HEADER + job(1) + job(2, "link") + job(3, "link", "CANCELLED by zelda") + job(4) + job(5, "zelda-b")
TABLE = TABLE.replace("zelda-b", "ganon")


def rows(site, view):
    return sorted(site.sql(f"FROM {view}"), key=repr)


def renamed(before, login, pseudonym):
    def change(row):
        names = {name: pseudonym for name in ("user_name", "owner", "ended_by") if row.get(name) == login}
        return row | names | ({"name": None} if "user_name" in names and "name" in row else {})

    return sorted(map(change, before), key=repr)


def replayed(site, new_site):
    result = jobtide("replay", (copy := new_site()).lake, "--lake", site.lake)
    assert result.status == 0, result.err
    return copy


def raw(site):
    return b"\n".join(message.value for path in archive.files(Lake(site.lake)) for message in archive.read(path))


def assert_intact(site):
    assert (result := jobtide("verify", "--lake", site.lake)).status == 0, result.out


def test_nothing_of_the_person_is_left_and_all_else_stays(site, new_site, monkeypatch):
    site.configure('[[rate]]\nmatch = { user_name = "zelda" }\ngpu_hour = 1\n[[rate]]\ngpu_hour = 2\n')
    site.ingest(site.write("user-zelda.txt", TABLE + "9|zelda|tumour\n"), status=1)
    billing.run(site, "statement", "close", "2025-03")
    before, ids = {view: rows(site, view) for view in (*VIEWS, "statement_lines")}, site.ids()
    assert {place for place, _ in traces(site.lake, "zelda")} >= {
        "raw",
        "state",
        "jobs",
        "gpu_allocations",
        "statements",
        "source_events",
    }
    pseudonym = forget(site, "zelda")
    assert not traces(site.lake, *PERSONAL) and site.ids() == ids
    assert job(2, "link").encode() in raw(site)
    copy = replayed(site, new_site)
    for view, earlier in before.items():
        assert rows(site, view) == rows(copy, view) == renamed(earlier, "zelda", pseudonym), view
    assert not traces(copy.lake, *PERSONAL)
    assert_intact(site)
    assert billing.total(billing.run(site, "statement", "show", "2025-03")[0]) == 2 * 4 + 3 * 8
    assert not billing.run(site, "statement", "close", "2025-04")[0], "no adjustment"


@pytest.mark.parametrize("match", ['{ user_name = { like = "zel*" } }', '{ name = "tumour" }'])
def test_a_rate_on_what_is_erased_adjusts_no_closed_month(site, match):
    site.configure(f"[[rate]]\nmatch = {match}\ngpu_hour = 0\n[[rate]]\ngpu_hour = 2\n").ingest(TABLE)
    billing.run(site, "statement", "close", "2025-03")
    forget(site, "zelda")
    assert billing.total(billing.run(site, "report", "charges")[0]) == 3 * 8  # the others' jobs
    site.ingest(HEADER + job(7, "link"))
    assert billing.total(billing.run(site, "statement", "close", "2025-04")[0]) == 8  # for job 7 alone


def with_uid(uid, record):
    return f"{record.splitlines()[0]}|{uid}\n"


@pytest.mark.parametrize("uid", ["7012", "1870123456"])
def test_the_uid_goes_and_an_equal_number_that_means_something_else_stays(site, new_site, uid):
    header, cancelled = with_uid("UID", HEADER), f"CANCELLED by {uid}"
    others = with_uid(7002, job(7012, "link")).replace("hello", f"size {uid}")
    site.ingest(header + with_uid(7002, job(2, "link", cancelled)))  # before the uid's login is known
    site.ingest(header + with_uid(uid, job(1, state=cancelled)) + with_uid(7002, job(3, "link", cancelled)) + others)
    pseudonym = forget(site, "zelda")
    site.ingest(header + with_uid(uid, job(4)) + with_uid(7002, job(5, "link", cancelled)))
    assert others.encode() in raw(site)
    assert not re.search(rf"(?m)(by |\|){uid}(\||$)".encode(), raw(site))
    for each in (site, replayed(site, new_site)):
        ended = each.values("SELECT job_id, ended_by FROM jobs WHERE state = 'CANCELLED' ORDER BY 1")
        assert ended == [(number, pseudonym) for number in "1235"]
        assert not each.values(f"FROM job_events WHERE ended_by = '{uid}'")
    if uid != "7012":  # which is also a job's id
        assert not traces(site.lake / "state", uid)


def test_forgetting_again_removes_a_uid_that_an_earlier_release_left(site, new_site, monkeypatch):
    site.ingest(
        with_uid("UID", HEADER) + with_uid(70123, job(1)) + with_uid(7002, job(2, "link", "CANCELLED by 70123"))
    )
    with monkeypatch.context() as patch:
        patch.setattr(
            "jobtide.operations.forget.replace", lambda person, digests, uids: replace(person, digests=digests)
        )
        pseudonym = forget(site, "zelda")
    assert b"70123" in raw(site)
    assert forget(site, "zelda") == pseudonym and b"70123" not in raw(site)
    assert replayed(site, new_site).values("SELECT ended_by FROM jobs WHERE job_id = '2'") == [(pseudonym,)]


def test_a_uid_that_comes_only_after_the_erasure_leaves_their_records(site):
    site.ingest(TABLE)
    forget(site, "zelda")
    site.ingest(with_uid("UID", HEADER) + with_uid(70123, job(6)))
    assert b"|70123" not in raw(site)


def test_a_page_waits_for_the_erased_lake_however_long_that_takes(site, monkeypatch):
    monkeypatch.setattr(snapshot, "MAX_WAIT", 0)
    site.ingest(TABLE)
    (snapshots := snapshot.Snapshots(load_config(None, site.lake))).renew()
    forget(site, "zelda")
    assert not asyncio.run(snapshots.current()).session().fetch("FROM jobs WHERE user_name = 'zelda'")


def test_a_record_that_has_the_login_and_is_not_read_loses_its_text_too(site):
    site.ingest(RECORDINGS / "gridengine" / "reporting.gz", RECORDINGS / "gridengine" / "jobs-full.txt.gz")
    site.ingest("JobId=2 JobName=tumour\n   UserId=ana(7001) GroupId=lab(7000)\n", status=1)
    names = site.values("SELECT name FROM jobs GROUP BY name HAVING bool_and(user_name = 'ana')")
    forget(site, "ana")
    assert names and not re.findall(rb".*[:>](?:%s)[:<].*" % "|".join(name for (name,) in names).encode(), raw(site))
    assert not traces(site.lake, "tumour")


def inputs_of_each_format():
    for path in sorted((ROOT / "tests" / "fixtures").glob("*/*")):
        if not path.name.endswith(".events.jsonl") and re.search(rb"\bana\b", path.read_bytes()):
            yield path


def assert_forgets(site, new_site, login):
    before = {view: rows(site, view) for view in VIEWS}
    pseudonym, copy = forget(site, login), replayed(site, new_site)
    for view, earlier in before.items():
        assert rows(site, view) == renamed(earlier, login, pseudonym), view
        assert rows(copy, view) == rows(site, view), view
    assert not re.findall(rb".{0,30}(?<![\w.-])%s(?![\w-]).{0,30}" % login.encode(), raw(site))


def test_each_format_replays_as_before(site, new_site):
    for number, path in enumerate(inputs_of_each_format()):
        site.ingest(path, options=("--tz", "UTC", "--cluster", f"c{number}"), status=None)
    assert b"hunter" not in raw(site) and b"example.org" in raw(site)
    assert_forgets(site, new_site, "ana")
    assert not re.findall(rb".{0,40}\b7001\b.{0,20}", raw(site)), "the uid"
    assert not re.search(rb"@example\.org|/home/~", raw(site).replace(b"bo@login.example.org", b""))


@pytest.mark.long
@pytest.mark.parametrize("folder", [*RECORDINGS.glob("*/"), EXAMPLES / "slurm", EXAMPLES / "workqueue"], ids=str)
def test_each_recording_replays_as_before(site, new_site, folder):
    site.ingest(folder, status=None)
    owners = "SELECT user_name FROM jobs UNION ALL SELECT owner FROM managers"
    assert_forgets(site, new_site, site.values(f"SELECT mode(user_name) FROM ({owners})")[0][0])


def test_old_jobs_that_come_again_stay_forgotten_and_add_no_event(site, monkeypatch):
    monkeypatch.setattr(job_store, "CACHE", 1)
    site.ingest(TABLE)
    pseudonym, ids = forget(site, "zelda"), site.ids()
    site.ingest(HEADER + job(4) + job(1))
    assert site.ids() == ids
    site.ingest(HEADER + job(6))
    assert site.values("SELECT user_name, name FROM jobs WHERE job_id = '6'") == [(pseudonym, None)]
    assert not traces(site.lake, *PERSONAL)


def test_a_later_holder_of_the_login_keeps_their_name(site, new_site):
    site.ingest(TABLE)
    first, tomorrow = forget(site, "zelda"), datetime.fromtimestamp(time.time() + 86400, UTC).date()
    site.ingest(HEADER + job(7) + job(8, day=tomorrow) + job(9))
    query = "SELECT user_name, name FROM jobs WHERE job_id IN ('7', '8', '9') ORDER BY job_id"
    assert (
        site.values(query)
        == replayed(site, new_site).values(query)
        == [(first, None), ("zelda", "tumour"), (first, None)]
    )
    assert raw(site).count(b"Hyrule") == 1
    second = forget(site, "zelda")
    assert (
        site.values(query) == replayed(site, new_site).values(query) == [(first, None), (second, None), (first, None)]
    )
    assert first != second and not traces(site.lake, *PERSONAL)


def test_an_account_of_the_same_name_stays_and_is_named(site, new_site):
    site.ingest(HEADER + job(1, account="zelda") + job(2, "link", account="zelda"))
    result = jobtide("forget", "zelda", "--yes", "--lake", site.lake)
    assert (
        "the account 'zelda' in job_events" in result.out and "Kafka's topics" in result.out and "backups" in result.out
    )
    for each in (site, replayed(site, new_site)):
        assert each.values("SELECT account, user_name[:2] FROM jobs ORDER BY job_id") == [
            ("zelda", "u-"),
            ("zelda", "li"),
        ]


def feed(site, *messages):
    with LakeWriter(Lake(site.lake)) as writer:
        pipeline = Pipeline(writer, load_config(None, site.lake), Counters())
        for message in messages:
            pipeline.feed(message)
        pipeline.commit()


@pytest.mark.parametrize("size", [3, 50])
def test_a_tailed_file_may_be_cut_anywhere_and_sent_twice(site, new_site, size):
    data, sender = f"zelda@login:~$ sacct\n{TABLE}".encode(), wire.Sender()
    template = Capture(kind="bytes", stream="s", tz="UTC", source="log", read_at=time.time(), captured_at=time.time())
    starts = [*range(0, 300, size), *range(150, len(data), size)]  # as after a restored position
    captures = [template.replace(offset=at, data=data[at : at + size]) for at in starts] + [
        template.replace(kind="idle")
    ]
    third = len(captures) // 3
    captures.insert(2 * third - 1, template.replace(kind="idle"))  # a table's last rows wait for a pause
    messages = [sender.number(wire.pack(each)) for each in captures]
    feed(site, *messages[:third])
    feed(site, *messages[third - 2 : 2 * third])
    pseudonym = forget(site, "zelda")
    feed(site, *messages[2 * third :])
    run_upkeep(Lake(site.lake), None, None)
    assert not any(text.encode() in raw(site).replace(b"\n", b"") for text in PERSONAL)
    assert rows(replayed(site, new_site), "jobs") == rows(site, "jobs")
    assert site.values(f"SELECT count(*), count(*) FILTER (user_name = '{pseudonym}') FROM jobs") == [(5, 2)]


def test_a_message_may_come_in_chunks_among_others_and_across_files(site, new_site, monkeypatch):
    monkeypatch.setattr(wire, "CHUNK", 100)
    sender, template = wire.Sender(), Capture(kind="snapshot", tz="UTC", data=(TABLE + "\n" * 5000).encode())
    one, other = (list(sender.number(wire.pack(template.replace(cluster=name))).chunks()) for name in "ab")
    feed(site, one[0], other[0])
    feed(site, *one[1:], *other[1:])
    forget(site, "zelda")
    assert raw(site).count(b"|link|") == 4 and not traces(site.lake, *PERSONAL)
    assert rows(replayed(site, new_site), "jobs") == rows(site, "jobs") != []


class Killed(BaseException):
    pass


def test_it_survives_a_kill_at_each_step(new_site, monkeypatch):
    rename, step, is_killed = Path.replace, 0, True
    while is_killed:
        site, steps = new_site(), iter(range(step := step + 2))
        site.ingest(TABLE)

        def counted(path, target, steps=steps):
            if next(steps, None) is None:
                raise Killed
            return rename(path, target)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", counted)
            try:
                is_killed = not forget(site, "zelda")
            except Killed:
                assert site.values("SELECT count(*), sum(gpus) FROM jobs") == [(5, 10)]
        pseudonym = forget(site, "zelda")
        assert site.values("SELECT DISTINCT user_name FROM jobs WHERE user_name LIKE 'u-%'") == [(pseudonym,)]
        assert not traces(site.lake, *PERSONAL)
        assert_intact(site)
    assert step > 8


def test_upkeep_completes_an_interrupted_erasure(site, monkeypatch):
    site.ingest(TABLE)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(erasure, "erase", lambda *_: (_ for _ in ()).throw(Killed))
        forget(site, "zelda")
    site.ingest(HEADER + job(7, "link"))
    assert not traces(site.lake, *PERSONAL)


def test_it_shows_the_plan_and_changes_nothing_without_a_yes(site, monkeypatch):
    site.ingest(TABLE)
    monkeypatch.setattr("sys.stdin", io.StringIO(""))
    result = jobtide("forget", "zelda", "--lake", site.lake)
    [(count,)] = site.values("SELECT count(*) FROM job_events WHERE 'zelda' IN (user_name, ended_by)")
    assert result.status == 1 and f"job_events: {count} rows" in result.out and "cannot reach" in result.out
    assert "did you mean" in forget(site, "Zelda", status=1) and not (site.lake / "forgotten.json").exists()
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    assert jobtide("forget", "zelda", "--lake", site.lake).status == 0 and not traces(site.lake, "zelda")


def test_a_keyed_pseudonym_is_replaced_too(site):
    site.write("key", "secret")
    site.configure('pseudonym_key_file = "key"')
    site.ingest(TABLE, options=("--tz", "UTC", "--config", site.config))
    [(keyed,)] = site.values("SELECT user_name FROM jobs WHERE job_id = '1'")
    assert "give the --config" in jobtide("forget", "zelda", "--yes", "--lake", site.lake).err
    assert "give the --config" in site.ingest(HEADER + job(6), status=2).err
    pseudonym = forget(site, "zelda")
    site.ingest(HEADER + job(6), options=("--tz", "UTC", "--config", site.config))
    assert site.values(f"SELECT count(*) FROM jobs WHERE user_name = '{pseudonym}'") == [(3,)]
    assert not traces(site.lake, keyed, *PERSONAL)


def test_repair_and_a_refreshed_backup_do_not_bring_the_name_back(site, tmp_path):
    site.configure("[[rate]]\ngpu_hour = 2\n").ingest(TABLE)
    billing.run(site, "statement", "close", "2025-03")
    assert jobtide("backup", tmp_path / "copy", "--lake", site.lake).status == 0
    forget(site, "zelda")
    before = rows(site, "jobs")
    for path in Lake(site.lake).files("job"):
        path.unlink()
    assert jobtide("verify", "--repair", "--lake", site.lake).status == 0 and rows(site, "jobs") == before
    assert jobtide("backup", tmp_path / "copy", "--lake", site.lake).status == 0
    assert not traces(tmp_path / "copy", *PERSONAL) and (tmp_path / "copy" / "forgotten.json").exists()


def test_iceberg_loses_the_name_even_in_rows_that_the_lake_no_longer_has(site):
    site.configure(iceberg.local()).ingest(HEADER + job(6))
    assert jobtide("backup", site.folder / "backup", "--lake", site.lake).status == 0
    site.ingest(TABLE)
    iceberg.publish(site)
    site.lake.rename(site.folder / "lost")
    (site.folder / "backup").rename(site.lake)
    iceberg.publish(site)
    assert site.values("SELECT job_id FROM jobs") == [("6",)]
    events = len(iceberg.table(site, "job_events").scan().to_arrow())
    pseudonym = forget(site, "zelda")
    assert not traces(site.folder / "warehouse", *PERSONAL)
    assert iceberg.table(site, "jobs").scan().to_arrow()["user_name"].to_pylist().count(pseudonym) == 3
    assert len(iceberg.table(site, "job_events").scan().to_arrow()) == events


def poll(state, *numbers, at):
    def stamp(seconds):
        return datetime.fromtimestamp(at + seconds, UTC).strftime("%FT%T")

    end = "Unknown" if state == "RUNNING" else datetime.now(UTC).strftime("%FT%T")
    rest = f"{state}|{stamp(-20)}|{stamp(-10)}|{end}|cpu=1,gres/gpu=1||/home/zelda/Hyrule|"
    return HEADER + "".join(f"{number}|zelda|bio|tumour|{rest}\n" for number in numbers)


@pytest.mark.parametrize("on_kafka", [False, pytest.param(True, marks=pytest.mark.long)])
def test_a_running_pipeline_goes_on_without_the_name(site, webhook, request, on_kafka):
    site.configure(
        f'flush = "1s"\n[[source]]\nname = "acct"\ncommand = ["cat", "{site.folder}/now"]\nevery = "1s"\ntz = "UTC"\n'
        f'[[rule]]\nname = "out_of_memory"\nwait = "1s"\n{webhook.route}',
        request.getfixturevalue("kafka") if on_kafka else "",
    )
    began = time.time()
    site.write("now", poll("RUNNING", 1, 2, at=began) + (ended := poll("OUT_OF_MEMORY", 3, at=began)))
    process = site.start()
    wait_for(lambda: site.lake.exists() and site.values("FROM alert_events WHERE summary LIKE '%(tumour) of zelda%'"))
    pseudonym = forget(site, "zelda")
    site.write("next", poll("COMPLETED", 1, 2, at=began) + ended).replace(site.folder / "now")
    wait_for(lambda: site.values("SELECT count(*) FROM jobs WHERE state = 'COMPLETED'") == [(2,)])
    site.stop(process)
    site.run_until_idle()
    assert not site.events("--type", "job.updated") and not site.events("--type", "gres.updated")
    assert site.values("SELECT DISTINCT user_name FROM jobs") == [(pseudonym,)]
    assert site.values("SELECT summary FROM alert_events") == [(f"job 3 of {pseudonym} ran out of memory; 1 in all",)]
    assert not traces(site.lake, *PERSONAL)
