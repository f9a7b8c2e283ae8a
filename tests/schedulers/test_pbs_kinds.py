"""The kinds of job and record under PBS and Maui that differ from the common one in time or size."""

import pytest

from tests.support.auditing import found
from tests.support.kit import jobtide
from tests.support.pbs import T, record, stats

HOUR = 3600
HOURS = "SELECT (SELECT sum(cpu_hours) FROM cpu_allocations), (SELECT coalesce(sum(gpu_hours), 0) FROM gpu_allocations)"


def on(nodes, kind, at, start=10, **more):
    """Each node gives 4 CPUs and a GPU."""
    size = {
        "exec_host": "+".join(f"{node}/0*4" for node in nodes),
        "exec_vnode": "+".join(f"({node}:ncpus=4:ngpus=1)" for node in nodes),
        "Resource_List__ncpus": 4 * len(nodes),
    }
    ending = {"end": at, "Exit_status": 0} if kind == "E" else {}
    return record(kind, at, **{"user": "ana", "account": "bio", "ctime": 1, "start": start} | size | ending | more)


def qstat(state, **more):
    attributes = {"job_state": state, "ctime": T + 1, "stime": T + 10, "exec_host": "a/0*4"} | more
    lines = "".join(f"    {name.replace('__', '.')} = {value}\n" for name, value in attributes.items())
    return f"Job Id: 1.srv\n{lines}    exec_vnode = (a:ncpus=4:ngpus=1)\n\n"


@pytest.mark.parametrize(
    "source",
    [
        on("a", "E", 10 + 10 * HOUR, resources_used__walltime="02:00:00"),
        on("a", "R", 10 + 10 * HOUR, end=10 + 10 * HOUR, Exit_status=-11, resources_used__walltime=7200),
        on("a", "S", 10) + record("z", 10 + 2 * HOUR) + on("a", "E", 10 + 10 * HOUR, resources_used__walltime=7200),
        qstat("F", obittime=T + 10 + 10 * HOUR, Exit_status=0, resources_used__walltime="02:00:00"),
    ],
    ids=["end", "rerun", "killed while suspended", "qstat"],
)
def test_a_suspended_job_keeps_only_its_gpus(site, source):
    site.ingest(source)
    assert site.values(HOURS) == [(4 * 2, 10)]


@pytest.mark.parametrize("walltime", ["00:59:40", "00:00:00", "03:00:00"])
def test_a_walltime_that_lags_or_is_missing_or_includes_earlier_runs_is_no_suspension(site, walltime):
    site.ingest(on("a", "E", 10 + HOUR, resources_used__walltime=walltime))
    assert site.values(HOURS) == [(4, 1)]


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (2, 0, 1)], ids=str)
def test_an_exclusive_job_holds_what_its_start_record_assigns(site, order):
    exclusive = {"Resource_List__place": "scatter:excl"}
    inputs = [
        on("a", "S", 10, resource_assigned__ncpus=64, resource_assigned__ngpus=4, **exclusive),
        qstat("R", **exclusive),
        on("a", "E", 10 + HOUR, **exclusive),
    ]
    said = [site.ingest(inputs[number]).err for number in order]
    assert site.values(HOURS) == [(64, 4)]
    assert ("nodes to itself" in "".join(said)) == (order.index(2) < order.index(0))


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1), (2, 1, 0), (1, 0, 2)], ids=str)
def test_released_nodes_are_billed_until_their_release(site, order):
    first, second, end = 10 + HOUR, 10 + 3 * HOUR, 10 + 7 * HOUR
    days = [
        on("abc", "S", 10) + on("abc", "u", first) + on("ab", "c", first),
        on("ab", "u", second) + on("a", "c", second),
        on("a", "e", end) + on("abc", "E", end, resources_used__walltime="07:00:00"),
    ]
    for number in order:
        site.ingest(days[number])
    assert site.values("SELECT state, cpus, run_seconds, account FROM jobs ORDER BY started_at") == [
        ("RESIZING", 12, HOUR, "bio"),
        ("RESIZING", 8, 2 * HOUR, "bio"),
        ("COMPLETED", 4, 4 * HOUR, "bio"),
    ]
    assert site.values(HOURS) == [(4 * (3 + 4 + 4), 3 + 4 + 4)]
    assert not found(site), "the stated walltime is that of all parts"


def test_a_rerun_after_a_release_is_not_taken_for_a_part(site):
    released = on("ab", "u", 10 + HOUR) + on("a", "c", 10 + HOUR)
    rerun = on("a", "R", 10 + 2 * HOUR, end=10 + 2 * HOUR, Exit_status=-11) + on("ab", "E", 4 * HOUR, start=3 * HOUR)
    site.ingest(released + rerun)
    assert site.values(HOURS) == [(4 * (2 + 1 + 2), 2 + 1 + 2)]


@pytest.mark.parametrize("step", [1, -1])
def test_a_job_that_is_deleted_while_it_waits_to_run_again_is_not_billed_for_the_wait(site, step):
    used = {"Exit_status": -11, "resources_used__walltime": 2 * HOUR}
    rerun = on("a", "S", 10) + on("a", "R", 10 + 2 * HOUR, end=10 + 2 * HOUR, **used)
    for text in (rerun, record("D", 10 * HOUR) + on("a", "E", 10 * HOUR, **used))[::step]:
        site.ingest(text)
    assert site.values(HOURS) == [(4 * 2, 2)]
    ends = site.values("SELECT state, epoch(ended_at) FROM jobs ORDER BY attempt")
    assert ends == [("REQUEUED", T + 10 + 2 * HOUR), ("CANCELLED", T + 10 * HOUR)]


def test_a_job_that_starts_again_in_the_second_in_which_a_host_refused_it_is_billed(site):
    refused = on("a", "S", 10) + on("a", "R", 10, end=10, Exit_status=-3)
    site.ingest(refused + on("b", "S", 10) + on("b", "E", 10 + HOUR))
    assert site.values(HOURS)[0][0] == 4


def test_spare_nodes_that_are_given_back_at_the_start_are_not_billed(site):
    site.ingest(on("abc", "S", 10) + on("ab", "s", 12) + on("ab", "E", 10 + HOUR))
    assert site.values(HOURS) == [(8, 2)]


def test_each_run_between_checkpoints_is_billed(site):
    pauses = [record(kind, 10 + hours * HOUR) for hours, kind in enumerate("CTCT", 1)]
    still_running = record("C", 99).replace(";\n", ";Checkpointed\n")
    end = on("a", "E", 10 + 5 * HOUR, start=10 + 4 * HOUR, resources_used__walltime="03:00:00")
    site.ingest(on("a", "S", 10) + still_running + "".join(pauses) + end)
    assert site.values("SELECT state FROM jobs ORDER BY attempt") == [("REQUEUED",), ("REQUEUED",), ("COMPLETED",)]
    assert site.values(HOURS) == [(4 * 3, 3)]


@pytest.mark.parametrize(
    "source", [record("M", 60, destination="q@far"), qstat("M", mtime=T + 60)], ids=["log", "qstat"]
)
def test_a_job_that_is_moved_to_another_server_stops_waiting(site, source):
    site.ingest(record("Q", 1, user="ana", ctime=1))
    site.ingest(source)
    assert site.values(f"SELECT state, started_at, epoch(ended_at) - {T} FROM jobs") == [("REVOKED", None, 60)]


def test_reservations_are_not_billed_and_unknown_records_are_named(site):
    others = "".join(record(kind, 5, job="R7", start=5, end=9) for kind in "UYBFKk") + record("w", 6)
    result = site.ingest(others + on("a", "E", 10 + HOUR, resvID="R7.srv", Exit_status=-14))
    assert "unknown type are left out (1 record: w)" in result.err
    assert site.values("SELECT job_id, reservation, state FROM jobs") == [("1", "R7.srv", "NODE_FAIL")]


def test_a_task_with_all_of_a_nodes_processors_does_not_count_as_one_cpu(site):
    assert "whole node" in site.ingest(stats(1, T, T, T + 9).replace("DEFAULT 2 ", "DEFAULT -1 ")).err
    assert site.values("SELECT cpus FROM jobs") == [(None,)]


@pytest.mark.parametrize(
    "command",
    [("report", "cpu-hours"), ("report", "gpu-hours"), ("audit",), ("statement", "close", "2026-03", "--preview")],
)
@pytest.mark.parametrize("next_job", ["1", "2"])
def test_a_run_whose_end_is_not_logged_is_warned_of(site, command, next_job):
    later = {"start": 48 * HOUR, "job": next_job}
    site.ingest(on("a", "S", 10) + on("a", "S", 48 * HOUR, **later) + on("a", "E", 49 * HOUR, **later))
    assert site.values(HOURS) == [(4, 1)]
    result = jobtide(*command, "--config", site.configure("[[rate]]\ncpu_hour = 1").config)
    assert "as their end is unknown: 1 of the attempts, such as job 1" in result.out + result.err
