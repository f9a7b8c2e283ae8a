"""Each kind of job and record that Grid Engine has, through each of its sources."""

import json
from datetime import UTC, datetime
from itertools import permutations

import pytest

from jobtide.ingest import reading_ahead
from tests.core.test_masking import raw
from tests.support.kit import jobtide

T = 1_763_640_000  # noon
HOUR, DAY = 3600, 86400
NIGHTS = T + 12 * HOUR + 20, T + 36 * HOUR + 20
SIZES = "SELECT state, run_seconds, cpus, gpus FROM jobs ORDER BY job_id, attempt"
HELD = "SELECT node, count(*) FROM gpu_allocations GROUP BY 1 ORDER BY 1"


def run(**values):
    usual = {"job": 7, "name": "sim", "host": "c01", "submit": T - 60, "start": T, "end": T + 2 * HOUR, "failed": 0}
    usual |= {"status": 0, "pe": "NONE", "slots": 1, "cpu": 100, "asks": "-q all.q", "task": "NONE", "ar": 0}
    values = usual | {"array": 0} | values
    return {"wall": values["end"] - values["start"]} | values


def parallel(asks, slots=8, **values):
    return run(pe="mpi", slots=slots, asks=f"{asks} -pe mpi {slots}", **values)


def fields(each):
    head = "all.q:{host}:lab:ann:{name}:{job}:sge:0:{submit}:{start}:{end}:{failed}:{status}:{wall}:0.0:0.0:5000.0"
    tail = "bio:dept:{pe}:{slots}:{array}:{cpu}.0:1.0:0.1:{asks}:0.0:{task}:100000.0:{ar}:0"
    return f"{head}{':0' * 14}:{tail}\n".format(**each)


def as_json(each, **more):
    times = {f"{name}_time": each[key] * 10**6 + 5 * bool(each[key]) for name, key in TIMES.items()}
    line = more | {"job_number": each["job"], "task_number": each["array"], **times, "owner": "ann", "qname": "all.q"}
    line |= {"hostname": each["host"], "project": "bio", "slots": each["slots"], "job_name": each["name"]}
    line |= {"submit_cmd_line": 'qsub -v "A=hunter2"', "pe_taskid": each["task"], "category": each["asks"]}
    line |= {"failed": each["failed"], "exit_status": each["status"], "deleted_by": each.get("deleted_by")}
    line |= {"granted_pe": each["pe"], "arid": each["ar"]}
    usage = {"rusage": {"ru_wallclock": each["wall"], "ru_maxrss": 5000}, "eusage": {"cpu": each["cpu"]}}
    return json.dumps(line | {"usage": usage}, separators=(",", ":")) + "\n"


TIMES = {"submission": "submit", "start": "start", "end": "end"}


def qacct(each, *, is_old=False):
    """Son of Grid Engine prints no pe_taskid, and Open Cluster Scheduler prints microseconds."""
    style = "%a %b %d %H:%M:%S %Y" if is_old else "%Y-%m-%d %H:%M:%S.421951"
    submit, start, end = (datetime.fromtimestamp(each[key], UTC).strftime(style) for key in TIMES.values())
    rows = {"qname": "all.q", "hostname": each["host"], "owner": "ann", "project": "bio", "jobname": each["name"]}
    rows |= {"jobnumber": each["job"], "taskid": "undefined", "qsub_time": submit, "start_time": start, "end_time": end}
    rows |= {} if is_old else {"pe_taskid": each["task"], "submit_cmd_line": "qsub -v A=hunter2"}
    rows |= {"granted_pe": each["pe"], "slots": each["slots"], "failed": each["failed"], "exit_status": each["status"]}
    rows |= {"cpu": each["cpu"], "maxvmem": "1.5G", "arid": each["ar"] or "undefined", "category": each["asks"]}
    return "=" * 62 + "\n" + "".join(f"{name:12} {value}\n" for name, value in rows.items())


def reported(each):
    return f"{each['end']}:acct:{fields(each)}"


def reported_as_json(each):
    return as_json(each, time=each["end"] * 10**6, type="acct")


def old_qacct(each):
    return qacct(each, is_old=True)


SOURCES = [fields, as_json, qacct, old_qacct, reported, reported_as_json]
each_source = pytest.mark.parametrize("write", SOURCES)


def logged(at, event, name="sim", user="master", message="a message"):
    return f"{at}:job_log:{at}:{event}:7:0:NONE:r:{user}:head:0:1024:{T - 60}:{name}:ann:lab:bio:dept:sge:{message}\n"


def logged_as_json(at, event, user="master"):
    line = {"time": at * 10**6, "type": "job_log", "event_time": at * 10**6, "event": event, "job_number": 7}
    line |= {"task_number": 0, "pe_taskid": "NONE", "state": 128, "user": user, "owner": "ann"}
    return json.dumps(line | {"submission_time": (T - 60) * 10**6}) + "\n"


def qconf(**units):
    rows = "".join(f"{name}  {name}  INT  <=  YES  {unit}  0  0\n" for name, unit in units.items())
    return f"#name  shortcut  type  relop requestable consumable default urgency\n{rows}"


def listed(letters="r", slots=1, more=""):
    start = datetime.fromtimestamp(T, UTC).strftime("%Y-%m-%dT%H:%M:%S")
    texts = {"JB_job_number": 7, "JB_owner": "ann", "state": letters, "JAT_start_time": start, "slots": slots}
    return "<job_list>" + "".join(f"<{tag}>{text}</{tag}>" for tag, text in texts.items()) + f"{more}</job_list>"


def poll(at, content):
    return f"captured {at}\n<job_info><queue_info>{content}</queue_info></job_info>\n"


def on_hosts(request, free=0, **slots):
    """The rows of `qstat -f -r -F` for one parallel job."""
    more = f'<full_job_name>sim</full_job_name><granted_pe name="mpi">{sum(slots.values())}</granted_pe>{request}'
    return "".join(
        f"<Queue-List><name>all.q@{host}</name><slots_used>{count}</slots_used><slots_total>8</slots_total>"
        f'<resource name="gpu" type="hc">{free}</resource>{listed(slots=count, more=more)}</Queue-List>'
        for host, count in slots.items()
    )


def asks(amount, tag="hard_request"):
    return f'<{tag} name="gpu">{amount}</{tag}>'


def slices(write=reported, **last):
    usual = {"asks": "-l gpu=1", "cpu": 1000}
    edges = T, *NIGHTS
    days = [run(start=start, end=end, status=-1, wall=0, **usual) for start, end in zip(edges, NIGHTS, strict=False)]
    final = run(start=NIGHTS[-1], end=T + 2 * DAY, **({"wall": 2 * DAY} | usual | last))
    return [write(each) for each in (*days, final)]


WHOLE = run(end=T + 2 * DAY, asks="-l gpu=1", cpu=3000)
TOTALS = "SELECT state, run_seconds, cpu_seconds, (SELECT sum(gpu_hours) FROM gpu_allocations) FROM jobs"


@pytest.mark.parametrize("write", [reported, reported_as_json])
def test_a_job_runs_on_past_each_midnight(site, write):
    first, second, last = slices(write)
    site.ingest(first + second.replace(":-1:", ":4294967295:"))
    assert site.values("SELECT state, epoch(started_at), ended_at, gpus FROM jobs") == [("RUNNING", T, None, 1)]
    site.ingest(last)
    assert site.values(TOTALS) == [("COMPLETED", 2 * DAY, 3000, 48)]


@pytest.mark.parametrize("order", ["log first second last whole", "whole last second first log", "second whole first"])
def test_the_slices_of_a_run_and_its_other_records_come_in_any_order(site, order):
    inputs = dict(zip(("first", "second", "last"), slices(wall=2 * DAY - 1), strict=True))
    inputs |= {"log": logged(T + 1, "delivered"), "whole": fields(WHOLE)}
    for name in order.split():
        site.ingest(inputs[name])
    assert site.values(TOTALS) == [("COMPLETED", 2 * DAY, 3000, 48)]


def test_the_last_slice_may_state_only_its_own_wall_clock_time(site):
    site.ingest("".join(slices(wall=T + 2 * DAY - NIGHTS[-1])))
    assert site.values(TOTALS) == [("COMPLETED", 2 * DAY, 3000, 48)]


def test_a_reporting_file_may_begin_in_the_middle_of_a_run(site):
    site.ingest("".join(slices()[1:]))
    assert site.values("SELECT epoch(started_at), run_seconds FROM jobs") == [(T, 2 * DAY)]


def test_a_wall_clock_time_that_adds_up_tasks_is_no_sign_of_a_midnight(site):
    site.ingest(reported(parallel("", wall=16 * HOUR)))
    assert site.values(SIZES) == [("COMPLETED", 2 * HOUR, 8, 0)]


def test_a_job_that_is_rescheduled_after_midnight_has_two_runs(site):
    again = run(submit=T + 2 * DAY, start=T + 2 * DAY + 1, end=T + 2 * DAY + 11)
    site.ingest("".join([*slices(failed=25, status=-1, wall=0), reported(again)]))
    assert site.values(SIZES) == [("REQUEUED", 2 * DAY, 1, 1), ("COMPLETED", 10, 1, 0)]


def test_a_slice_is_not_taken_for_the_short_run_just_before_its_own(site):
    short = run(start=T - 2, end=T - 1, failed=24, status=137, cpu=1)
    site.ingest(reported(short) + logged(T, "restart") + logged(T + 2, "delivered") + slices()[0])
    runs = site.values("SELECT state, epoch(started_at), cpu_seconds FROM jobs ORDER BY attempt")
    assert runs == [("REQUEUED", T - 2, 1), ("RUNNING", T, 1000)]


@pytest.mark.parametrize(("first", "second"), [(HOUR, HOUR), (4, 3), (8, 0)])
def test_a_job_that_outlives_its_requeue_is_billed_once(site, first, second):
    untimed, whole = (
        f"{T + first}:acct:" + fields(run(submit=0, start=0, end=0, failed=25)),
        run(end=T + first + second),
    )
    again = logged(T + first, "delivered").replace(f":{T - 60}:", f":{T + first}:")
    site.ingest(logged(T, "delivered") + untimed + logged(T + first, "restart") + again + reported(whole))
    site.ingest(fields(whole))
    assert site.values(SIZES) == [("REQUEUED", first, 1, 0), ("COMPLETED", second, 1, 0)]


def logged_for_task(at, event, submitted):
    return logged(at, event, user="bo").replace(":7:0:", ":7:3:").replace(f":{T - 60}:", f":{submitted}:")


@pytest.mark.parametrize("order", list(permutations(range(3))))
@pytest.mark.parametrize(("delivered", "requeued", "submit"), [(7, 5, -60), (3, 2, -60), (1, 600, -60), (1, 600, 600)])
def test_the_requeue_of_one_task_gives_no_other_a_second_run(site, order, delivered, requeued, submit):
    """It changes the array's submit time. qstat gives as the start when the task was sent to its host."""
    submitted = T + requeued if requeued < delivered else T - 60
    log = logged_for_task(T + delivered, "delivered", submitted) + logged_for_task(T + HOUR, "deleted", T + requeued)
    start = T + delivered if submit < 0 else T  # after `qdel -f`, the master writes the record
    record = run(array=3, submit=T + submit, start=start, end=T + HOUR, failed=100, status=137)
    for place in order:
        site.ingest((poll(T + 10, listed(more="<tasks>3</tasks>")), log, fields(record))[place])
    assert site.values(SIZES) == [("CANCELLED", T + HOUR - start, 1, 0)]


def test_a_job_that_is_rescheduled_on_the_way_to_its_host_has_not_run(site):
    untimed = f"{T - 5}:acct:" + fields(run(submit=0, start=0, end=0, failed=25))
    again = logged(T - 1, "sent") + logged(T, "delivered") + reported(run())
    site.ingest(logged(T - 9, "sent") + untimed + logged(T - 5, "restart") + again)
    assert site.values(SIZES) == [("COMPLETED", 2 * HOUR, 1, 0)]


def test_midnight_does_not_resume_a_job(site):
    first, second, last = slices()
    site.ingest(logged(T, "delivered") + logged(T + HOUR, "suspended") + first + second)
    assert site.values("SELECT state FROM jobs") == [("SUSPENDED",)]
    site.ingest(logged(T + 47 * HOUR, "unsuspended") + last)
    assert site.values(TOTALS) == [("COMPLETED", 2 * HOUR, 3000, 48)]


def polls(letters):
    """The job is suspended from its 30th minute to its 90th."""
    minutes = range(0, 120, 10)
    return "".join(poll(T + 60 * each, listed(letters if 30 <= each < 90 else "r")) for each in minutes)


@pytest.mark.parametrize("letters", ["s", "S", "T", "P"])
def test_a_suspension_that_only_polls_saw_is_not_billed(site, letters):
    site.ingest(polls(letters), fields(run()))
    assert site.values("SELECT cpu_hours FROM cpu_allocations") == [(1,)]


@pytest.mark.parametrize("order", list(permutations(range(3)))[::2])
def test_a_log_times_a_suspension_better_than_polls(site, order):
    log = logged(T, "delivered") + logged(T + 1500, "suspended") + logged(T + 5000, "unsuspended")
    for place in order:
        site.ingest((polls("s"), log, fields(run()))[place])
    assert site.values("SELECT suspended_seconds, run_seconds FROM jobs") == [(3500, 3700)]


def test_a_job_may_be_deleted_while_it_is_suspended(site):
    end = reported_as_json(run(failed=100, status=137))
    site.ingest(logged_as_json(T, "delivered") + logged_as_json(T + 600, "suspended"))
    site.ingest(logged_as_json(T + 2 * HOUR, "deleted", "bo") + end)
    assert site.values("SELECT state, ended_by, run_seconds FROM jobs") == [("CANCELLED", "bo", 600)]


def test_the_suspensions_of_a_job_and_of_its_queue_count_once(site):
    def queue(at, letters, host="c01"):
        return f"{T + at}:queue:all.q:{host}:{T + at}:{letters}\n"

    own = logged(T + 200, "suspended") + queue(300, "") + logged(T + 400, "unsuspended")
    others = queue(1000, "C") + queue(1050, "d") + queue(2000, "S", "c02")
    site.ingest(logged(T, "delivered") + queue(100, "S") + own + others + reported(run()))
    assert site.values("SELECT suspended_seconds FROM jobs") == [(350,)]


@pytest.mark.parametrize("step", [1, -1])
def test_a_queue_is_suspended_while_a_job_is_on_its_way_to_it(site, step):
    suspended, resumed = (f"{at}:queue:all.q:c01:{at}:{letters}\n" for at, letters in ((T, "s"), (T + HOUR, "")))
    log, end = suspended + logged(T + 2, "delivered"), resumed + reported(run(start=T + 2))
    for text in (poll(T + 1, listed("S")), log)[::step]:
        site.ingest(text)
    assert site.values("SELECT state FROM jobs") == [("SUSPENDED",)]
    site.ingest(end)
    assert site.values("SELECT run_seconds FROM jobs") == [(HOUR,)]


def test_a_job_that_is_suspended_before_it_reaches_its_host_has_not_run(site):
    site.ingest(poll(T + 1, listed("St")) + poll(T + 30, listed("t")))
    assert site.values("SELECT state, started_at FROM jobs") == [("PENDING", None)]


@pytest.mark.parametrize("wall", [2 * DAY, T + 2 * DAY - NIGHTS[0]])
def test_only_the_queue_that_a_parallel_job_ends_in_suspends_it(site, wall):
    changes = [(T + 10, "c02", "s"), (T + HOUR, "c01", "s"), (T + 2 * HOUR, "c01", "")]
    queues = "".join(f"{at}:queue:all.q:{host}:{at}:{letters}\n" for at, host, letters in changes)
    night = parallel("-q all.q", host="c02", end=NIGHTS[0], status=-1, wall=0)
    last = parallel("-q all.q", start=NIGHTS[0], end=T + 2 * DAY, wall=wall)
    site.ingest(logged(T, "delivered") + queues + reported(night) + reported(last))
    assert site.values("SELECT run_seconds FROM jobs") == [(2 * DAY - HOUR,)]


def test_a_parallel_job_that_still_runs_is_not_billed_for_its_queues_suspension_before_midnight(site):
    queues = "".join(f"{at}:queue:all.q:c01:{at}:{letters}\n" for at, letters in ((T + HOUR, "s"), (T + 2 * HOUR, "")))
    site.ingest(logged(T, "delivered") + queues + reported(parallel("-q all.q", end=NIGHTS[0], status=-1, wall=0)))
    assert site.values("SELECT state, suspended_seconds FROM jobs") == [("RUNNING", HOUR)]


def test_the_log_alone_shows_a_suspension_that_began_before_the_start(site):
    suspended, resumed = (f"{at}:queue:all.q:c01:{at}:{letters}\n" for at, letters in ((T - 2, "s"), (T + HOUR, "")))
    site.ingest(suspended + logged(T, "delivered") + resumed + reported(run()))
    assert site.values("SELECT run_seconds FROM jobs") == [(HOUR,)]


def test_a_checkpointed_job_that_migrates_has_two_runs(site):
    moved = reported(run(failed=24, status=137)) + logged(T + 2 * HOUR, "migrate") + logged(T + 2 * HOUR, "restart")
    rest = logged(T + 3 * HOUR, "delivered") + reported(run(start=T + 3 * HOUR, end=T + 4 * HOUR))
    site.ingest(logged(T, "delivered") + moved + rest)
    assert site.values(SIZES) == [("REQUEUED", 2 * HOUR, 1, 0), ("COMPLETED", HOUR, 1, 0)]


@pytest.mark.parametrize("write", [fields, qacct, reported_as_json])
def test_how_a_gpu_counts_is_not_guessed(site, write):
    assert "`qconf -sc`" in site.ingest(write(parallel("-l gpu=2"))).err
    assert site.values(SIZES) == [("COMPLETED", 2 * HOUR, 8, None)]
    site.ingest(qconf(h_vmem="YES"), qconf(gpu="JOB"))  # the first is cut short
    assert site.values("SELECT gpus, (SELECT sum(gpu_hours) FROM gpu_allocations) FROM jobs") == [(2, 4)]


REQUESTS = {  # the GPUs of 8 slots, if the consumable counts for each slot, job or host, and if that is not known
    "-l gpu=2": (16, 2, 2, None),
    "-scope global -hard -l h_rt=1:00:00,gpu=2(a,b) -scope global -soft -l arch=x": (16, 2, 2, None),
    "-scope global -soft -l gpu=1 -scope master -hard -l gpu=2": (2, 2, 2, 2),
    "-scope master -hard -l gpu=2 -scope slave -hard -l gpu=1": (9, 3, 3, None),
    "-l gpu=0.25": (2, None, None, 2),
    "-l gpu=0": (0, 0, 0, 0),
    "-l gpu=V100": (None, None, None, None),
    "-l cuda=11.2 -soft -l gpu=1": (0, 0, 0, 0),
}


@pytest.mark.parametrize(("column", "unit"), list(enumerate(["YES", "JOB", "HOST", "NO"])))
def test_requests_in_accounting(site, column, unit):
    records = [fields(parallel(request, job=job)) for job, request in enumerate(REQUESTS, 1)]
    result = site.ingest("".join(records), qconf(gpu=unit))
    assert site.values("SELECT gpus FROM jobs ORDER BY job_id") == [(each[column],) for each in REQUESTS.values()]
    assert ("may count for each" in result.err) == (unit == "NO")


@pytest.mark.parametrize(("resource", "gpus"), [("gpu", 16), ("gpu/slot", 16), ("gpu/host", 2)])
def test_the_user_may_say_how_a_gpu_counts(site, resource, gpus):
    site.ingest(fields(parallel("-l gpu=2")), options=("--gpu-resource", resource))
    assert site.values("SELECT gpus FROM jobs") == [(gpus,)]


def test_the_consumables_name_the_gpu_and_say_how_memory_counts(site):
    records = fields(run(job=1, asks="-l nvgpu=2,cuda=12")), fields(run(job=2, asks="-l cuda=12"))
    site.ingest(qconf(nvgpu="YES", cuda="NO", h_vmem="JOB"), "".join((*records, fields(parallel("-l h_vmem=1K")))))
    assert site.values("SELECT gpus, memory_bytes FROM jobs ORDER BY job_id") == [(2, None), (0, None), (0, 1024)]


@pytest.mark.parametrize(
    ("request_", "unit", "held", "installed"),
    [
        (asks(2), "YES", [("c01", 6), ("c02", 2)], [7, 3]),
        (asks(2), "HOST", [("c01", 2), ("c02", 2)], [3, 3]),
        (asks(2), "JOB", [(None, 2)], [None, None]),  # qstat does not say which host runs the script
        (asks(1, "def_hard_request"), "YES", [("c01", 3), ("c02", 1)], [4, 2]),
        (asks(2, "master_hard_request"), "NO", [(None, 2)], [None, None]),
        (asks(0.5), "NO", [(None, 2)], [2, 2]),
    ],
)
def test_requests_in_polls(site, request_, unit, held, installed):
    free = 0.5 if "0.5" in request_ else 1
    site.ingest(qconf(gpu=unit), poll(T + 60, on_hosts(request_, free, c01=3, c02=1)))
    assert site.values(HELD) == held
    if free == 1:
        assert [gpus for (gpus,) in site.values("SELECT gpus FROM node_states ORDER BY node")] == installed


def test_a_poll_knows_the_hosts_that_accounting_lacks(site):
    site.ingest(poll(T + 60, on_hosts(asks(2), c01=4, c02=4)), fields(parallel("-l gpu=2")))
    site.ingest(qconf(gpu="HOST"))
    assert site.values("SELECT gpus, (SELECT sum(gpu_hours) FROM gpu_allocations) FROM jobs") == [(4, 8)]


@pytest.mark.parametrize(
    ("granted", "cpus"), [("", 3), ("<granted_pe>3</granted_pe>", 3), ("<granted_pe>2</granted_pe>", 2)]
)
def test_a_row_for_each_slot(site, granted, cpus):
    places = ("c01", "SLAVE"), ("c02", "MASTER"), ("c02", "SLAVE")
    rows = (listed(more=f"<queue_name>q@{host}</queue_name><master>{role}</master>{granted}") for host, role in places)
    site.ingest(poll(T + 60, "".join(rows)))
    assert site.values("SELECT cpus, nodes FROM jobs") == [(cpus, ["c01", "c02"])]


def task(number, host, start, end):
    return parallel("-l gpu=1", task=f"{number}.{host}", host=host, submit=T + start - 3, start=T + start, end=T + end)


TIGHT = [task(1, "c02", 10, 20), task(2, "c02", 30, 40), task(1, "c03", 5, 7203), parallel("-l gpu=1")]
OF_TIGHT = "SELECT state, epoch(submitted_at), run_seconds, cpus, gpus, cpu_seconds, nodes FROM jobs"


@pytest.mark.parametrize(
    ("write", "is_at_once"), [*((each, True) for each in SOURCES), (fields, False), (old_qacct, False)]
)
def test_the_tasks_of_a_parallel_job_add_their_cpu_time_and_hosts(site, write, is_at_once):
    site.ingest(qconf(gpu="HOST"))
    for text in ["".join(map(write, TIGHT))] if is_at_once else map(write, TIGHT):
        site.ingest(text)
    assert site.values(OF_TIGHT) == [("COMPLETED", T - 60, 2 * HOUR, 8, 3, 400, ["c01", "c02", "c03"])]


def test_tasks_count_once_from_several_sources_and_with_helpers(site, monkeypatch):
    monkeypatch.setattr(reading_ahead, "WORTH_IT", 1)
    files = ["".join(map(write, TIGHT)) for write in (fields, old_qacct, reported)]
    site.ingest(*files[:2], logged(T, "delivered") + files[2], qconf(gpu="YES"))
    assert site.values(OF_TIGHT) == [("COMPLETED", T - 60, 2 * HOUR, 8, 8, 400, ["c01", "c02", "c03"])]


def test_a_quick_rerun_in_old_qacct_is_no_task(site):
    first = parallel("", submit=T, end=T + 10, failed=25, status=99)
    site.ingest(old_qacct(first) + old_qacct(parallel("", submit=T + 10, start=T + 10, end=T + 30)))
    rows = site.values("SELECT state, run_seconds, cpu_seconds FROM jobs ORDER BY attempt")
    assert rows == [("REQUEUED", 10, 100), ("COMPLETED", 20, 100)]


def test_a_task_in_old_qacct_does_not_end_a_running_job(site):
    site.ingest(poll(T + 5, listed(slots=8)), old_qacct(TIGHT[0]))
    assert site.values("SELECT state FROM jobs") == [("RUNNING",)]


def test_a_name_may_hold_colons_but_cannot_forge_a_record(site):
    forged = f"x:9:sge:0:{T}:{T}:{T + 1}:0:0:1"
    records = [run(job=1), run(name="vis:wing:0042:post", asks="-l h_rt=2:00:00"), run(job=8, name=forged)]
    site.ingest(
        "".join(map(fields, records)), logged(T, "delivered", "vis:wing:0042:post", message="job received: b"), status=1
    )
    rows = site.values("SELECT job_id, name, user_name, run_seconds FROM jobs ORDER BY 1")
    assert rows == [("1", "sim", "ann", 2 * HOUR), ("7", "vis:wing:0042:post", "ann", 2 * HOUR)]


@each_source
def test_endings_reservations_and_exclusive_hosts(site, write):
    codes = {0: "COMPLETED", 15: "FAILED", 24: "REQUEUED", 44: "TIMEOUT", 52: "OUT_OF_MEMORY", 77: "FAILED"}
    records = [run(job=10 + code, failed=code, ar=code, asks="-l exclusive=true,gpu=2(V100)") for code in codes]
    notices = site.ingest("".join(map(write, records))).err
    assert "`failed 77` is unknown" in notices and "hosts to themselves" in notices
    assert site.values("SELECT state, reservation, run_seconds, cpus, gpus FROM jobs ORDER BY job_id") == [
        (state, str(code) if code else None, 2 * HOUR, 1, 2) for code, state in codes.items()
    ]
    stored = b"".join(capture.data for capture in raw(site))
    assert b"exclusive" in stored and b"hunter2" not in stored


def test_json_says_who_deleted_a_job(site):
    killed = [run(job=job, failed=100, status=137, deleted_by=who) for job, who in ((1, "bo@head"), (2, "execd@c01"))]
    site.ingest("".join(map(as_json, killed)))
    assert site.values("SELECT state, ended_by FROM jobs ORDER BY job_id") == [("CANCELLED", "bo"), ("FAILED", None)]


def test_unknown_records_are_named_and_not_billed(site):
    log = f"{T}:new_ar:{T}:1:ann\n{T}:ar_acct:{T}:{T}:1:all.q:c01:8\n{T}:omen:7\n" + logged(T, "teleported")
    notices = site.ingest(log).err
    assert "omen" in notices and "teleported" in notices and "ar_acct" not in notices
    assert not site.values("FROM jobs")


def test_the_preset_reads_json_lines_and_the_consumables(site):
    site.write("cell/default/common/accounting.jsonl", as_json(parallel("-l gpu=2", job=8)))
    site.write("cell/default/common/reporting.jsonl", logged_as_json(T, "delivered"))
    site.write("bin/qconf", f"#!/bin/sh\ncat <<END\n{qconf(gpu='JOB')}END\n").chmod(0o755)
    env = f'env = {{SGE_ROOT = "{site.folder}/cell", PATH = "{site.folder}/bin:/usr/bin:/bin"}}'
    site.configure(f'[[source]]\nname = "ge"\npreset = "gridengine"\nskip = ["queue", "nodes"]\n{env}').run_until_idle()
    assert site.values("SELECT state, gpus FROM jobs ORDER BY job_id") == [("RUNNING", None), ("COMPLETED", 2)]
    assert "problem" not in jobtide("check", "--config", site.config).out
    site.configure(site.config.read_text() + 'gpu_resource = "gpu"')
    assert 'set gpu_resource = "gpu/job"' in jobtide("check", "--config", site.config).out
