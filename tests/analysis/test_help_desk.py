"""Why a job waited, how many wait, who cancelled one, and what became of a node."""

import json

import duckdb
import pytest

from jobtide.lake import catalog
from jobtide.model.states import kind_of_wait
from jobtide.schedulers.slurm.ids import SlurmIds
from tests.support.faults import node_poll
from tests.support.kit import RECORDINGS, jobtide
from tests.support.simulation import T0, Attempt, captured, controller_log, iso, poll, polls, queue_table, sacct, utc

REASONS = ["Dependency", "ReqNodeNotAvail", "ReqNodeNotAvail", "PartitionDown", "None", "Priority", "Resources"]


def story(site, job_id):
    return [(step["step"], step["detail"]) for step in site._rows("job", job_id)]


def alerts(site):
    return [
        (alert["rule"], alert["summary"].split()[1], alert["resolved_at"]) for alert in site._rows("alerts", "test")
    ]


@pytest.mark.parametrize("show", [poll, lambda jobs, at: captured(at) + queue_table(jobs, at)], ids=["text", "table"])
def test_a_waiting_jobs_reason_is_current_and_has_its_spans(site, show):
    texts = [show([Attempt(1, start=T0 + 200, reason=reason)], T0 + 30 * n) for n, reason in enumerate([*REASONS, ""])]
    texts[2] = texts[2].replace("ReqNodeNotAvail", "ReqNodeNotAvail,_UnavailableNodes:n7")
    site.ingest(*texts[:4])
    assert site.values("SELECT reason FROM jobs") == [("PartitionDown",)]
    assert story(site, "1")[-1] == ("last news", "not ended, PartitionDown")
    site.ingest(*texts[4:])
    assert site.values("SELECT reason, began_at, ended_at FROM pending_spans ORDER BY began_at") == [
        ("Dependency", utc(T0), utc(T0 + 30)),
        ("ReqNodeNotAvail", utc(T0 + 30), utc(T0 + 90)),
        ("PartitionDown", utc(T0 + 90), utc(T0 + 120)),
        (None, utc(T0 + 120), utc(T0 + 200)),
    ]
    assert site.types().count("job.reason_changed") == 3
    assert [detail for step, detail in story(site, "1") if step == "changed"] == [
        "reason Dependency -> ReqNodeNotAvail",
        "reason ReqNodeNotAvail -> PartitionDown",
        "reason PartitionDown -> none",
    ]
    assert site.values(f"SELECT reason FROM jobs_at('{utc(T0 + 100)}')") == [("PartitionDown",)]


def test_a_reason_that_the_first_poll_adds_to_a_log_is_learnt_and_has_not_changed(site):
    site.ingest(controller_log([Attempt(2, end=T0 + 999)]).splitlines()[0] + "\n")
    site.ingest(polls([Attempt(2, reason="Dependency")], 30))
    assert "job.reason_changed" not in site.types() and site.values("SELECT reason FROM jobs") == [("Dependency",)]


def test_python_and_sql_agree_on_which_reasons_are_one():
    sentence = "Nodes_required_for_job_are_DOWN,_DRAINED_or_reserved_for_jobs_in_higher_priority_partitions"
    database = duckdb.connect().execute(catalog.VIEWS["kind_of_wait"].statement("kind_of_wait"))
    for reason in (*REASONS, None, "", sentence, "ReqNodeNotAvail,_Reserved_for_maintenance", "JobHeldUser"):
        assert database.execute("SELECT kind_of_wait(?::TEXT)", [reason]).fetchall() == [(kind_of_wait(reason),)]


@pytest.mark.parametrize(
    ("display_id", "count"),
    [("7", 1), ("7_3", 1), ("7+1", 1), ("7[4]", 1), ("7_[1-400]", 400), ("7_[0-21:3,50%3]", 9), ("7_[1,3,5...]", None)],
)
def test_task_count(display_id, count):
    assert SlurmIds().task_count(display_id) == count


def test_a_waiting_array_counts_as_its_tasks_and_they_inherit_its_reasons(site):
    def table(at, tasks, *started, reason="Dependency"):
        rows = [Attempt(7, reason=reason).queue_row(T0 + at, f"7_[{tasks}]")]
        rows += (Attempt(7 + task, start=T0 + 50).queue_row(T0 + at, f"7_{task}") for task in started)
        return captured(T0 + at) + queue_table([], T0) + "".join(rows)

    site.ingest(table(0, "1-400"), table(30, "1-400", reason="Priority"), table(60, "3-400", 1, 2, reason="Priority"))
    [waits] = site._rows("report", "waits")
    assert (waits["started"], waits["still_waiting"]) == (2, 398)
    assert site.values(f"SELECT sum(task_count)::INT FROM jobs_at('{utc(T0 + 10)}') WHERE state = 'PENDING'") == [
        (400,)
    ]
    assert site.values("SELECT reason, ended_at FROM pending_spans WHERE job_id = '8' ORDER BY began_at") == [
        ("Dependency", utc(T0 + 30)),
        ("Priority", utc(T0 + 50)),
    ]


def test_a_begin_time_is_no_eligibility_until_it_has_come(site):
    def shown(at, reason):
        text = poll([Attempt(1, start=T0 + 700, reason=reason)], T0 + at)
        return text.replace(f"EligibleTime={iso(T0)}", f"EligibleTime={iso(T0 + 600)}")

    site.ingest(shown(30, "BeginTime"))
    assert site.values("SELECT eligible_at FROM jobs") == [(None,)]
    site.ingest(shown(630, "Resources"), shown(730, "None"))
    assert site.values("SELECT eligible_at, wait_seconds, eligible_wait_seconds FROM jobs") == [
        (utc(T0 + 600), 700, 100)
    ]
    assert site._rows("report", "waits")[0]["median_eligible_wait_seconds"] == 100


def test_the_facts_of_a_bill_and_who_cancelled(new_site):
    text = "JobID|User|UID|State|Submit|Start|End|AllocTRES|WCKey|Reservation|ConsumedEnergyRaw\n" + "".join(
        f"{job}|ana|7001|CANCELLED by {uid}|{iso(T0)}|{iso(T0)}|{iso(T0 + 9)}|billing=12,cpu=4|{rest}\n"
        for job, uid, rest in ((1, 7001, "*k|maint|5400"), (2, 0, "||0"), (3, 4242, "*||18446744073709551614"))
    )
    site, private = new_site(), new_site().configure('pseudonym_key_env = "PATH"')
    site.ingest(text)
    assert site.values("SELECT ended_by, billing, wckey, reservation, energy_joules FROM jobs ORDER BY job_id") == [
        ("ana", 12, "*k", "maint", 5400),
        ("root", 12, None, None, None),
        ("4242", 12, None, None, None),
    ]
    assert "cancelled by root" in jobtide("job", "2", "--lake", site.lake).out
    private.ingest(text, options=("--config", private.config, "--tz", "UTC"))
    assert private.values("SELECT ended_by = user_name, ended_by[:2] FROM jobs ORDER BY job_id") == [
        (True, "u-"),
        *[(False, "u-")] * 2,
    ]
    assert private.ids() == site.ids()


def test_a_story_has_the_account_of_the_submission_and_the_outage_that_was_seen_later(site):
    killed = Attempt(1, T0, T0 + 40, T0 + 100, "NODE_FAIL", account="bio")
    nodes = node_poll(T0, cpu01=None) + node_poll(T0 + 110, cpu01=("DOWN", "Not responding", T0 + 104))
    site.ingest(polls([Attempt(1)], 30), polls([killed], 60), nodes, sacct([killed, Attempt(2, T0, T0, T0 + 100)]))
    steps = story(site, "1")
    assert "account physics" in steps[0][1] and ("changed", "account physics -> bio") in steps
    assert ("node", "cpu01 DOWN, Not responding") in steps and "node" not in dict(story(site, "2"))


def test_a_nodes_new_reason_is_an_update_and_no_new_alert(site):
    faults = [None, ("DOWN", "Not responding", T0 + 50), *[("DOWN", "PSU replaced on Monday", T0 + 100)] * 2]
    site.ingest("".join(node_poll(T0 + 60 * place, n1=fault) for place, fault in enumerate(faults)))
    assert [(e["type"], e["occurred_at"], e["changed"]) for e in site.events()][1:] == [
        ("node.state_changed", utc(T0 + 50), None),
        ("node.updated", utc(T0 + 100), ["reason"]),
    ]
    assert site.values("SELECT reason, reasons FROM node_states WHERE state = 'DOWN'") == [
        ("PSU replaced on Monday", ["Not responding", "PSU replaced on Monday"])
    ]
    assert alerts(site) == [("node_down", "n1", None)]
    site.ingest(node_poll(T0 + 70, n1=faults[1]))  # an older poll, given late
    assert len(site.events()) == 3


@pytest.mark.parametrize(
    ("native", "state"),
    [
        ("DOWN+REBOOT_ISSUED", "DOWN"),
        ("MIXED+DRAIN+REBOOT_REQUESTED", "DRAIN"),
        ("IDLE+DRAIN+POWER_DOWN", "DRAIN"),
        ("IDLE+MAINTENANCE+RESERVED", "DRAIN"),
        ("DOWN+MAINTENANCE+RESERVED", "DOWN"),
        ("DOWN$", "DOWN"),
    ],
)
def test_what_was_planned_pages_only_if_the_node_stays_down_afterwards(site, native, state):
    site.ingest(
        node_poll(T0, n1=None),
        node_poll(T0 + 60, n1=(native, "x", T0 + 50)),
        node_poll(T0 + 120, n1=(native, "x", T0 + 50)),
    )
    assert site.values("SELECT state, planned FROM node_states WHERE ended_at IS NULL") == [(state, True)]
    assert not alerts(site)
    site.ingest(node_poll(T0 + 180, n1=("DOWN", "reboot timed out", T0 + 170)))
    assert alerts(site) == [("node_down", "n1", None)]


@pytest.mark.parametrize(
    ("natives", "rules"),
    [
        (["DOWN+REBOOT_ISSUED", "IDLE+DRAIN+INVALID_REG"], ["node_drained"]),
        (["MIXED+REBOOT_REQUESTED", "DOWN+REBOOT_REQUESTED"], ["node_down"]),
        (["DOWN", "IDLE+DRAIN"], ["node_down"]),
    ],
)
def test_a_fault_beside_a_reboot_pages_once(site, natives, rules):
    site.ingest(
        node_poll(T0, n1=None), *(node_poll(T0 + 60 * n, n1=(native, "x", T0)) for n, native in enumerate(natives, 1))
    )
    assert [rule for rule, *_ in alerts(site)] == rules


def test_a_node_that_answers_again_after_its_diagnosis_is_drained(site):
    faults = [
        None,
        ("DOWN", "Not responding", T0 + 50),
        ("DOWN+DRAIN", "PSU", T0 + 100),
        ("IDLE+DRAIN", "PSU", T0 + 100),
    ]
    site.ingest("".join(node_poll(T0 + 60 * place, n1=fault) for place, fault in enumerate(faults)))
    assert site.values("SELECT state FROM node_states ORDER BY began_at") == [("UP",), ("DOWN",), ("DRAIN",)]


def test_added_gpus_count_from_when_they_were_added(site):
    site.ingest(*(node_poll(T0 + 60 * count, n1=None).replace("Gres=(null)", f"Gres=gpu:{count}") for count in (4, 8)))
    assert site.values("SELECT gpus, began_at FROM node_states ORDER BY 2") == [(4, utc(T0 + 240)), (8, utc(T0 + 480))]


def test_a_deleted_node_ends_and_so_does_its_alert(site):
    nodes = {"a": None, "b": None, "h": ("DOWN+DYNAMIC_NORM", "x", T0)}
    site.ingest(
        node_poll(T0, **nodes), node_poll(T0 + 60, a=None), node_poll(T0 + 120, **nodes), node_poll(T0 + 180, a=None)
    )
    assert not site.values("FROM node_events WHERE inferred")
    site.ingest(node_poll(T0 + 240, a=None), node_poll(T0 + 7200, a=("DRAIN", "x", T0 + 7200)))
    assert site.values("SELECT node, to_state, occurred_at FROM node_events WHERE inferred ORDER BY 1") == [
        ("b", "OFF", utc(T0 + 180)),
        ("h", "OFF", utc(T0 + 180)),
    ]
    assert alerts(site)[0] == ("node_down", "h", utc(T0 + 180))
    assert {row["node"]: row["downtime_hours"] for row in site._rows("report", "nodes")} == {"h": 0.05, "a": 0}
    site.ingest(node_poll(T0 + 7300, a=None, b=None))
    assert site.values("SELECT state FROM node_states WHERE node = 'b' ORDER BY began_at") == [
        ("UP",),
        ("OFF",),
        ("UP",),
    ]


@pytest.mark.parametrize("how", ["partial", "title", "cut"])
def test_what_proves_no_nodes_absence(site, how):
    site.ingest(node_poll(T0, a=None, b=None))
    for at in (60, 120, 180):
        text = node_poll(T0 + at, a=None)
        text = {"title": f"$ scontrol show node a\n{text}", "cut": text + "NodeName=c Arch=x86_64"}.get(how, text)
        site.ingest(text, options=("--tz", "UTC", *("--scope", "partial") * (how == "partial")), status=None)
    assert site.values("SELECT DISTINCT state FROM node_states") == [("UP",)]


def test_reports_say_when_a_list_of_tasks_was_cut_short(site):
    array = Attempt(7, T0).as_json(T0) | {"array_job_id": 7, "array_task_string": "1,3,5,7,11,..."}
    site.ingest(captured(T0 + 10) + json.dumps({"jobs": [array]}))
    assert "number of waiting tasks is unknown: 1 of the arrays" in jobtide("report", "waits", "--lake", site.lake).err


def test_a_job_that_was_requeued_by_hand_is_not_blamed_on_a_later_outage(site):
    site.ingest(*(RECORDINGS / "slurm-requeues").glob("*.gz"), options=("--tz", "America/St_Johns"))
    requeued, killed = (jobtide("job", job_id, "--lake", site.lake).out for job_id in ("3", "19"))
    assert "gpu01 DOWN" in killed and "gpu01 DOWN" not in requeued


def test_a_correction_is_dated_when_it_was_learnt(site):
    job, later = Attempt(1, T0, T0, T0 + 900), T0 + 20 * 86400
    corrected = Attempt(1, T0, T0, T0 + 600, "NODE_FAIL", account="bio")
    site.ingest(f"captured {T0 + 1000}\n{sacct([job])}", f"captured {later}\n{sacct([corrected])}")
    assert [(step["occurred_at"], step["step"], step["detail"]) for step in site._rows("job", "1")][-2:] == [
        (utc(later), "changed", "account physics -> bio"),
        (utc(later), "corrected", f"state COMPLETED -> NODE_FAIL, ended_at {utc(T0 + 900)} -> {utc(T0 + 600)}"),
    ]
