"""Rates, the tree of accounts and budgets. Every expected amount is worked out from the input."""

import random
from decimal import Decimal

import pytest

from jobtide.alerts.match import predicate
from jobtide.billing.conditions import FIELDS, as_sql
from jobtide.lake.reader import new_database
from jobtide.model.conditions import parse
from tests.support import pbs
from tests.support.billing import columns, land, row, run, total
from tests.support.kit import jobtide

TWO_HOURS = ("11-03T09", "11-03T11")
TREE = "Cluster|Account|ParentName|User|Descr\nlab|root|||the top\nlab|science|root||a | b\nlab|bio|science||\n"
TREE += "lab|bio||ann|\nlab|physics|science||\nlab|art|root||\n"


def charges(site, *options, names="account charge unpriced_attempts"):
    return columns(site, names, "report", "charges", *options)


@pytest.mark.parametrize(
    ("prices", "charge"),
    [
        ("cpu_hour = 0.02", "0.16"),
        ("gpu_hour = 1.5", "9.00"),
        ('gpu_hour = { A100 = 2.0, "*" = 1 }', "10.00"),
        ("billing_hour = 0.1", "4.00"),
        ("gib_hour = 0.005", "0.08"),
        ('node_hour = "3"', "12.00"),
        ("cpu_hour = 0.02\ngpu_hour = 1.5\nbilling_hour = 0.1\ngib_hour = 0.005\nnode_hour = 3", "25.24"),
    ],
)
def test_each_price(site, prices, charge):
    land(site, row(1, *TWO_HOURS, "billing=20,cpu=4,gres/gpu=3,gres/gpu:a100=2,gres/gpu:t4=1,mem=8G"))
    site.configure(f"[[rate]]\n{prices}")
    assert charges(site, names="cpu_hours gpu_hours billing_hours charge") == [("8.0", "6.0", "40.0", charge)]


def test_the_first_rate_that_fits_wins_and_zero_is_a_refund(site):
    land(
        site,
        row(1, *TWO_HOURS, state="NODE_FAIL"),
        row(2, *TWO_HOURS, account="art"),
        row(3, *TWO_HOURS, account="x", partition="cpu"),
    )
    site.configure(
        '[[rate]]\nmatch = { state = "node_fail" }\ngpu_hour = 0\n[[rate]]\nmatch = { partition = "GPU" }\ngpu_hour = 1'
    )
    assert charges(site) == [("art", "4.00", "0"), ("bio", "0.00", "0"), ("x", "", "1")]
    assert "not priced in full" in run(site, "report", "charges")[1]


@pytest.mark.parametrize(
    ("prices", "charge"),
    [("billing_hour = 1", ""), ("cpu_hour = 1\ngib_hour = 1", "8.00"), ("gpu_hour = { a100 = 1 }", "")],
)
def test_a_priced_quantity_that_is_unknown_is_counted(site, prices, charge):
    land(site, row(1, *TWO_HOURS))
    assert charges(site.configure(f"[[rate]]\n{prices}")) == [("bio", charge, "1")]


def test_a_run_is_split_at_a_change_of_price_and_at_the_edges_of_periods(site):
    land(site, row(1, "10-31T20", "11-07T20"))
    site.configure(
        "[[rate]]\nsince = 2025-11-01T03:00:00+01:00\ngpu_hour = 2\n[[rate]]\nuntil = 2025-11-05\ngpu_hour = 1"
    )
    assert charges(site) == [("bio", f"{2 * (6 + 162 * 2)}.00", "0")]
    assert charges(site, "--by", "month", names="month charge") == [("2025-10", "8.00"), ("2025-11", "652.00")]
    assert charges(site, "--by", "month", "--tz", "Europe/Paris", names="charge") == [("6.00",), ("654.00",)]
    assert charges(site, "--since", "2025-11-01T01:00", "--until", "2025-11-01T03:00") == [("bio", "6.00", "0")]
    assert charges(site, "--by", "rate", names="rate charge") == [("rate 1", "648.00"), ("rate 2", "12.00")]


def test_suspended_time_is_charged_for_gpus_only(site):
    site.ingest(
        "JobID|State|Start|End|Suspended|AllocTRES\n1|COMPLETED|1762160400|1762167600|01:00:00|billing=5,cpu=4,gres/gpu=1\n"
    )
    site.configure("[[rate]]\ncpu_hour = 1\nbilling_hour = 10\ngpu_hour = 100")
    assert charges(site, names="charge") == [("254.00",)]
    assert site.values("SELECT cpu_hours, billing_hours FROM cpu_allocations") == [(4, 5)]


def test_a_suspension_that_was_logged_under_a_former_key_counts_where_it_fell(site):
    site.ingest(
        "[2025-11-03T22:00:00.000] sched: Allocate JobId=1 NodeList=n1 #CPUs=4 Partition=cpu\n"
        "[2025-11-03T22:30:00.000] _slurm_rpc_suspend(suspend) for 1 usec=5\n"
        "[2025-11-03T23:30:00.000] _slurm_rpc_suspend(resume) for 1 usec=5\n"
    )
    site.ingest(
        "JobIDRaw|State|Submit|Start|End|Suspended|AllocTRES\n"
        "1|COMPLETED|2025-11-03T21:00:00|2025-11-03T22:00:00|2025-11-04T02:00:00|01:00:00|cpu=4\n"
    )
    site.configure("[[rate]]\ncpu_hour = 1")
    assert site.values("SELECT count(*) FROM former_keys") == [(1,)]
    assert charges(site, "--by", "day", names="charge") == [("4.00",), ("8.00",)]
    assert charges(site, "--since", "2025-11-04", names="charge") == [("8.00",)]


def test_small_jobs_are_not_rounded_away_and_every_grouping_has_the_same_total(site):
    # Each of ann's costs 0.004, and each of bob's 0.006.
    land(
        site,
        *(
            row(n, f"11-0{n % 3 + 1}T09", f"11-0{n % 3 + 1}T10", f"cpu={4 + n % 2 * 2}", user=("ann", "bob")[n % 2])
            for n in range(1, 1001)
        ),
    )
    site.configure("[[rate]]\ncpu_hour = 0.001")
    assert charges(site, "--by", "user", names="user_name charge") == [("bob", "3.00"), ("ann", "2.00")]
    assert {total(run(site, "report", "charges", "--by", by)[0]) for by in ("job", "day", "day,user")} == {5}


@pytest.mark.parametrize(
    ("settings", "charge"), [("", "1.01"), ("currency_decimals = 0", "1"), ("currency_decimals = 3", "1.005")]
)
def test_a_half_is_rounded_up_where_a_float_would_go_down(site, settings, charge):
    land(site, row(1, "11-03T09", "11-03T10", "cpu=1"))
    assert charges(site.configure(f"{settings}\n[[rate]]\ncpu_hour = 1.005"), names="charge") == [(charge,)]


def test_pbs_and_maui_jobs_are_priced(site):
    site.ingest(
        pbs.run("E", 7300, 100, end=7300, Exit_status=0, account="lab"), pbs.stats(2, pbs.T, pbs.T, pbs.T + 3600)
    )
    site.configure('[[rate]]\nmatch = { scheduler = "pbs" }\ngpu_hour = 1\n[[rate]]\ncpu_hour = 0.1')
    assert charges(site, "--by", "job", names="job_id charge unpriced_attempts") == [
        ("1", "4.00", "0"),
        ("2", "0.80", "0"),
    ]


@pytest.fixture
def faculty(site):
    jobs = (
        row(n, *TWO_HOURS, f"gres/gpu={n}", account)
        for n, account in enumerate(("bio", "physics", "art", "science", "grant"), 1)
    )
    land(site, *jobs, options=("--cluster", "lab"))
    site.ingest(TREE, options=("--cluster", "lab"))
    land(site, row(1, *TWO_HOURS, "gres/gpu=100", "physics"), options=("--cluster", "other"))
    return site.configure('[[rate]]\ngpu_hour = 1\n[[account]]\nname = "grant"\nparent = "Bio"\n')


def test_the_view_has_the_schedulers_tree_and_follows_a_move(faculty):
    query = "SELECT account, parent, description FROM accounts WHERE account IN ('root', 'science', 'art') ORDER BY 1"
    assert faculty.values(query) == [("art", "root", None), ("root", None, "the top"), ("science", "root", "a | b")]
    for parent, at in (("science", "2100-01-02"), ("physics", "2100-01-01")):
        faculty.ingest(f"Account|Par Name\nart|{parent}\n", options=("--cluster", "lab", "--captured-at", at))
    assert faculty.values(query)[0] == ("art", "science", None)


def test_an_account_includes_those_below_it_in_its_own_cluster(faculty):
    assert charges(faculty, "--account", "SCIENCE", names="account charge") == [
        *(("grant", "10.00"), ("science", "8.00"), ("physics", "4.00"), ("bio", "2.00"))
    ]
    assert columns(faculty, "gpu_hours", "report", "gpu-hours", "--account", "bio,art", "--by", "cluster") == [
        ("18.0",)
    ]
    assert "did you mean 'science'" in run(faculty, "report", "waits", "--account", "sceince")[1]


def test_reports_roll_up_along_the_tree(faculty):
    assert charges(faculty, "--by", "tree", "--cluster", "lab", names="tree charge") == [
        *(("root", "30.00"), ("root/art", "6.00"), ("root/science", "24.00"), ("root/science/bio", "12.00")),
        *(("root/science/bio/grant", "10.00"), ("root/science/physics", "4.00")),
    ]


def test_a_tree_of_several_clusters_is_divided(site):
    site.ingest("Cluster|Account|ParentName\neast|bio|science\nwest|bio|medicine\n")
    assert site.values("SELECT cluster, parent FROM accounts ORDER BY 1") == [("east", "science"), ("west", "medicine")]


def budget(size, more=""):
    tree = '[[rate]]\ngpu_hour = 1\n[[account]]\nname = "bio"\nparent = "science"\n'
    return f'{tree}[[budget]]\naccount = "science"\n{size}\n{more}\n'


FIGURES = "used remaining used_percent runs_out_on"


@pytest.mark.parametrize(
    ("settings", "figures"),
    [
        # 48 GPU-hours a day for 40 days, and then 24 a day for the last 30.
        (budget("amount = 3000"), ("2640.0", "360.0", "88.0", "2025-11-25")),
        (budget("gpu_hours = 3000", "until = 2025-11-20"), ("2640.0", "360.0", "88.0", "")),
        (budget("amount = 1000"), ("2640.0", "-1640.0", "264.0", "2025-09-21")),
        (budget("amount = 480", "since = 2025-10-31"), ("240.0", "240.0", "50.0", "2025-11-20")),
        (budget("amount = 100", 'cluster = "other"'), ("0.0", "100.0", "0.0", "")),
    ],
)
def test_a_budget_gives_its_use_and_the_day_that_it_runs_out(site, settings, figures):
    land(
        site,
        row(1, "09-01T00", "10-11T00"),
        row(2, "10-11T00", "11-10T00", "gres/gpu=1"),
        row(3, *TWO_HOURS, account="art"),
    )
    assert columns(site.configure(settings), FIGURES, "report", "budgets") == [figures]


def test_a_budget_by_month_and_as_it_stood_earlier(site):
    land(site, row(1, "09-30T00", "11-02T00"))
    site.configure(budget("amount = 2000"))
    by_month = columns(site, "month used remaining", "report", "budgets", "--by", "month", "--since", "2025-10")
    assert by_month == [("2025-10", "1488.0", "464.0"), ("2025-11", "48.0", "416.0")]
    assert columns(site, "used", "report", "budgets", "--until", "2025-10") == [("48.0",)]


def test_a_budget_alerts_once_at_80_percent_and_once_at_100(site, webhook):
    def alerts(size):
        site.write("empty.txt", "")
        site.configure(
            budget(f"amount = {size}", webhook.route + '[[source]]\nname = "a"\ntail = "empty.txt"')
        ).run_until_idle()
        return site.values("SELECT type, regexp_extract(summary, '\\d+%') FROM alert_events ORDER BY observed_at, 2")

    land(site, row(1, "11-01T00", "11-01T03"))
    assert alerts(10) == []
    land(site, row(2, "11-02T00", "11-02T01"))
    assert alerts(10) == alerts(10) == [("alert.fired", "80%")]
    land(site, row(3, "11-03T00", "11-03T01"))
    assert alerts(10) == [("alert.fired", "80%"), ("alert.fired", "100%")]
    assert [kind for kind, _ in alerts(100)[2:]] == ["alert.resolved"] * 2
    assert len(webhook.bodies) == 4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("[[rate]]\ncpu_hour = 1\n[[rate]]\ncpu_hour = -1", "rate[2].cpu_hour"),
        ('[[rate]]\nname = "gpus"\ngpu_hour = "1,50"', "rate[1].gpu_hour (gpus)"),
        ("[[rate]]\ncpu_hour = nan", "rate[1].cpu_hour"),
        ("[[rate]]\ncpu_hour = true", "rate[1].cpu_hour"),
        ("[[rate]]\ngpu_hours = 1", "rate[1].gpu_hours: unknown key"),
        ('[[rate]]\nmatch = { qos = "x" }', "rate[1]: needs at least one of"),
        ('[[rate]]\nmatch = { partiton = "x" }\ncpu_hour = 1', "did you mean 'partition'"),
        ('[[rate]]\nmatch = { state = "NODEFAIL" }\ncpu_hour = 0', "unknown state 'NODEFAIL'"),
        ("[[rate]]\nsince = 2026-02-01\nuntil = 2026-01-01\ncpu_hour = 1", "`since` must be before"),
        ('[[rate]]\nsince = "2d"\ncpu_hour = 1', "rate[1].since: expected a date"),
        ("[rate]\ncpu_hour = 1", "write it as [[rate]]"),
        ('[[budget]]\naccount = "bio"', "budget[1] (bio): needs exactly one of"),
        ('[[budget]]\naccount = "bio"\ngpu_hours = 0', "budget[1].gpu_hours (bio)"),
        ('[[budget]]\naccount = "bio"\namount = 5', "budget[1], of bio: an amount of money needs a [[rate]]"),
        ('[[account]]\nname = "a"\nparent = "b"\n[[account]]\nname = "b"\nparent = "a"', "is below itself"),
    ],
)
def test_a_wrong_rate_or_budget_stops_the_start(site, settings, message):
    result = jobtide("run", "--until-idle", "--config", site.configure(settings).config)
    assert (result.status, message in result.err) == (2, True), result.err


def test_rates_match_on_exactly_the_columns_of_jobs(site):
    of_faults = {"fault_cause", "fault_kind", "fault_code"}
    assert {column for column, *_ in site.values("DESCRIBE jobs")} | of_faults == FIELDS.keys()


def test_conditions_mean_the_same_in_sql_and_in_alert_rules():
    chance, database = random.Random(1), new_database()
    texts = ["gpu", "GPU2", "a*", "[g]pu", "it's", "a\\b", "É", ""]
    patterns = [*texts, "g*", "?pu", "[!a]*", "*\\*"]
    fields = {"name": ("VARCHAR", texts), "cpus": ("BIGINT", [0, 1, 4]), "inferred": ("BOOLEAN", [True, False])}
    fields["nodes"] = ("VARCHAR[]", [[], ["gpu"], ["a*", "GPU2"]])
    for _ in range(400):
        name = chance.choice(list(fields))
        sql_type, values = fields[name]
        operands = texts if name == "nodes" else values
        choices = {"not": chance.sample(operands, 2), "known": chance.random() < 0.5}
        choices |= (
            {"min": 1, "max": 1.5}
            if name == "cpus"
            else {}
            if name == "inferred"
            else {"like": chance.sample(patterns, 2)}
        )
        wanted = chance.choice([chance.choice(operands), dict([chance.choice(list(choices.items()))])])
        [condition], value = parse({name: wanted}, FIELDS, set()), chance.choice([None, *values])
        [(found,)] = database.execute(
            f"SELECT {as_sql(condition)} FROM (SELECT ?::{sql_type} AS {name})", [value]
        ).fetchall()
        assert found == predicate(condition)(value), (condition, value)


def test_json_has_the_amount_as_a_number(site):
    land(site, row(1, *TWO_HOURS))
    site.configure("[[rate]]\ngpu_hour = 1.1")
    assert Decimal(str(site._rows("report", "charges", "--config", site.config)[0]["charge"])) == Decimal("4.4")


@pytest.mark.parametrize(
    ("first", "second", "is_hidden"),
    [
        ("", 'match = { partition = "gpu" }', True),
        ("since = 2025-01-01", "since = 2025-11-01", True),
        ("since = 2025-11-01", "since = 2025-01-01", False),
        ('match = { partition = "gpu" }', "", False),
    ],
)
def test_a_rate_that_an_earlier_one_hides_gives_a_warning(site, first, second, is_hidden):
    land(site, row(1, *TWO_HOURS))
    site.configure(f"[[rate]]\ncpu_hour = 1\n{first}\n[[rate]]\ncpu_hour = 2\n{second}")
    assert ("rate 2 is never used" in run(site, "report", "charges")[1]) == is_hidden


def test_a_budget_that_cannot_be_measured_gives_a_warning(site):
    land(site, row(1, *TWO_HOURS))
    site.configure(budget("amount = 5", 'cluster = "Default"\nsince = 2025-01-01'))
    warnings = run(site, "report", "budgets")[1]
    assert "did you mean 'default'" in warnings


def test_a_loop_through_the_schedulers_tree_gives_a_warning(faculty):
    faculty.configure('[[account]]\nname = "science"\nparent = "bio"')
    assert "is below itself" in run(faculty, "report", "gpu-hours", "--by", "tree")[1]
