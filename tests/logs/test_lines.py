"""Every envelope gives the same line, and each line is stored once or counted."""

import gzip
import json
import random

import pytest

from jobtide.lake import log_writer
from tests.support.kit import EXAMPLES, jobtide
from tests.support.node_logs import FAULTS, journal, line, moment, traditional, xid
from tests.support.simulation import T0

TEXT, AT = xid(79), "2025-03-01T09:00:05"
LINES = f"SELECT node, epoch(logged_at) - {T0}, program, message FROM log_lines ORDER BY ALL"
OPTIONS = ("--tz", "UTC", "--node", "gpu01", "--captured-at", AT)
TAIL = '[[source]]\nname = "logs"\ntail = "log/*"\ntz = "UTC"\n'
ENVELOPES = {
    "rsyslog": f"{AT}.000000+00:00 gpu01.example.org kernel: [   29.751657] {TEXT}",
    "another offset": f"2025-03-01T14:30:05+05:30 GPU01 kernel: {TEXT}",
    "traditional": f"Mar  1 09:00:05 gpu01 kernel: {TEXT}",
    "forwarded": f"<4>Mar  1 09:00:05 gpu01 kernel:[   29.751657] {TEXT}",
    "no host": f"Mar  1 09:00:05 kernel: {TEXT}",
    "localhost": f"Mar 01 09:00:05 localhost kernel: {TEXT}",
    "RFC 5424": f'<4>1 {AT}Z gpu01 kernel - - [a@1 b="c\\] d"][e f="g"] \ufeff{TEXT}',
    "short-iso": f"-- Logs begin at Sat 2025-03-01 --\n{AT}+0000 gpu01 kernel: {TEXT}",
    "short-full": f"Sat 2025-03-01 09:00:05 UTC gpu01 kernel: {TEXT}",
    "short-unix": f"{T0 + 5}.000000 gpu01 kernel: {TEXT}",
    "Windows": f"\ufeff{AT}Z gpu01 kernel: {TEXT}\r",
    "dmesg": f"[6781741.548779] {TEXT}",
    "dmesg with a caller": f"[6781741.548779] [ T20010] {TEXT}",
    "dmesg -r": f"<4>[6781741.548779] {TEXT}",
    "dmesg -T": f"[Sat Mar  1 09:00:05 2025] {TEXT}",
    "dmesg -T in German": f"[Sa Mär  1 09:00:05 2025] {TEXT}",
    "dmesg -x": f"kern  :warn  : {AT},000000+00:00 {TEXT}",
    "kmsg": f"4,3964,206764307,-;{TEXT}",
    "no envelope": TEXT,
    "journal": journal(5, TEXT),
    "journal with bytes": journal(5, list(TEXT.encode())),
    "rsyslog's JSON": {"message": f" {TEXT}", "fromhost": "gpu01", "facility": "kern", "timereported": f"{AT}Z"}
    | {"priority": "warning"},
    "Vector": {"message": TEXT, "host": "relay", "hostname": "gpu01", "appname": "kernel", "facility": "kern"}
    | {"severity": "warning", "timestamp": f"{AT}.000000000Z", "source_type": "syslog"},
    "Fluent Bit": {"@timestamp": T0 + 5.0, "pri": "4", "host": "gpu01", "ident": "kernel", "message": TEXT},
    "Fluent Bit's journal": {"@timestamp": T0 + 5.0, "transport": "kernel", "hostname": "gpu01", "message": TEXT},
    "Fluent Bit's file": {"@timestamp": T0 + 99.5, "log": f"Mar  1 09:00:05 gpu01 kernel: {TEXT}"},
    "Filebeat": {"@timestamp": f"{AT}.000Z", "message": TEXT, "host": {"hostname": "gpu01", "name": "other"}}
    | {"systemd": {"transport": "kernel"}, "log": {"syslog": {"appname": "kernel"}}},
    "Filebeat's file": {"@timestamp": "2025-03-01T09:07:00Z", "message": line(5, TEXT), "host": {"name": "shipper"}},
}


def text_of(record):
    return (record if isinstance(record, str) else json.dumps(record)).rstrip("\n") + "\n"


def count(site):
    return site.values("SELECT count(*) FROM log_lines")[0][0]


@pytest.mark.parametrize("name", ENVELOPES)
def test_each_envelope_gives_the_same_line_and_fault(site, name):
    site.ingest(text_of(ENVELOPES[name]), options=OPTIONS)
    assert site.values(LINES) == [("gpu01", 5, "kernel", TEXT)]
    assert site.values(FAULTS) == [("gpu01", "xid", "79", "hardware", 1)]


def test_one_stream_may_mix_envelopes_and_every_line_is_stored_or_counted(site):
    dated = [each for name, each in ENVELOPES.items() if name in ("rsyslog", "RFC 5424", "Vector", "dmesg -T")]
    others = line(6, "Accepted publickey for ana", tag="sshd[7]") + "   at the end of a wrapped line\n{not JSON\n\n"
    told = site.ingest("".join(map(text_of, dated)) + others, options=OPTIONS).err
    assert "7 log lines: 4 kept, of which 4 are new; left out: 1 of programs that are not in log_programs, 2 w" in told
    assert count(site) == 4


@pytest.mark.parametrize(
    ("name", "options", "advice"),
    [("dmesg", ("--node", "gpu01"), "--captured-at"), ("no envelope", ("--node", "n"), "--captured-at")]
    + [(name, ("--captured-at", AT), "--node") for name in ("dmesg -T", "no host")],
)
def test_a_line_without_a_date_or_a_node_needs_one_from_the_user(site, name, options, advice):
    assert advice in site.ingest(text_of(ENVELOPES[name]), options=("--tz", "UTC", *options), status=1).err
    assert not count(site) and not site.values(FAULTS)


def test_a_month_that_is_not_known_is_rejected_and_the_other_lines_stay(site):
    told = site.ingest(f"[so bře  1 09:00:05 2025] a\n{line(1, 'b')}", options=OPTIONS, status=1).err
    assert "LC_ALL=C" in told and site.values(LINES) == [("gpu01", 1, "kernel", "b")]


def test_a_log_runs_over_new_year_and_through_the_hour_that_repeats(site):
    stamps = (
        "Oct 26 02:40:00",
        "Oct 26 02:59:59",
        "Oct 26 02:00:01",
        "Oct 26 02:40:00",
        "Dec 31 23:59:59",
        "Jan  1 00:00:01",
    )
    log = "".join(f"{stamp} gpu01 kernel: tick\n" for stamp in stamps)
    site.ingest(log, options=("--tz", "Europe/Berlin", "--captured-at", "2026-01-02"))
    assert [at for (at,) in site.values("SELECT strftime(logged_at, '%y-%m-%d %T') FROM log_lines ORDER BY 1")] == [
        *("25-10-26 00:40:00", "25-10-26 00:59:59", "25-10-26 01:00:01", "25-10-26 01:40:00"),
        *("25-12-31 22:59:59", "25-12-31 23:00:01"),
    ]


@pytest.mark.parametrize("first", [OPTIONS, ()])
def test_the_same_log_in_another_zone_is_refused(site, first):
    log = traditional(5, TEXT)
    site.ingest(log, options=first)
    assert "the lake reads syslog" in site.ingest(log, options=("--tz", "Pacific/Chatham"), status=2).err
    assert count(site) == 1


def test_a_site_can_keep_more_programs_but_no_command_line(site):
    site.configure('log_programs = ["ssh*", "sudo", "CRON"]')
    log = line(1, "Accepted publickey for ana", tag="sshd[7]") + line(2, "query", tag="named[8]")
    log += line(3, "ana : TTY=pts/0 ; PWD=/ ; USER=root ; COMMAND=/bin/db -phunter2", tag="sudo")
    log += line(4, "(ana) CMD (curl -u hunter2)", tag="CRON[9]") + line(5, "audit: type=1309 argc=2 a0=hunter2")
    site.ingest(log, options=("--config", site.config))
    stored = site.values("SELECT program, pid, contains(message, 'hunter2') FROM log_lines ORDER BY logged_at")
    assert stored == [("sshd", 7, False), ("sudo", None, False), ("CRON", 9, False), ("kernel", None, False)]


def twins_and_others(pick, count):
    """Whole seconds, few nodes and few texts, so that many lines are identical."""
    seconds = sorted(pick.randrange(count // 20) for _ in range(count))
    return [traditional(at, pick.choice(["a", "b", xid(13)]), pick.choice(["gpu01", "gpu02"])) for at in seconds]


def start_of_second(lines, place):
    return next(index for index, each in enumerate(lines) if each[:15] == lines[place][:15])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("together", [True, False])
def test_overlapping_files_store_each_line_once_and_identical_lines_stay(site, seed, together, monkeypatch):
    monkeypatch.setattr(log_writer, "BUFFERED", 150)
    lines = twins_and_others(pick := random.Random(seed), 400)
    files = [lines[: pick.randrange(200, 300)], lines[start_of_second(lines, 150) :], lines[90:120], lines[:50]]
    pick.shuffle(files)
    for some in [files] if together else zip(files):
        site.ingest(*map("".join, some), options=OPTIONS[:2])
    stored = site.values("SELECT strftime(logged_at, '%T'), node, message FROM log_lines")
    assert sorted(stored) == sorted((each[7:15], each[16:21], each[30:-1]) for each in lines)
    assert site.values("SELECT sum(lines), count(*) FROM faults") == [(sum("Xid" in each for each in lines), 2)]
    assert len(site.types("--type", "fault.detected")) == 2


@pytest.mark.parametrize("seed", range(2))
def test_a_tail_stores_each_line_once_through_restarts_rotation_and_a_lost_spool(site, seed):
    lines = twins_and_others(pick := random.Random(seed), 300)
    first, second = "".join(lines[:200]), "".join(lines[200:])
    site.configure(TAIL)
    site.write("log/messages", first[: pick.randrange(1000, 5000)])
    site.run_until_idle()
    with (site.folder / "log/messages").open("r+") as file:
        file.write(first)
    (site.folder / "log/messages").rename(site.folder / "log/messages.1")
    site.write("log/messages", second)
    site.run_until_idle()
    wanted = [(300, sum("Xid" in each for each in lines))]
    assert site.values("SELECT count(*), (SELECT sum(lines) FROM faults) FROM log_lines") == wanted
    for path in site.lake.glob("state/*spool*"):
        path.unlink()
    site.run_until_idle()
    assert site.values("SELECT count(*), (SELECT sum(lines) FROM faults) FROM log_lines") == wanted


def test_a_later_copy_of_dmesg_repeats_no_line(site):
    old = f"[100.000001] eth0: up\n[5000.250000] {TEXT}\n"
    site.ingest(old, options=OPTIONS)
    site.ingest(old + "[5060.250000] eth0: down\n", options=(*OPTIONS[:-1], "2025-03-01T11:00:00"))
    assert [round(row[1]) for row in site.values(LINES)] == [5 - 4900, 5, 65] and len(site.values(FAULTS)) == 1


def test_a_polled_command_repeats_no_line(site):
    site.configure('[[source]]\nname = "dmesg"\ncommand = ["cat", "ring"]\nnode = "gpu01"\n')
    for repeats in (2, 3):
        site.write("ring", text_of(ENVELOPES["dmesg -x"]) * repeats)
        site.run_until_idle()
        assert (count(site), site.values(FAULTS)) == (repeats, [("gpu01", "xid", "79", "hardware", repeats)])


@pytest.mark.parametrize("envelope", ["syslog", "journal", "its own file"])
def test_the_controllers_lines_among_others_give_the_same_events(site, new_site, envelope):
    log, direct = (EXAMPLES / "slurm" / "slurmctld.log").read_text(), new_site()
    direct.ingest(log)
    mixed = line(5, TEXT)
    for each in log.splitlines():
        at, _, message = each[1:].partition("] ")
        record = {"timestamp": f"{at}Z", "_HOSTNAME": "head", "_TRANSPORT": "stdout", "SYSLOG_IDENTIFIER": "slurmctld"}
        wrapped = {"syslog": f"{at}Z head slurmctld[9]: {message}", "journal": record | {"MESSAGE": message}}
        mixed += text_of(wrapped.get(envelope, each))
    site.ingest(mixed, options=OPTIONS[:4])
    assert set(direct.ids()) == {
        row[0] for row in site.values("SELECT event_id FROM events WHERE type <> 'fault.detected'")
    }
    assert len(direct.ids()) > 50 and len(site.values(FAULTS)) == 1


def test_undo_keeps_the_lines_that_another_import_has_too(site):
    lines = [line(at, xid(13)) for at in range(6)]
    site.ingest("".join(lines[:4]))
    site.ingest("".join(lines[2:]))
    first, second = (row["id"] for row in json.loads(jobtide("imports", "--lake", site.lake, "-o", "json").out))
    assert jobtide("undo", first, "--yes", "--lake", site.lake).status == 0
    assert [row[1] for row in site.values(LINES)] == [2, 3, 4, 5]
    assert site.values("SELECT began_at, lines FROM faults") == [(f"{moment(2):%FT%TZ}", 4)]
    assert jobtide("undo", second, "--yes", "--lake", site.lake).status == 0
    assert not count(site) and not site.values(FAULTS) and jobtide("verify", "--lake", site.lake).status == 0


def test_a_dry_run_stores_nothing_and_a_replay_and_a_backup_have_everything(site):
    log = site.write("messages.gz", gzip.compress((line(1, "a") + line(5, TEXT)).encode()))
    assert "2 log lines" in site.ingest(log, options=("--dry-run",)).err and not site.lake.exists()
    site.ingest(log)
    for command in ("replay", "backup"):
        assert jobtide(command, copy := site.folder / command, "--lake", site.lake).status == 0
        for query in (LINES, "FROM faults"):
            assert jobtide("sql", query, "--lake", copy).out == jobtide("sql", query, "--lake", site.lake).out


def test_keep_logs_removes_old_lines_but_not_their_faults_and_small_files_are_merged(site):
    for at in range(3):
        site.ingest(line(at, TEXT))
    site.configure("").run_until_idle()
    assert len(list(site.lake.glob("log_lines/*/*.parquet"))) == 1 and count(site) == 3
    site.configure('keep_logs = "30d"\nkeep_events = "1s"').run_until_idle()
    assert not count(site) and site.values(FAULTS) == [("gpu01", "xid", "79", "hardware", 3)]


def test_a_lost_file_of_lines_is_reported(site):
    site.ingest(line(1, "a"))
    next(site.lake.glob("log_lines/*/*.parquet")).unlink()
    assert "lost 1 file of log lines" in jobtide("logs", "--lake", site.lake).err
    assert jobtide("verify", "--lake", site.lake).status == 1


def test_check_says_what_would_be_kept_and_what_a_log_lacks(site):
    site.write("messages", line(1, xid(13)) + line(2, "up", "cpu01") + line(3, "x", tag="cron"))
    site.write("slurmd.log", "[2025-03-01T09:00:00.123] slurmd version 24.11.5 started\n")
    site.configure("".join(f'[[source]]\nname = "{name}"\ntail = "{name}"\n' for name in ("messages", "slurmd.log")))
    result = jobtide("check", "--config", site.config)
    assert "of a sample of 3 log lines, 2 of 2 nodes would be kept" in result.out
    assert "lines have no node" in result.out and result.status == 1


@pytest.mark.parametrize("commands", [["log"], ["log/messages.1", "log/messages"], ["log/messages", "log/messages.1"]])
@pytest.mark.parametrize(("newer", "total"), [((2, 2, 2, 3), 7), ((1, 2, 2, 3), 4)])
def test_a_line_at_the_end_of_a_rotated_copy_may_come_again_unless_the_files_overlap(site, newer, total, commands):
    for name, seconds in (("log/messages.1", (1, 2, 2)), ("log/messages", newer)):
        site.write(name, "".join(traditional(at, TEXT) for at in seconds))
    for names in (commands, commands[::-1], ["log"]):
        for name in names:
            site.ingest(site.folder / name, options=OPTIONS)
        assert count(site) == total and site.values("SELECT lines FROM faults") == [(total,)]


@pytest.mark.parametrize("seed", range(3))
def test_a_log_that_is_ingested_now_and_then_as_it_grows_and_rotates_has_each_line_once(site, seed):
    lines, folder, files = twins_and_others(pick := random.Random(seed), 400), site.folder / "log", [[]]
    for start in range(0, 400, 50):
        files[0] += lines[start : start + 50]
        for age, own in enumerate(files):
            site.write(f"log/messages.{age}" if age else "log/messages", "".join(own))
        site.ingest(pick.choice(sorted(folder.iterdir())), options=OPTIONS[:2])
        files[:0] = [[]] * (pick.random() < 0.6)
    for path in pick.sample(paths := sorted(folder.iterdir()), len(paths)):
        site.ingest(path, options=OPTIONS[:2])
    assert count(site) == 400
    assert site.values("SELECT sum(lines) FROM faults") == [(sum("Xid" in each for each in lines),)]


@pytest.mark.parametrize("step", [1, -1])
def test_a_rotation_is_seen_although_the_hosts_clocks_differ_and_the_lake_is_copied(site, new_site, tmp_path, step):
    older = traditional(1, "a") + traditional(20, "tick") + traditional(22, "b").replace("gpu01", "cpu01")
    files = [site.write("log/messages.1", older), site.write("log/messages", traditional(20, "tick") * 2)][::step]
    site.ingest(files[0], options=OPTIONS)
    for command in ("replay", "backup"):
        copy = new_site()
        assert jobtide(command, copy.lake, "--lake", site.lake).status == 0
        copy.ingest(files[1].parent / ".." / "log" / files[1].name, options=OPTIONS)
        assert count(copy) == 5


@pytest.mark.parametrize("step", [1, -1])
def test_dated_exports_that_share_a_second_repeat_none_of_its_lines(site, step):
    shared = traditional(20, "tick") + traditional(20, "tock")
    files = {"kern-2025-03-01": traditional(1, "a") + shared, "kern-2025-03-02": shared + traditional(40, "b")}
    for name in list(files)[::step]:
        site.ingest(site.write(name, files[name]), options=OPTIONS)
    assert count(site) == 4


def test_a_log_may_go_on_with_the_same_lines_as_its_dated_copy_ends_with(site):
    pair = traditional(20, "tick") + traditional(20, "tock")
    site.ingest(
        site.write("messages-20250301", traditional(1, "a") + pair), site.write("messages", pair), options=OPTIONS
    )
    assert count(site) == 5


def test_exports_under_one_name_may_both_have_the_second_at_which_they_meet(site):
    for seconds in ((1, 2, 2), (2, 2, 3)):
        site.ingest(site.write("today.log", "".join(traditional(at, "tick") for at in seconds)), options=OPTIONS)
    assert count(site) == 4
