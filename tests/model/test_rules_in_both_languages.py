"""Rules that stand in both Python and SQL give the same answers."""

import random
from math import inf

import pytest

from jobtide.alerts.engine import families_for
from jobtide.config.settings import Config
from jobtide.lake.layout import Lake
from jobtide.model.order import known_at, places_in_order
from jobtide.runtime.alerting.history import history
from tests.support.kit import EXAMPLES
from tests.support.simulation import T0, iso


def test_two_rows_of_one_id_with_no_name_are_a_requeue(site):
    rows = [f"7|NODE_FAIL|{iso(at)}|{iso(at)}|{iso(at + 60)}\n" for at in (T0, T0 + 300)]
    site.ingest("JobID|State|Submit|Start|End\n" + "".join(rows))
    assert [event["attempt"] for event in site.events()] == [0, 1]
    assert site.values("SELECT attempt FROM jobs ORDER BY submitted_at") == [(0,), (1,)]


@pytest.mark.parametrize("seed", range(4))
def test_events_and_the_jobs_view_number_attempts_alike(site, seed):
    pick, rows = random.Random(seed), ["JobID|State|Submit|Start|End|User|JobName\n"]
    for job_id in range(1, 100):
        at = T0
        for _ in range(pick.randint(1, 4)):
            state, user, name = map(
                pick.choice, (["FAILED", "REQUEUED"], ["", "ana", "ana", "bo"], ["", "a", "a", "b"])
            )
            rows.append(f"{job_id}|{state}|{iso(at)}|{iso(at + 5)}|{iso(at + 60)}|{user}|{name}\n")
            at += 60 + pick.choice([10, 3600, 3601, 86400])
    site.ingest("".join(rows))
    in_events = site.values("SELECT run_key, arg_max(attempt, revision) FROM job_events GROUP BY 1 ORDER BY 1")
    assert in_events == site.values("SELECT run_key, attempt FROM jobs ORDER BY 1")
    assert len(in_events) == len(rows) - 1 and max(attempt for _, attempt in in_events) > 1


def test_a_lakes_history_is_in_the_order_of_the_live_engine(site):
    site.ingest(EXAMPLES / "slurm", EXAMPLES / "workqueue")
    timed = list(history(Lake(site.lake), families_for(rule.compiled() for rule in Config().rules), -inf, inf))
    events = [event for _, event in timed]
    assert len(events) > 200 and places_in_order(events) == list(range(len(events)))
    assert all(at >= known_at(event) for at, event in timed)
