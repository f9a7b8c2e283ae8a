"""Slurm's jobs that are resized, or that a sibling cluster takes."""

import json
from dataclasses import replace
from itertools import permutations

import pytest

from jobtide.model.rows import gpus_of
from tests.support import merging
from tests.support.kit import jobtide
from tests.support.simulation import (
    QUEUE_HEADER,
    SACCT_HEADER,
    T0,
    Attempt,
    captured,
    controller_log,
    iso,
    queue_table,
    utc,
)


class Sized(Attempt):
    @property
    def tres(self):
        return super().tres.replace("cpu=4", f"cpu={4 * len(self.nodes)}")


RUN = Sized(7, T0, T0 + 10, T0 + 900, gpus={"g1": [1], "g2": [0], "g3": [2]})
RESIZES = (T0 + 300, T0 + 600)
POLLS = [T0 + offset for offset in (30, 330, 360, 630, 660, 910)]
# The submit time, start, end, state, CPUs and GPUs of each part, in seconds after T0.
PARTS = [
    (0, 10, 300, "RESIZING", 12, [("g1", 1, 290), ("g2", 0, 290), ("g3", 2, 290)]),
    (300, 300, 600, "RESIZING", 8, [("g1", 1, 300), ("g2", 0, 300)]),
    (600, 600, 900, "COMPLETED", 4, [("g1", 1, 300)]),
]


def last_resize(now):
    return max((at for at in RESIZES if at <= now), default=0)


def shown(now):
    kept = 3 - sum(at <= now for at in RESIZES)
    return replace(RUN, gpus=dict(list(RUN.gpus.items())[:kept]))


def records():
    """As accounting has them."""
    for submit, start, end, state, *_ in PARTS:
        yield replace(shown(T0 + start), submit=T0 + submit, start=T0 + start, end=T0 + end, outcome=state)


def table(times=POLLS):
    return "".join(captured(now) + queue_table([shown(now)], now) for now in times)


def table_with_resizes(times=POLLS):
    rows = (
        table([now]).replace(")\x1e", f")\x1f{last_resize(now)}\x1e" if last_resize(now) else ")\x1e") for now in times
    )
    return "".join(rows)


def text(times=POLLS):
    def poll(now):
        resize = f"   ResizeTime={iso(last_resize(now))}\n" if last_resize(now) else ""
        return captured(now) + shown(now).record(now).replace("   StartTime=", f"{resize}   StartTime=")

    return "".join(map(poll, times))


def as_json(times=POLLS):
    jobs = {now: shown(now).as_json(now) | {"resize_time": last_resize(now)} for now in times}
    return "".join(f"{captured(now)}{json.dumps({'errors': [], 'jobs': [job]})}\n" for now, job in jobs.items())


def sacct():
    return SACCT_HEADER + "".join(part.sacct_row() for part in records())


def sacct_2205():
    """Each record repeats the first start."""
    return SACCT_HEADER + "".join(replace(part, start=RUN.start).sacct_row() for part in records())


def sacct_latest_first():
    return SACCT_HEADER + "".join(part.sacct_row() for part in list(records())[::-1])


def jobcomp():
    lines = (
        replace(part, submit=T0, start=last_resize(part.end)).jobcomp_line().replace("Cnt=4", f"Cnt={cpus}")
        for part, (*_, cpus, _) in zip(records(), PARTS, strict=True)
    )
    return "".join(lines)


def documents():
    def document(part):
        times = {"@submit": utc(T0), "@start": utc(last_resize(part.end)), "@end": utc(part.end)}
        elapsed = RUN.limit if part.outcome == "RESIZING" else RUN.end - RUN.start
        size = {"nodes": ",".join(part.nodes), "tres_alloc": part.tres}
        return json.dumps({"jobid": 7, "state": part.outcome, "elapsed": elapsed} | times | size) + "\n"

    return "".join(map(document, records()))


def log():
    return controller_log([RUN])


def merged(folder, *inputs, into=None):
    merge = into or merging.Merge()
    for content in inputs:
        path = folder / f"{hash(content)}.txt"
        path.write_text(content)
        merge.feed(merging.captures_of(path))
    return merge


def parts(merge, *, indices=True):
    def since(at):
        return at and at // 1000 - T0

    def gpus(row):
        held = [(gpu["node"], gpu["gpu_index"], round((gpu["gpu_hours"] or 0) * 3600)) for gpu in gpus_of(row)]
        return sorted(held) if indices else sum(seconds for *_, seconds in held)

    times = ("submitted_at", "started_at", "ended_at")
    rows = sorted(merge.rows.values(), key=lambda row: row["submitted_at"])
    return [(*(since(row[name]) for name in times), row["state"], row["cpus"], gpus(row)) for row in rows]


TOTALS = [(*part[:-1], sum(seconds for *_, seconds in part[-1])) for part in PARTS]


@pytest.mark.parametrize("polls", [table, table_with_resizes, text, as_json])
@pytest.mark.parametrize("accounting", [sacct, sacct_2205, sacct_latest_first])
def test_a_resized_job_has_accountings_parts_in_any_order_of_sources(tmp_path, polls, accounting):
    for order in permutations([polls, accounting, jobcomp, log]):
        assert parts(merged(tmp_path, *(voice() for voice in order))) == PARTS, order


@pytest.mark.parametrize("polls", [table_with_resizes, text, as_json])
def test_polls_that_state_the_resizes_need_no_accounting(tmp_path, polls):
    assert parts(merged(tmp_path, polls())) == PARTS


@pytest.mark.parametrize("polls", [str, text])
def test_each_part_is_an_attempt_but_the_job_waited_and_ended_once(site, polls):
    failed = Attempt(8, T0, T0 + 30, T0 + 40, "FAILED")
    site.ingest(sacct() + failed.sacct_row(), *filter(None, [polls()]))
    assert site.values("SELECT attempt FROM jobs WHERE job_id = '7' ORDER BY started_at") == [(0,), (1,), (2,)]
    assert [step["step"] for step in site._rows("job", "7")].count("resized") == 2
    [waits], [failures] = (site._rows("report", name, "--by", "user") for name in ("waits", "failures"))
    assert (waits["started"], waits["median_wait_seconds"], failures["ended"]) == (2, 20, 2)


def test_completion_documents_alone_give_every_part(tmp_path):
    assert parts(merged(tmp_path, documents()), indices=False) == TOTALS


@pytest.mark.parametrize("polls", [table, text])
@pytest.mark.parametrize("seen", [POLLS[:1], POLLS[2:3], POLLS[3:], POLLS[-1:], [POLLS[0], POLLS[4]]])
def test_resizes_that_no_poll_saw_are_billed_at_their_own_sizes(tmp_path, polls, seen):
    for order in permutations([polls(seen), sacct()]):
        assert parts(merged(tmp_path, *order), indices=False) == TOTALS


def test_the_last_record_alone_does_not_bill_a_polled_job_twice(tmp_path):
    last = SACCT_HEADER + list(records())[-1].sacct_row()
    for order in permutations([table(POLLS[3:]), last]):
        found = parts(merged(tmp_path, *order))
        assert [part[:4] for part in found][-1] == PARTS[-1][:4]
        assert [part[1:3] for part in found[:-1]] in ([], [(10, 600)])


def test_a_part_that_is_billed_at_an_assumed_size_gets_a_notice(tmp_path):
    notices = [each["reason"] for each in merged(tmp_path, text(POLLS[3:])).events if each["type"] == "source.notice"]
    assert len(notices) == 1 and "resized unseen" in notices[0]


def test_a_record_in_another_zone_is_not_taken_for_a_resize(tmp_path):
    run = Attempt(7, T0, T0, T0 + 9000, limit=20000)
    shifted = replace(run, submit=T0 + 7200, start=T0 + 7200, end=run.end + 7200)
    merge = merged(tmp_path, captured(T0 + 9010) + run.record(T0 + 9010), SACCT_HEADER + shifted.sacct_row())
    assert [part[3] for part in parts(merge)] == ["COMPLETED", "COMPLETED"]


def test_a_record_of_no_length_gives_way_to_the_one_that_slurm_writes_over_it(tmp_path):
    first, _, last = records()
    first, last = replace(first, end=last.start), replace(last, end=RUN.end)
    fleeting = SACCT_HEADER + replace(last, end=last.start, outcome="RESIZING").sacct_row()
    merge = merged(tmp_path, table(POLLS[:1]), SACCT_HEADER + first.sacct_row(), fleeting, table(POLLS[3:5]))
    assert [part[1:4] for part in parts(merge)] == [(10, 600, "RESIZING"), (600, None, "RUNNING")]


def test_jobcomp_does_not_bill_a_rerun_from_the_resize_of_an_earlier_run(tmp_path):
    rerun = Attempt(7, T0 + 1000, T0 + 5000, T0 + 5100, restarts=1)
    line = replace(rerun, start=RESIZES[0]).jobcomp_line()
    merge = merged(tmp_path, captured(T0 + 5050) + rerun.record(T0 + 5050), line)
    assert [part[:4] for part in parts(merge)] == [(1000, 5000, 5100, "COMPLETED")]


def test_jobcomp_of_2205_does_not_bill_a_part_for_the_first_request(tmp_path):
    first, *_, last = records()
    lines = jobcomp().replace(f"Tres={last.tres}", f"Tres={first.tres}")
    assert parts(merged(tmp_path, lines))[-1] == (*PARTS[-1][:-1], [])
    assert parts(merged(tmp_path, text(), lines)) == PARTS


def test_a_part_is_not_suspended_for_longer_than_it_lasted(tmp_path):
    header = "JobID|State|Submit|Start|End|ElapsedRaw|Suspended|NodeList\n"
    row = f"7|CANCELLED|{iso(T0)}|{iso(T0)}|{iso(T0 + 40)}|0|20148-09:00:20|g1\n"
    [job] = merged(tmp_path, header + row).rows.values()
    assert (job["suspended_seconds"], job["run_seconds"]) == (40, 0)


def test_a_start_that_is_logged_a_second_late_is_no_second_run(tmp_path):
    job = Attempt(7, T0, T0 + 10, T0 + 10, "FAILED")
    late = controller_log([replace(job, start=T0 + 11, end=T0 + 14)])
    assert [part[:4] for part in parts(merged(tmp_path, SACCT_HEADER + job.sacct_row(), late))] == [
        (0, 10, 10, "FAILED")
    ]


def test_a_rerun_that_2205_wrote_over_a_parts_record_is_billed_once(tmp_path):
    first, part, _ = records()
    rerun = replace(RUN, submit=T0 + 400, start=T0 + 500, restarts=1)
    overwritten = replace(rerun, submit=part.submit, start=RUN.start)
    accounting = SACCT_HEADER + first.sacct_row() + overwritten.sacct_row()
    polls = table(POLLS[:3]) + "".join(captured(now) + queue_table([rerun], now) for now in POLLS[3:])
    wanted = [TOTALS[0], (300, 300, 400, "REQUEUED", 8, 200), (400, 500, 900, "COMPLETED", 12, 1200)]
    for order in permutations([polls, accounting]):
        assert parts(merged(tmp_path, *order), indices=False) == wanted


def test_a_rerun_that_2205_wrote_over_a_parts_record_may_be_resized_too(tmp_path):
    first, part, _ = records()
    rerun = replace(RUN, submit=T0 + 400, start=T0 + 500, restarts=1)
    overwritten = replace(rerun, submit=part.submit, start=RUN.start, end=RESIZES[1], outcome="RESIZING")
    last = replace(part, submit=RESIZES[1], start=rerun.start, end=RUN.end, outcome="COMPLETED")
    accounting = SACCT_HEADER + "".join(each.sacct_row() for each in (first, overwritten, last))
    polls = table(POLLS[:3]) + captured(T0 + 550) + queue_table([rerun], T0 + 550)
    wanted = [(10, 300), (300, 400), (500, None), (600, 900)]  # the rerun's first part has no record of its own
    for order in permutations([polls, accounting]):
        assert [each[1:3] for each in parts(merged(tmp_path, *order))] == wanted


def test_a_job_whose_memory_was_cut_keeps_its_gpus_for_as_long_as_saved_polls_list_it(site):
    job = Attempt(7, T0, T0, gpus={"g1": [0, 1, 2, 3]}, limit=3 * 86400)
    first = replace(job, end=T0 + 600, outcome="RESIZING")
    later = (captured(now) + QUEUE_HEADER + job.queue_row(now) for now in range(T0 + 1800, T0 + 48 * 3600 + 1, 1800))
    polls = captured(T0 + 30) + queue_table([job], T0 + 30) + "".join(later).replace("mem=8G", "mem=1G")
    site.ingest(polls, SACCT_HEADER + first.sacct_row())
    assert site.values("SELECT round(sum(seconds) / 3600) FROM gpu_spans_within('2025-01-01', '2026-01-01')") == [
        (192,)
    ]
    assert site.values(f"SELECT state, memory_bytes, gpus_held FROM jobs_at('{utc(T0 + 86400)}')") == [
        ("RUNNING", 1 << 30, ["g1:0", "g1:1", "g1:2", "g1:3"])
    ]


@pytest.mark.parametrize("form", ["queue", "sacct", "jobcomp"])
def test_a_copy_that_a_sibling_took_waited_until_then_and_holds_nothing(site, form):
    copy = Attempt(67108900, T0, None, T0 + 20, "REVOKED", gpus={"g1": [0]})
    polls = "".join(captured(now) + queue_table([copy], now, 40000) for now in range(T0 + 10, T0 + 36000, 7200))
    row = copy.sacct_row().replace("|None|", f"|{iso(copy.end)}|")
    line = replace(copy, outcome="PENDING").jobcomp_line()
    site.ingest({"queue": polls, "sacct": SACCT_HEADER + row, "jobcomp": line}[form])
    assert site.values("SELECT state, ran, epoch(counted_until - queued_at) FROM job_spans") == [("REVOKED", False, 20)]
    assert not site.values("FROM gpu_allocations")


UNDONE = Attempt(7, T0, T0 + 20, T0 + 20, "PENDING", gpus={"g1": [0]})
RESTARTED = replace(UNDONE, submit=T0 + 22, start=T0 + 40, end=T0 + 100, outcome="COMPLETED")
HELD_FOR = "SELECT sum(seconds) FROM gpu_spans_within('2025-01-01', '2026-01-01')"


@pytest.mark.parametrize("is_cleanup_seen", [True, False])
def test_polls_of_a_component_whose_start_is_undone_because_another_cannot_start(site, is_cleanup_seen):
    """It gets a new submit time, but counts no restart. Meanwhile its times are forecasts."""
    waiting = replace(UNDONE, start=None, end=None)
    cleanup = waiting.queue_row(T0 + 21, "7+0").replace("PENDING", "COMPLETING").replace(":00\x1f\x1f", ":00\x1fg1\x1f")
    rows = {10: waiting.queue_row(T0 + 10, "7+0"), 21: cleanup * is_cleanup_seen}
    rows |= {at: RESTARTED.queue_row(T0 + at, "7+0") for at in (30, 50, 110)}
    site.ingest("".join(captured(T0 + at) + QUEUE_HEADER + row for at, row in rows.items() if row))
    assert site.values("SELECT state, epoch(ended_at) FROM jobs ORDER BY submitted_at") == [
        ("REQUEUED", None),
        ("COMPLETED", RESTARTED.end),
    ]
    assert site.values(HELD_FOR) == [(60,)]


def test_accounting_closes_the_record_of_an_undone_start_as_pending(site):
    site.ingest(SACCT_HEADER + "7+0" + UNDONE.sacct_row().splitlines()[0].removeprefix("7") + "\n")
    assert site.values("SELECT state, epoch(ended_at), run_seconds FROM jobs") == [("REQUEUED", UNDONE.end, 0)]


@pytest.mark.parametrize("rerun_start", [T0 + 32, None])
def test_a_run_that_starts_and_is_requeued_in_one_second(tmp_path, rerun_start):
    first = Attempt(7, T0, T0 + 20, T0 + 20, "REQUEUED", gpus={"g1": [0]})
    outcome = "COMPLETED" if rerun_start else "CANCELLED"
    rerun = replace(first, submit=T0 + 20, start=rerun_start, end=T0 + 60, outcome=outcome, restarts=1)
    polls = "".join(captured(now) + queue_table([rerun], now) for now in (T0 + 25, T0 + 40, T0 + 70))
    accounting = SACCT_HEADER + first.sacct_row() + rerun.sacct_row()
    wanted = [(0, 20, 20, "REQUEUED"), (20, rerun_start and 32, 60, outcome)]
    for order in permutations([polls, controller_log([first, rerun]), accounting]):
        assert [each[:4] for each in parts(merged(tmp_path, *order))] == wanted


def test_the_parts_of_a_resized_job_keep_their_numbers_when_jobs_is_rebuilt(site):
    site.ingest(table_with_resizes(), sacct())
    for path in site.lake.glob("jobs/*/*"):
        path.unlink()
    assert jobtide("verify", "--repair", "--lake", site.lake).status == 0
    assert site.values("SELECT attempt FROM jobs ORDER BY started_at") == [(0,), (1,), (2,)]
