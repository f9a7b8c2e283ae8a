"""MAQAO's reports. Expected values were worked out from the input."""

import pytest

from jobtide.core.processor import Processor
from jobtide.kafka import codec
from jobtide_connectors.capture import Capture
from tests.support.maqao import PAGE, TABLE, TEXT, VARIABLES, report
from tests.support.pbs import T, run

THREADS = [("g1.example.org", 70, 70, 10), ("g1.example.org", 70, 71, 6), ("g1.example.org", 80, 80, 8)]


def without(*words):
    return "".join(line for line in TEXT.splitlines(keepends=True) if not any(word in line for word in words))


@pytest.mark.parametrize("text", [TEXT, PAGE, TABLE, TEXT.replace("\t", "   "), TABLE.replace(";", ",")])
def test_every_form_gives_the_same_run(site, new_site, text):
    site.ingest(text)
    assert site.values("SELECT node, process_id, thread_id, seconds FROM profile_threads ORDER BY ALL") == THREADS
    (other := new_site()).ingest(TEXT)
    assert site.ids() == other.ids()


def test_a_report_folder_is_one_profile(site):
    site.ingest(report(site))
    assert site.types().count("profile.recorded") == 1
    columns = "program, epoch(started_at)::BIGINT, load_balance, round(useful_load_balance, 6), partial"
    assert site.values(f"SELECT {columns} FROM profiles") == [("app", T + 101, 0.8, 0.7, False)]


def test_reports_side_by_side_keep_their_own_dates(site):
    report(site)
    later = TABLE.replace(";80;", ";90;"), VARIABLES.replace(str(T + 101), str(T + 200)), PAGE.replace("s 80", "s 90")
    site.ingest(report(site, "again", *later))
    assert site.values("SELECT process_ids, epoch(started_at)::BIGINT FROM profiles ORDER BY 2") == [
        ([70, 80], T + 101),
        ([70, 90], T + 200),
    ]


@pytest.mark.parametrize("hidden", [("Thread 80",), ("Thread 71",), ("Thread ",), ("Thread ", "Process ")])
def test_a_folded_copy_is_partial_until_a_whole_one_comes(site, hidden):
    query = "SELECT partial, processes, threads, max_seconds, load_balance FROM profiles"
    site.ingest(without(*hidden))
    assert site.values(query) == [(True, 2, 3, 10, None)]
    site.ingest(TEXT, without(*hidden) + "\n")
    assert site.values(query) == [(False, 2, 3, 10, 0.8)]
    assert site.types().count("profile.recorded") == 1


def test_a_cut_table_is_partial(site):
    site.ingest(TABLE[:-12])
    assert site.values("SELECT partial, load_balance FROM profiles") == [(True, None)]


def test_a_run_too_large_for_one_kafka_message_keeps_its_figures():
    table = "Node;Process;Thread;Time (s);\n" + "".join(f"n;1;{thread};{1 + thread % 2};\n" for thread in range(60_000))
    (event,) = Processor().handle(Capture(kind="snapshot", data=table.encode()))
    sent = codec.decode(codec.encode(event))
    assert (sent["threads"], sent["load_balance"], sent["thread_ids"]) == (60_000, 0.75, None)


def test_a_profile_links_to_the_only_job_that_held_its_node(site):
    query = "SELECT job_id, job_link, run_key FROM profiles"
    site.ingest(TEXT, run("E", 50, 10, end=50, Exit_status=0), run("S", 10, 10, job="2", exec_host="g2/0"))
    assert site.values(query) == [(None, None, None)]
    site.ingest(run("S", 60, 60, job="3"))
    assert site.values(query) == [("3", "host_and_time", f"default/3/{T + 1}")]
    site.ingest(run("S", 70, 70, job="4"))
    assert site.values(query) == [(None, None, None)]
    site.ingest(TEXT, options=("--job", "4"))
    assert site.values(query) == [("4", "given", f"default/4/{T + 1}")]


def test_the_pasted_report(site, samples):
    site.ingest(samples / "reference" / "maqao-topology.txt", options=("--job", "77"))
    (event,) = site.events()
    names = ("type", "occurred_at", "job_id", "processes", "declared_processes", "threads", "max_seconds", "partial")
    assert [event[name] for name in names] == ["profile.recorded", "2024-03-26T10:36:14Z", "77", 2, 1, 96, 73.34, False]
    assert (round(event["load_balance"], 4), event["slowest_thread_id"]) == (0.9558, 56279)
    assert site.values("SELECT count(*), round(sum(seconds), 2) FROM profile_threads") == [(96, 6729.12)]
    assert "perfuser" not in str(event)


@pytest.mark.parametrize("name", ["", "topology.html", "lprof_categorization.csv"])
@pytest.mark.parametrize(
    ("folder", "figures", "started_at"),
    [
        ("v2.12.0-serial", (1, 0.21, 1, 39468), None),
        ("v2.20.1-8threads", (8, 9.87, 0.49, 18980), 1717663444),
        ("v2.21.1-9columns", (1, 14.06, 1, 5758), 1740058487),
    ],
)
def test_public_reports(site, samples, folder, figures, started_at, name):
    site.ingest(samples / "maqao" / folder / name)
    columns = "threads, round(max_seconds, 2), round(load_balance, 2), slowest_thread_id"
    assert site.values(f"SELECT {columns} FROM profiles WHERE NOT partial") == [figures]
    assert site.types().count("profile.recorded") == 1
    assert name or site.values("SELECT epoch(started_at)::BIGINT FROM profiles") == [(started_at,)]
