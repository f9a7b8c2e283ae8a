"""The built-in rules and users' own, through `jobtide alerts test`."""

import json
import re
import subprocess
import sys

import pytest

from jobtide.config.alerts import builtins
from jobtide.config.settings import load_config
from jobtide.consumer import subscribe
from tests.support.faults import failed, failing_array, node_poll
from tests.support.kit import EXAMPLES, RECORDINGS, ROOT, jobtide
from tests.support.simulation import T0, Attempt, captured, controller_log, polls, sacct, utc


def fired(site, rules=None, *options):
    config = ("--config", site.configure(rules).config) if rules else ()
    return site._rows("alerts", "test", *config, *options)


def names(site, rules=None, *options):
    return [alert["rule"] for alert in fired(site, rules, *options)]


def files(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


@pytest.mark.parametrize("inputs", ["*", "[jn]o*.gz", "*.log"])
def test_the_node_faults_of_the_recording(site, inputs):
    truth = json.loads((RECORDINGS / "slurm" / "truth.json").read_text())
    site.ingest(*(EXAMPLES / "slurm").glob(inputs))
    before, alerts = files(site.lake), fired(site)
    faults = [change for change in truth["node_changes"] if change["reason"]]
    assert [(alert["rule"], alert["severity"]) for alert in alerts] == [
        ("node_drained", "warning"),
        ("node_down", "critical"),
    ]
    for alert, fault in zip(alerts, faults, strict=True):
        assert fault["node"] in alert["summary"] and fault["reason"] in alert["summary"]
        assert alert["occurred_at"] == fault["at_utc"] < alert["resolved_at"]
    (victim,) = [job["display_id"] for job in truth["jobs"] if job["final_state"] == "NODE_FAIL"]
    assert alerts[1]["summary"].endswith(f"jobs killed: {victim}")
    assert files(site.lake) == before
    assert names(site, None, "--since", faults[1]["at_utc"]) == ["node_down"]
    assert names(site, None, "--until", faults[1]["at_utc"]) == ["node_drained"]


def test_jobs_that_were_requeued_by_hand_are_not_blamed_on_a_node(site):
    site.ingest(*(RECORDINGS / "slurm-requeues").glob("*.gz"), options=("--tz", "America/St_Johns"))
    assert [alert["summary"] for alert in fired(site)] == [
        "node gpu01 is DOWN: psu died; jobs killed: 19",
        "node cpu02 is drained: fan State=DOWN",
    ]


@pytest.mark.parametrize("logs", [False, True])
def test_the_managers_of_the_recording(site, logs):
    runs = json.loads((RECORDINGS / "workqueue" / "truth.json").read_text())["managers"]
    site.ingest(EXAMPLES / "workqueue", *list((RECORDINGS / "workqueue").glob("*.log.gz")) * logs)
    alerts = fired(site)
    assert [alert["rule"] for alert in alerts].count("manager_died") == sum(r["ended_by"] == "sigkill" for r in runs)
    stalls = [alert for alert in alerts if alert["rule"] == "manager_stalled"]
    assert len(stalls) == len(site.events("--type", "manager.stalled")) and all(each["resolved_at"] for each in stalls)
    (churn,) = [alert for alert in alerts if alert["rule"] == "worker_churn"]
    assert churn["count"] == runs[0]["workers_removed"] - runs[0]["workers_idled_out"]


def test_healthy_jobs_and_stray_failures_raise_nothing(site):
    outcomes = {0: "FAILED", 1: "CANCELLED"}
    jobs = [
        failed(n, T0 + 60 + n * 10, f"u{n % 7}", gpu=0, outcome=outcomes.get(n % 5, "COMPLETED")) for n in range(60)
    ]
    site.ingest(polls(jobs, *range(0, 720, 30)), sacct(jobs), controller_log(jobs))
    assert site.values("SELECT count(DISTINCT user_name) FROM jobs WHERE state = 'FAILED'") == [(7,)]
    assert fired(site) == []


@pytest.mark.parametrize(("outcome", "rule"), [("FAILED", "mass_failure"), ("OUT_OF_MEMORY", "out_of_memory")])
def test_5000_failing_tasks_are_one_alert(site, outcome, rule):
    site.ingest(failing_array(5000, outcome=outcome), sacct([failed(9000, T0 + 7200, outcome="COMPLETED")]))
    (alert,) = fired(site)
    assert (alert["rule"], alert["count"]) == (rule, 5000) and alert["resolved_at"] and "100_" in alert["summary"]


def tasks(count, fails, user=lambda n: "ana", node=lambda n: f"n{n % 97}", end=lambda n: n // 10):
    outcomes = {True: "FAILED", False: "COMPLETED"}
    return [failed(n, T0 + end(n), user(n), node(n), outcome=outcomes[fails(n)]) for n in range(1, count + 1)]


@pytest.mark.parametrize(
    ("jobs", "expected"),
    [
        (tasks(1000, lambda n: n % 50 == 0), []),
        (tasks(1000, lambda n: n <= 10, end=lambda n: 0), []),
        (tasks(100, lambda n: n % 4 == 0), ["mass_failure"]),
        (tasks(300, lambda n: n > 200), ["mass_failure"]),
        (tasks(210, lambda n: n > 200, end=lambda n: n + 1000 * (n > 200)), ["mass_failure"]),
        (tasks(311, lambda n: n > 300, end=lambda n: 1200 if n == 311 else n // 10), []),
        (tasks(300, lambda n: n % 100 > 96, lambda n: f"u{n % 7}", lambda n: "big", lambda n: n), []),
        (tasks(50, lambda n: n > 30, lambda n: f"u{n % 7}", lambda n: "big", lambda n: n), ["black_hole_node"]),
    ],
    ids=[
        "2% fail",
        "1% fail, and are listed first",
        "a quarter fail",
        "all fail after a good start",
        "the good start is long ago",
        "one more failure does not revive rare ones",
        "3% fail on a busy node, in threes",
        "a busy node turns into a black hole",
    ],
)
def test_failures_are_judged_by_their_share(site, jobs, expected):
    site.ingest(sacct(jobs))
    assert names(site) == expected


def test_jobs_that_are_still_running_count_towards_the_share(site):
    jobs = [failed(n, T0 + 100) for n in range(1, 11)] + [Attempt(n, T0, T0 + 55) for n in range(11, 201)]
    site.ingest(polls(jobs, 70, 110, 140))
    assert names(site) == [] and names(site, '[[rule]]\nname = "mass_failure"\nshare = 0') == ["mass_failure"]


@pytest.mark.parametrize(("ran_for", "expected"), [(3600, []), (5, ["mass_failure"])])
def test_jobs_that_have_run_for_long_count_only_beside_failures_as_old(site, ran_for, expected):
    jobs = [Attempt(n, T0, T0 + 3605 - ran_for, T0 + 3605, outcome="FAILED") for n in range(1, 11)]
    site.ingest(polls(jobs + [Attempt(n, T0, T0 + 5) for n in range(11, 301)], *range(10, 3700, 300), 3700))
    assert [name for name in names(site) if not name.startswith("black_hole")] == expected


def test_a_rule_on_a_login_works_with_pseudonyms(site):
    site.configure(key := 'pseudonym_key_file = "key"\n').write("key", "0123456789abcdef")
    site.ingest(sacct([failed(1, T0, "zelda"), failed(2, T0, "bo")]), options=("--tz", "UTC", "--config", site.config))
    rule = key + '[[rule]]\nname = "mine"\nmessage = "{job_id}"\nmatch.type = "job.seen"\nmatch.user_name = '
    for condition, job in (('"Zelda"', "1"), ('{ not = "zelda" }', "2")):
        assert [alert["summary"] for alert in fired(site, rule + condition)] == [job]
    theirs = subscribe("job.seen", config=site.config, where={"user_name": "zelda"}, follow=False)
    assert [job.job_id for job in theirs] == ["1"]
    result = jobtide("alerts", "test", "--config", site.configure(rule + '{ like = "z*" }').config)
    assert result.status == 2 and "'mine'" in result.err and "can match no login" in result.err


def test_a_black_hole_is_not_also_its_users_fault(site):
    site.ingest(sacct([failed(n, T0 + n, ["ana", "bo", "cy"][n % 3], "bad1") for n in range(1, 300)]))
    (alert,) = fired(site)
    assert (alert["rule"], alert["count"], alert["occurred_at"]) == ("black_hole_node", 3, utc(T0 + 3))
    assert "bad1" in alert["summary"]


def test_wide_jobs_that_fail_on_the_same_nodes_are_one_alert(site):
    nodes = {"n1": [], "n2": [], "n3": []}
    site.ingest(sacct([Attempt(n, T0, T0 + n, T0 + n + 1, "FAILED", user=f"u{n}", gpus=nodes) for n in (1, 2, 3)]))
    assert ["n1, n2, n3" in alert["summary"] for alert in fired(site)] == [True]


def test_everything_failing_everywhere_is_one_alert(site):
    site.ingest(sacct([failed(n, T0 + n // 3, f"u{n % 3}", f"n{n // 3}") for n in range(3, 600)]))
    assert names(site) == ["black_hole_node"]


def test_a_bad_gpu_on_a_node_that_works(site):
    jobs = [failed(n, T0 + 60 * n, f"u{n}", "g1", 2) for n in (1, 2, 3)]
    jobs += [failed(10 + n, T0 + 60 * n + 30, "ok", "g1", 0, "COMPLETED") for n in (1, 2, 3)]
    site.ingest(polls(jobs, *range(0, 240, 10)))
    (alert,) = fired(site)
    assert alert["rule"] == "black_hole_gpu" and "g1:2 " in alert["summary"]


def completing(until, *offsets):
    job = Attempt(7, T0, T0 + 10, T0 + 50)
    return "".join(
        polls([job], at, min_job_age=9999).replace("=COMPLETED", "=COMPLETING" if at < until else "=COMPLETED")
        for at in offsets
    )


@pytest.mark.parametrize(
    ("text", "resolved_at"),
    [
        (completing(1200, *range(0, 1300, 60)), [utc(T0 + 1200)]),
        (completing(9999, *range(0, 1300, 60)), [None]),
        (completing(300, *range(0, 1300, 60)), []),
        (completing(9999, *range(0, 400, 60)) + node_poll(T0 + 9000, n1=None), []),
        (completing(500, *range(0, 500, 60), 3000), []),
    ],
    ids=["stuck for a while", "still stuck", "slow", "the recording ends", "nobody watched"],
)
def test_stuck_completing(site, text, resolved_at):
    site.ingest(text)
    assert [(alert["rule"], alert["occurred_at"], alert["resolved_at"]) for alert in fired(site)] == [
        ("stuck_completing", utc(T0 + 50 + 600), at) for at in resolved_at
    ]


@pytest.mark.parametrize(("apart", "expected"), [(200, ["requeue_loop"]), (7200, [])])
def test_requeue_loop(site, apart, expected):
    site.ingest(sacct([failed(7, T0 + n * apart, outcome="REQUEUED") for n in range(5)]))
    assert names(site) == expected


@pytest.mark.parametrize(("outage", "expected"), [(600, ["source_failing"]), (60, [])])
def test_a_failing_source(site, outage, expected):
    errors = "".join(f"{captured(T0 + at)}slurm_load_jobs error: Unable to contact\n" for at in range(30, outage, 30))
    site.ingest(polls([Attempt(7)], 0) + errors + polls([Attempt(7)], outage))
    assert names(site) == expected


def test_maui_limits(site):
    header = "#define MAX_MNODE 640\n#define MAX_MCLASS 16\n#define MMAX_JOB 4096\n"
    site.ingest(header, RECORDINGS / "maui" / "stats.txt.gz")
    assert fired(site) == []
    site.ingest(RECORDINGS / "maui" / "stats-20-classes.txt")
    (alert,) = fired(site)
    assert alert["rule"] == "limit_near" and "MAX_MCLASS" in alert["summary"]
    listing = RECORDINGS / "maui" / "showq-truncated.txt.gz"
    site.ingest(listing, options=("--tz", "UTC", "--captured-at", "2026-03-02T08:02:00Z"))
    found = {(alert["rule"], re.search(r"MM?AX_\w+", alert["summary"])[0]) for alert in fired(site)}
    assert found == {("limit_near", "MAX_MCLASS"), ("limit_near", "MMAX_JOB"), ("limit_exceeded", "MAX_SBUFFER")}


def test_an_unbalanced_profile(site):
    site.ingest(ROOT / "tests" / "fixtures" / "maqao-csv" / "threads.csv")
    ((balance,),) = site.values("SELECT least(load_balance, useful_load_balance) FROM profile_events")
    rule = '[[rule]]\nname = "unbalanced_profile"\nmatch.balance.max = '
    assert names(site, f"{rule}{balance + 0.01}") == ["unbalanced_profile"]
    assert names(site, f"{rule}{balance - 0.01}") == []


def test_built_in_rules_are_adjusted_key_by_key(site):
    site.ingest(failing_array(8), node_poll(T0, n1=("DOWN", "fan", T0), n2=("DOWN", "planned work", T0)))
    assert names(site) == ["node_down", "node_down"]
    rules = '[[rule]]\nname = "Mass_Failure"\ncount = 8\nwithin = "1 hour"\nseverity = "INFO"\n'
    rules += '[[rule]]\nname = "node_down"\n'
    assert [(alert["severity"], alert["summary"][:7]) for alert in fired(site, f'{rules}match.reason.like = "F*"')] == [
        ("critical", "node n1"),
        ("info", "8 jobs "),
    ]
    assert names(site, f"{rules}enabled = false") == ["mass_failure"]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (
            'match = { type = "job.seen", job_id = 2 }\nmessage = "{name} [x][ {reason}] {qos}"',
            [(100, "{user} [x] unknown")],
        ),
        ('match = { type = "job.seen", nodes = "N2", exit_code = { min = 1 } }', [(1000, "job 3 seen FAILED")]),
        ('match.type = "job.seen"\ncount = 2\nwithin = "100s"\nmessage = "{job_id:all}"', [(100, "1, 2")]),
        ('match.type = "job.seen"\ncount = 2\nwithin = "99s"', []),
        ('match.type = "job"\ndistinct = "user_name"\ncount = 2\nwithin = "1h"\nmessage = "{count}"', [(1000, "2")]),
        (
            'match.type = "job.seen"\nsum = "cpus"\nby = "user_name"\ncount = 8\n'
            'within = "1h"\nmessage = "{user_name}"',
            [(100, "ana")],
        ),
        ('match.type = "job.seen"\nabsent = "10m"', [(700, "nothing for 10 min; the last was: job 2 seen FAILED")]),
        ('match.type = "profile"\nabsent = "10m"', [(600, "nothing for 10 min")]),
    ],
)
def test_a_rule_of_ones_own(site, rule, expected):
    site.ingest(sacct([failed(1, T0), failed(2, T0 + 100, name="{user}"), failed(3, T0 + 1000, "bo", "n2")]))
    alerts = fired(site, f'[[rule]]\nname = "mine"\n{rule}')
    assert [(alert["occurred_at"], alert["summary"]) for alert in alerts] == [
        (utc(T0 + at), text) for at, text in expected
    ]


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("", "needs `match`"),
        ('match.user_name = "ana"', "needs a type"),
        ('match.type = "job.state_change"', "did you mean 'job.state_changed'"),
        ('match.type = "alert"', "no event has the type"),
        ('match = { type = "job", user = "ana" }', "did you mean 'user_name'"),
        ('match = { type = "job", to_state = "FAILD" }', "unknown state 'FAILD'"),
        ('match = { type = "job", cpus = "many" }', "cpus: expected a number"),
        ('match = { type = "job", cpus = { gt = 1 } }', "unknown comparison 'gt'"),
        ('match = { type = "job", name = { min = 1 } }', "only to numbers"),
        ('match.type = "job"\ncount = 3', "requires a window"),
        ('match.type = "job"\ncount = 3\nwithin = "soon"', "within: expected a duration"),
        ('match.type = "job"\nwithin = "1m"\nabsent = "1m"', "only one of"),
        ('match.type = "job"\nwithin = "1m"\nshare = 0.5', "`share` requires"),
        ('match.type = "job"\nfor = "1m"', "`for` requires `until`"),
        ('match.type = "job"\nby = "nodes"\nuntil.type = "node"', "until: these events have no field 'nodes'"),
        ('match.type = "job"\nsum = "name"', "not a number"),
        ('match.type = "job"\nmessage = "{name.__class__}"', "message: these events have no field"),
        ('match.type = "job"\nmessage = "{name"', "braces"),
        ('match.type = "job"\nseverity = "dire"', "severity"),
        ('match.type = "job"\nroute = "ops"', "no route is named 'ops'"),
        ('match.type = "job"\nunless = "mine"', "no other rule"),
        ('match.type = "job"\nwindow = "1m"', "window: unknown key"),
        ('match.type = "job"\n[[rule]]\nname = "MINE"\nmatch.type = "job"', "two rules"),
    ],
)
def test_a_mistake_is_reported_with_the_rules_name(site, rule, words):
    result = jobtide("alerts", "test", "--config", site.configure(f'[[rule]]\nname = "mine"\n{rule}').config)
    assert result.status == 2 and "'mine'" in result.err and words in result.err


def test_the_manual(site):
    page = (ROOT / "docs" / "alerts.md").read_text()
    config = site.configure("".join(re.findall(r"```toml\n(.*?)```", page, re.DOTALL))).config
    assert {rule.name for rule in load_config(config).rules} - set(builtins())
    assert not {name for name in builtins() if f"`{name}`" not in page}


def test_help_is_light():
    code = "import sys; from jobtide.cli.app import execute; execute(['alerts', 'test', '--help']); print(*sys.modules)"
    loaded = set(subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split())
    assert "jobtide.cli.alerts" in loaded and not loaded & {"faust", "duckdb", "pyarrow", "apprise", "aiokafka"}
