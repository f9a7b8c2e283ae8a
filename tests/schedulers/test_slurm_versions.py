"""Slurm's formats across its versions: an added key, a null or another type costs at most its own field.

fixtures/slurm-labs has one history, as labs of 22.05 and 24.11 printed it. Ana's job 1 has a WCKey and a reservation,
and exits with 3. Job 3 has a GPU node and a plain one to itself. Root cancels job 6, and Ana job 7. Job 14 is
requeued, job 15 shrinks, and tasks of the array 16 wait.
"""

import copy
import csv
import gzip
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import asdict

from jobtide.core.snapshots import observe
from jobtide.model.observations import Failed, JobListing, JobReport, NodeListing, NodeReport, Rejected, Share
from jobtide.parsing.clock import Clock
from jobtide.parsing.format import Snapshot, detect
from jobtide.schedulers.registry import FORMATS
from tests.support.kit import ROOT, jobtide
from tests.support.simulation import T0, Attempt, captured

FIXTURES = ROOT / "tests" / "fixtures"
VERSIONS = ("22.05", "24.11")
LATER = 1_900_000_000  # than anything in the recordings
NEWEST = (FIXTURES / "slurm-jobs" / "25-11.txt").read_text()


def lab(name):
    return gzip.decompress((FIXTURES / "slurm-labs" / f"{name}.gz").read_bytes()).decode()


def read(text, kind=None, listed=None, name=None, at=LATER):
    data = text.encode() if isinstance(text, str) else json.dumps(text).encode()
    snapshot = Snapshot(data, Clock("UTC", "UTC"), at, LATER, listed=listed or {})
    found = list(observe(snapshot, FORMATS[name] if name else detect(data, FORMATS.values())))
    return [each for each in found if isinstance(each, kind)] if kind else found


def jobs(text):
    assert not read(text, Rejected)
    return {report.job_id: report for report in read(text, JobReport, at=None)}


def on_one_line(text):
    return re.sub(r"\n +", " ", text).replace("\n\n", "\n")


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("name", ["squeue.json", "jobs.txt", "jobs-oneline.txt"])
def test_polls_give_each_gpu_its_node_and_index(version, name):
    found = jobs(lab(f"{version}-{name}"))
    assert found["3"].allocation.shares == (Share("gpu", "a100", 2, "gpu02", (0, 1)),)
    assert found["7"].allocation.shares == (Share("gpu", "a100", 1, "gpu01", (0,)),)
    assert found["3"].facts.billing == 16 + 2 * 10
    assert (found["4"].facts.eligible_at, found["5"].facts.eligible_at) == (None, None)  # put off, and held


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(
    "name", ["squeue.json", "jobs.txt", "jobs-oneline.txt", "sacct.txt", "sacct.json", "jobcomp.txt"]
)
def test_all_formats_agree_on_what_a_job_is_charged_to(version, name):
    found = jobs(lab(f"{version}-{name}"))
    assert [found[job].facts.wckey for job in ("1", "2", "3", "11")] == ["proj", "*main", None, "a b"]
    is_stated = (version, name) != ("22.05", "sacct.json")
    assert [found[job].facts.reservation for job in "12"] == ["course" if is_stated else None, None]
    assert found["1"].facts.eligible_at == found["1"].submitted_at
    assert found["1"].user_id == (None if name == "sacct.json" else "7001")
    assert {report.facts.energy_joules for report in found.values()} == {None}


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("name", ["sacct.txt", "sacct.json"])
def test_accounting_has_every_attempt_and_who_cancelled_it(site, version, name):
    text = lab(f"{version}-sacct.txt")
    rows = [row for row in csv.DictReader(text.splitlines(), delimiter="|") if "." not in row["JobID"]]
    site.ingest(lab(f"{version}-{name}"))
    truth = sorted((row["JobID"], row["State"].split()[0]) for row in rows)
    assert {("14", "REQUEUED"), ("15", "RESIZING")} < set(truth)
    assert sorted(site.values("SELECT display_id, state FROM jobs")) == truth
    assert site.values("SELECT ended_by FROM jobs WHERE job_id IN ('6', '7') ORDER BY job_id") == [("root",), ("ana",)]


@pytest.mark.parametrize("name", ["sacct.json", "slurmdb.json"])
def test_json_has_the_usage_of_the_table(name):
    def usages(text):
        return {(report.job_id, report.submitted_at): report.usage for report in read(text, JobReport)}

    found, table = usages(lab(f"24.11-{name}")), usages(lab("24.11-sacct.txt"))
    assert len(found) > 10 and found.items() <= table.items()
    usage = jobs(lab(f"24.11-{name}"))["1"].usage
    assert (usage.max_vm_bytes, usage.cpu_seconds) == (224944128, 0.602)
    assert usage.disk_write_bytes == pytest.approx(61.99 * 2**20)


def accounted(**changes):
    return {"jobs": [json.loads(lab("24.11-sacct.json"))["jobs"][0] | changes]}


@pytest.mark.parametrize(
    ("tasks", "shown"), [([3, 4], "[3-4]"), ([0, 1, 2, 7, 9, 10], "[0-2,7,9-10]"), (range(1, 20, 3), "[1-19:3]")]
)
def test_a_mask_of_waiting_tasks_is_spelled_out(tasks, shown):
    document = accounted(array={"job_id": 1, "task": hex(sum(1 << task for task in tasks))})
    assert jobs(document)["1"].facts.display_id == f"1_{shown}"


def test_a_failure_that_v0_0_39_prints_as_a_success_has_no_exit_code():
    assert jobs(accounted(exit_code={"status": "SUCCESS", "return_code": 0}))["1"].facts.exit_code is None


@pytest.mark.parametrize(("count", "joules"), [(5_400_000_000, 5_400_000_000), (-2, None), (2**64 - 2, None)])
def test_energy_is_read_where_it_is_measured(count, joules):
    document = accounted(tres={"allocated": [{"type": "cpu", "count": 2}, {"type": "energy", "count": count}]})
    table = f"JobID|State|AllocTRES\n1|FAILED|cpu=2,energy={count % 2**64}\n"
    for facts in (jobs(document)["1"].facts, jobs(table)["1"].facts):
        assert (facts.cpus, facts.energy_joules) == (2, joules)


def test_complex_values_say_what_wrapped_ones_do():
    found = jobs(lab("24.11-squeue-complex.json"))
    assert [found[job].facts.time_limit_seconds for job in "13"] == [300, -1]
    assert (found["1"].facts.exit_code, found["4"].facts.started_at, found["16"].state) == (3, None, "PENDING")


@pytest.mark.parametrize("version", VERSIONS)
def test_jobcomp_does_not_pass_a_request_off_as_the_allocation(site, version):
    alone = jobs(lab(f"{version}-jobcomp.txt"))["3"].facts
    assert (alone.cpus, alone.gpus, alone.memory_bytes, alone.billing) == (16, None, None, None)
    site.ingest(lab(f"{version}-jobs.txt"))
    site.ingest(lab(f"{version}-jobcomp.txt"))
    found = site.values("SELECT state, cpus, gpus, memory_bytes, billing FROM jobs WHERE job_id = '3'")
    assert found == [("COMPLETED", 16, 2, 8000 << 20, 36)]


def test_a_wckey_overrides_nothing_in_jobcomp():
    text = lab("24.11-jobcomp.txt").replace("WcKey=proj", "WcKey=proj Account=bio Tres=cpu=9 ExitCode=0:0")
    facts = jobs(text)["1"].facts
    assert (facts.account, facts.cpus, facts.exit_code) == ("physics", 1, 3)


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("name", ["nodes.txt", "nodes.json"])
def test_nodes_have_their_capacity_and_plans(version, name):
    found = {report.node: report for report in read(lab(f"{version}-{name}"), NodeReport)}
    node = found["gpu01"]
    assert (node.gpus, node.gpu_types, node.partitions) == (4, ("a100", "t4"), ("all", "gpu"))
    assert node.memory_bytes == 16000 << 20
    assert [(each, True) for each in found if found[each].planned] == [("gpu02", found["gpu02"].maintenance)]
    assert (found["cpu01"].drain, found["cpu01"].reason) == (True, "bad disk")


def test_a_node_may_have_a_cpu_binding_and_gpus_that_are_not_consumed():
    text = lab("24.11-nodes.txt").replace(" CoresPerSocket", " CpuBind=cores CoresPerSocket")
    node = read(text.replace("gpu:a100:2,gpu:t4:2", "gpu:no_consume:4"), NodeReport)[2]
    assert (node.node, node.gpus, node.gpu_types) == ("gpu01", 4, ())


@pytest.mark.parametrize(("time", "state"), [(T0 + 5, "REVOKED"), (0, "PENDING")])
def test_a_revoked_copy_ends_unstarted_once_a_sibling_cluster_starts_the_job(time, state):
    job = Attempt(1, T0).as_json(T0) | {"job_state": ["CANCELLED", "REVOKED"], "start_time": time, "end_time": time}
    report = jobs({"jobs": [job]})["1"]
    assert (report.state, report.facts.started_at, report.facts.ended_at) == (state, None, time or None)


LAYOUTS = {
    "25.11": NEWEST,
    "26.05": NEWEST.replace("OverSubscribe=OK", "OverSubscribe=NO Exclusive=NO"),
    "WCKey": NEWEST.replace("QOS=normal", "QOS=normal WCKey=*"),
    "FailedNode": NEWEST.replace("Reason=None", "Reason=None FailedNode=g2"),
    "heterogeneous": NEWEST.replace(" JobName", " HetJobId=31 HetJobOffset=0 JobName").replace(
        "   UserId", "   HetJobIdSet=31-32\n   UserId"
    ),
}


@pytest.mark.parametrize("shape", [str, on_one_line])
@pytest.mark.parametrize("state", ["RUNNING", "PENDING"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_new_layouts_are_read_and_then_skipped_while_only_clocks_tick(layout, state, shape):
    text = shape(LAYOUTS[layout].replace("RUNNING", state))
    report, listing = read(text)
    assert (report.facts.name, report.facts.qos, report.reason, report.facts.gpus) == ("train", "normal", None, 1)
    ticked = text.replace("RunTime=00:01", "RunTime=00:02").replace("Priority=1", "Priority=7")
    assert not read(ticked, JobReport, listing.fingerprints)
    for change in (("=train", "=test"), ("EligibleTime=2026-09-21T10", "EligibleTime=2026-09-21T09")):
        assert read(ticked.replace(*change), JobReport, listing.fingerprints)


@pytest.mark.parametrize("shape", [str, on_one_line])
@pytest.mark.parametrize(
    "script", ["a\nJobId=$SLURM_JOB_ID\nb", "a TresPerJob=gres/gpu:8 Gres=gpu:8 Reservation=mine OverSubscribe=OK"]
)
def test_the_submit_line_changes_no_value(script, shape):
    plain = re.sub(r",gres/gpu=1|gpu:a100:1(\(IDX:0\))?", "", NEWEST)
    report, listing = read(shape(plain.replace("sbatch a.sh", f"sbatch --wrap {script}")))
    assert (report, listing.whole) == (read(plain)[0], True)
    assert (report.facts.gpus, report.facts.reservation) == (0, None)


@pytest.mark.parametrize("shape", [str, on_one_line])
def test_a_name_that_opens_like_the_owner_charges_nobody_else(shape):
    name = "UserId=bo(1) GroupId=bo(1) Priority=1 Account=bio"
    facts = jobs(shape(NEWEST.replace("=train", f"={name}")))["31"].facts
    assert (facts.name, facts.user_name, facts.account) == (name, "ana", "lab")


def with_a_key_added(text):
    """Before each key in turn. Within a line, one that follows the job's name is part of that name."""
    gaps = re.finditer(r"(?<=\S)(\n   | )(?=[A-Z][\w/:]*=)", text)
    for gap in gaps:
        if not re.search(r"(?:JobName=\S+(?: SLUID=\S+)?|\bName=\S+)\Z", text[: gap.start()]) or gap[1] != " ":
            yield f"{text[: gap.start()]}{gap[1]}Novel=a:1{text[gap.start() :]}"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("slurm-jobs", NEWEST),
        ("slurm-jobs", on_one_line(NEWEST)),
        ("slurm-jobs", lab("24.11-jobs.txt").partition("\nJobId=")[0] + "\n"),
        ("slurm-nodes", lab("24.11-nodes.txt").partition("\nNodeName=")[0] + "\n"),
        ("jobcomp", lab("24.11-jobcomp.txt").splitlines(keepends=True)[1]),
        ("slurmctld", (FIXTURES / "slurmctld" / "25-11.log").read_text().replace(" JobId", "\0JobId")),
    ],
    ids=["jobs", "one line", "reservation", "nodes", "jobcomp", "log"],
)
def test_an_added_key_changes_nothing_in_text(name, text):
    """NUL stands for a space that is part of the log's prose."""
    kinds = (JobReport, NodeReport, Rejected)
    expected = read(text.replace("\0", " "), kinds)
    assert expected and not any(isinstance(each, Rejected) for each in expected)
    for changed in with_a_key_added(text):
        assert read(changed.replace("\0", " "), kinds) == expected, changed


@pytest.mark.parametrize(
    ("key", "fact"),
    [
        ("TimeLimit", "time_limit_seconds"),
        ("EligibleTime", "eligible_at"),
        ("Restarts", "restarts"),
        *((key, None) for key in ("Priority", "RunTime", "NumCPUs", "NumTasks", "ExitCode", "LastSchedEval")),
    ],
)
def test_an_unreadable_value_in_text_costs_its_field(key, fact):
    found = jobs(re.sub(rf" {key}=\S+", f" {key}=soon", NEWEST))["31"]
    assert asdict(found.facts) == asdict(jobs(NEWEST)["31"].facts) | ({fact: None} if fact else {})


def test_an_unreadable_cell_of_sacct_costs_its_field():
    table = "JobID|State|Timelimit|ReqMem|MaxRSS|TotalCPU|AllocTRES\n1|FAILED|soon|lots|16?|01:02|cpu=2,gres/new=NONE\n"
    report, rejected = read(table)
    assert rejected.reason.startswith("maxrss is left unknown")
    assert (report.facts.cpus, report.usage.cpu_seconds, report.usage.max_rss_bytes) == (2, 62, None)


def test_unreadable_indices_leave_the_count():
    assert jobs(NEWEST.replace("IDX:0", "IDX:GPU-ab12"))["31"].allocation.shares == (Share("gpu", "a100", 1, "g1"),)


@pytest.mark.parametrize(
    "damage", [("JobState=RUNNING", "JobState=DOZING"), (" Dependency=", " After="), ("gres/gpu=1", "gres/gpu=N/A")]
)
def test_a_bad_text_record_leaves_the_listing_whole(damage):
    rejected, listing = read(NEWEST.replace(*damage))
    assert isinstance(rejected, Rejected) and (listing.whole, set(listing.fingerprints)) == (True, {"31"})


@pytest.mark.parametrize("damage", [{"job_state": None}, {"job_state": 7}, {"submit_time": "now"}])
def test_a_bad_json_record_stays_while_another_job_vanishes(site, damage):
    stays, goes = (Attempt(job, T0, T0 + 5).as_json(T0 + 10) for job in (1, 2))
    listings = {10: [stays, goes], 40: [stays | damage], 70: [stays | damage], 100: [stays | damage]}
    site.ingest(
        "".join(f"{captured(T0 + at)}{json.dumps({'jobs': each})}\n" for at, each in listings.items()), status=1
    )
    assert site.values("SELECT job_id, state FROM jobs ORDER BY ALL") == [("1", "RUNNING"), ("2", "UNKNOWN")]


def test_a_lost_allocation_is_reported_once_and_is_not_replaced_by_the_request():
    document = json.loads(lab("24.11-squeue.json"))
    document["jobs"] = [job | {"tres_alloc_str": [], "gres_detail": []} for job in document["jobs"]]
    [rejected] = read(document, Rejected)
    assert rejected.reason.startswith("tres_alloc_str is left unknown for job 1 and 5 more")
    assert {report.facts.gpus for report in read(document, JobReport) if report.state == "RUNNING"} == {None}


def test_a_number_that_json_cannot_hold_costs_no_reply(site):
    job = Attempt(1, T0, name='NaN " Infinity').as_json(T0) | {"time_limit": float("inf"), "cpus": float("nan")}
    site.ingest(json.dumps({"jobs": [job]}, indent=1))
    assert site.values("SELECT name, time_unlimited FROM jobs") == [(job["name"], True)]


@pytest.mark.parametrize("errors", [["no controller"], "no controller", {"description": "no controller"}])
def test_errors_of_any_shape_are_no_empty_queue(errors):
    assert read({"jobs": [], "errors": errors}) == [Failed("Slurm reports an error: no controller")]


def test_a_job_whose_start_is_not_logged_is_said_not_to_be_counted(site):
    site.ingest(FIXTURES / "slurmctld" / "26-05.log")
    assert site.values("SELECT started_at, run_seconds FROM jobs WHERE job_id = '21'") == [(None, None)]
    period = ("--since", "2026-09-21", "--until", "2026-09-21T10:41:00")
    for report in ("gpu-hours", "cpu-hours"):
        said = jobtide("report", report, *period, "--lake", site.lake).err
        assert "not counted" in said and "start are unknown: 1 of the attempts" in said


@pytest.mark.parametrize(
    ("line", "state"),
    [
        ("_slurm_rpc_submit_batch_het_job: JobId=5 SLUID=sEKNKTV3WPV500 usec=9", "PENDING"),
        ("_schedule: JobId=5 with time_limit 60 exceeded deadline 2026-09-21T10:30:00 and cancelled", "DEADLINE"),
        ("job_time_limit: inactivity time limit reached for JobId=5", "TIMEOUT"),
        ("Killing JobId=5 on DOWN node c1", "NODE_FAIL"),
        ("slurm_job_preempt: preempted JobId=5 had to be killed", "PREEMPTED"),
    ],
)
def test_rarer_lines_of_the_log(line, state):
    [report] = read(f"[2026-09-21T10:00:00.100] {line}\n", name="slurmctld")
    assert (report.job_id, report.state) == ("5", state)


def test_a_node_that_does_not_wake_is_down():
    line = "[2026-09-21T10:00:00] node c1 not resumed by ResumeTimeout(60), setting DOWN and POWERED_DOWN\n"
    assert [(report.node, report.down) for report in read(line, name="slurmctld")] == [("c1", True)]


# The facts that each key may cost. All else must stay as it was.
GPUS = {"gpus", "allocation"}
RESOURCES = {*GPUS, "cpus", "memory_bytes", "billing"}
TIMES = {"started_at", "ended_at", "suspended_seconds", "eligible_at", "billing"}
COSTS = {
    **{
        key: {key}
        for key in [
            "name",
            "account",
            "partition",
            "qos",
            "wckey",
            "reservation",
            "user_name",
            "user_id",
            "reason",
            "cpus",
        ]
    },
    **dict.fromkeys(("tres", "tres_alloc_str", "tres_req_str"), RESOURCES),
    **dict.fromkeys(("gres_detail", "tres_per_job", "tres_per_node", "tres_per_socket", "tres_per_task"), GPUS),
    **dict.fromkeys(("start_time", "end_time", "suspend_time", "pre_sus_time", "eligible_time"), TIMES),
    **{key: {"display_id", "array_job_id"} for key in ("array", "array_job_id", "array_task_id", "array_task_string")},
    **{key: {"display_id", "het_job_id"} for key in ("het", "het_job_id", "het_job_offset")},
    "array_max_tasks": {"display_id"},
    "time": {*TIMES, "time_limit_seconds", "usage"},
    "time_limit": {"time_limit_seconds"},
    "exit_code": {"exit_code", "signal"},
    "nodes": {"nodes", "allocation", "started_at", "suspended_seconds", "gpus", "billing"},
    "steps": {"usage"},
    "user": {"user_name"},
    "kill_request_user": {"ended_by"},
    "resv_name": {"reservation"},
    "restart_cnt": {"restarts"},
    "state_reason": {"reason"},
    "reason_changed_at": {"reason_at"},
    "real_memory": {"memory_bytes"},
    "gres": {"gpus", "gpu_types", "gpu_type_counts"},
    "partitions": {"partitions"},
}
NEEDED = {"job_id", "job_state", "submit_time", "state", "state_flags"}
# These may be told less exactly. Any other fact is right or unknown.
COARSER = {"display_id", "allocation", "usage", "wckey"}
DOCUMENTS = [json.loads(lab(f"{v}-{name}.json")) for v in VERSIONS for name in ("squeue", "sacct", "nodes")]
OTHER_VALUES = [None, True, 1.5, "odd", ["odd", 1], {"odd": 1}]


def paths_in(value, path=()):
    members = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, member in members:
        yield (*path, key), member
        yield from paths_in(member, (*path, key))


def kind_of(value):
    return float if type(value) is int else type(value)


def replaced(value, path, new):
    holder = value = copy.deepcopy(value)
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = new
    return value


def told(report):
    if isinstance(report, NodeReport):
        return asdict(report)
    names = ("job_id", "state", "reason", "submitted_at", "allocation", "usage", "user_id")
    return asdict(report.facts) | {name: getattr(report, name) for name in names}


def check_one_change(document, record, path, new):
    """Returns the facts after and before, those that differ, and whether the user is told; None if it is refused."""
    listed, key = "jobs" if "jobs" in document else "nodes", path[0]
    [before] = read(document | {listed: [record]}, (JobReport, NodeReport))
    found = read(document | {listed: [replaced(record, path, new)]}, name="slurm-nodes-json" * (listed == "nodes"))
    reports = [each for each in found if isinstance(each, JobReport | NodeReport)]
    is_reported = any(isinstance(each, Rejected) for each in found)
    is_id = key == ("job_id" if listed == "jobs" else "name")
    if not reports:
        assert is_reported and (is_id or key in NEEDED or path in (("time",), ("time", "submission")))
    if listed == "nodes" or "job_state" in record:
        [listing] = [each for each in found if isinstance(each, JobListing | NodeListing)]
        assert listing.whole == (not is_id)
        ids = listing.names if listed == "nodes" else listing.fingerprints
        assert is_id or list(ids) == [str(record.get("job_id", record["name"]))]
    for after in map(told, reports):
        changed = {name for name, value in told(before).items() if after[name] != value}
        assert changed <= COSTS.get(key, set())
        return after, told(before), changed, is_reported
    return None


def assert_costs_one_field(document, record, path, old, new):
    is_wrapper = isinstance(old, dict) and "number" in old
    # A bare number is the older spelling of a wrapped one, and a word that of a list of words.
    if kind_of(old) is kind_of(new) or (new == 1.5 and (is_wrapper or old is None or path == ("exit_code",))):
        return
    if new == "odd" and (old is None or path[-1] in ("wckey", "partitions", "status", "name")):
        return
    if not (outcome := check_one_change(document, record, path, new)):
        return
    after, before, changed, is_reported = outcome
    # Null is Slurm's own word for no resources.
    is_none = new is None and path[0] in ("gres", "partitions", "nodes")
    assert is_none or all(after[name] is None for name in changed - COARSER)
    if before.get("started_at"):
        was_billed = (before["allocation"] and before["allocation"].gpus, before["started_at"], before["ended_at"])
        is_billed = (after["allocation"] and after["allocation"].gpus, after["started_at"], after["ended_at"])
        # Reports list a job with no start, or with no number of GPUs, as not counted.
        assert is_billed == was_billed or is_reported or after["started_at"] is None or after["gpus"] is None


@settings(max_examples=1500)
@given(st.randoms(use_true_random=True))
def test_a_null_or_another_type_costs_at_most_its_field(random):
    document = random.choice(DOCUMENTS)
    record = random.choice(document.get("jobs") or document["nodes"])
    # Most keys are never read, and most paths are within steps.
    key = random.choice([key for key in record if key in COSTS or key in NEEDED or random.random() < 0.1])
    path, old = random.choice(list(paths_in({key: record[key]})))
    assert_costs_one_field(document, record, path, old, random.choice(OTHER_VALUES))


@pytest.mark.parametrize("document", DOCUMENTS, ids=range(len(DOCUMENTS)))
def test_no_other_key_of_a_reply_costs_its_records(document):
    listed, other = ("jobs", "nodes") if "jobs" in document else ("nodes", "jobs")
    name = "slurm-jobs-json" if listed == "jobs" else "slurm-nodes-json"
    kinds = (JobReport, NodeReport, Rejected)
    for key in sorted({*document, other, "last_update", "novel"} - {listed, "errors", "meta"}):
        for value in OTHER_VALUES:
            assert read(document | {key: value}, kinds, name=name) == read(document, kinds)
