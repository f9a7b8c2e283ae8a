"""A budget for one user of an account, and a forecast on a lake whose clusters cover different times."""

import time

import pytest

from jobtide_connectors import clock
from tests.analysis.test_lasting_bills import KEY, job, land
from tests.support import billing
from tests.support.billing import columns, row, run
from tests.support.erasure import forget, traces
from tests.support.kit import jobtide

BUDGETS = '[[budget]]\naccount = "bio"\ngpu_hours = 100\n[[budget]]\naccount = "bio"\nuser = "zelda"\ngpu_hours = 10\n'
JOBS = [job(1, "zelda", hours=1), job(2, "zelda", hours=8), job(3, "link", hours=4), job(4, "zelda", account="art")]
USED = [("10.0", "9.0"), ("100.0", "13.0")]


def used(site, *options):
    return columns(site, "budget used", "report", "budgets", *options)


def test_it_counts_that_users_jobs_in_the_account(site):
    land(site.configure(BUDGETS.replace("zelda", "ZELDA")), *JOBS)
    assert used(site) == USED and columns(site, "user_name", "report", "budgets") == [("zelda",), ("",)]
    assert used(site, "--user", "Zelda") == USED[:1] and not used(site, "--user", "link")
    assert used(site, "--partition", "gpu") == USED
    assert "all partitions" in run(site, "report", "budgets", "--partition", "gpu")[1]
    assert (
        "no job in the lake, 'zelad'" in run(site.configure(BUDGETS.replace("zelda", "zelad")), "report", "budgets")[1]
    )


@pytest.mark.parametrize("key", ["", KEY], ids=["logins", "pseudonyms"])
def test_it_alerts_by_itself(site, key):
    site.write("key", "a secret that is long enough to serve as a key")
    site.write("empty.txt", "")
    land(site.configure(f'{key}{BUDGETS}[[source]]\nname = "a"\ntail = "empty.txt"'), *JOBS)
    site.run_until_idle()
    [(owner,)] = site.values("SELECT user_name FROM jobs WHERE job_id = '1'")
    [(summary,)] = site.values("SELECT summary FROM alert_events")
    assert f"90% of its budget for {owner}:" in summary and bool(traces(site.lake / "alert_events", "zelda")) != bool(
        key
    )


def test_it_outlasts_retention_and_a_new_key_but_not_its_users_erasure(site, tmp_path):
    config = f'keep_jobs = "30d"\n{BUDGETS.replace("zelda", "Zelda")}'
    land(site.configure(config), *JOBS)
    assert not site.values("FROM jobs") and used(site) == USED
    assert not traces(site.lake / "expired_use", "link")
    site.write("key", "a secret that is long enough to serve as a key")
    assert jobtide("replay", tmp_path / "new", "--rekey", "--config", site.configure(KEY + config).config).status == 0
    assert not traces(tmp_path / "new/expired_use", "zelda")
    assert used(site.configure(KEY + config), "--lake", tmp_path / "new") == USED
    forget(site.configure(config), "zelda")
    assert used(site) == [USED[1], ("10.0", "0.0")] and not traces(site.lake, "zelda", "Zelda")
    assert "u-" not in str(run(site, "report", "budgets"))


def test_the_next_holder_of_a_login_keeps_their_use_when_someone_else_is_forgotten(site, monkeypatch):
    land(site.configure(f'keep_jobs = "30d"\n{BUDGETS}'), *JOBS)
    with monkeypatch.context() as patch:
        patch.setattr(clock, "now", lambda: time.time() - 90 * 86400)
        forget(site, "zelda")
    land(site, job(5, "zelda", hours=2, at=time.time() // 1 - 60 * 86400), job(6, "impa", at=time.time() // 1 - 86400))
    assert not site.values("FROM jobs WHERE job_id = '5'") and used(site)[0] == ("10.0", "2.0")
    forget(site, "impa")
    assert used(site)[0] == ("10.0", "2.0")


def test_one_that_is_added_after_retention_says_what_it_lacks(site):
    land(site.configure('keep_jobs = "30d"'), *JOBS, job(5, "zelda", at=time.time() // 1 - 86400))
    assert "lacks any jobs that retention removed" in run(site.configure(BUDGETS), "report", "budgets")[1]


def test_the_pace_is_that_of_the_time_that_a_cluster_was_watched(site):
    """Two days at 48 GPU-hours each leave 480, which last for ten more. Another cluster has only older data."""
    billing.land(site, row(1, "11-01T12", "11-03T12"), options=("--cluster", "new"))
    billing.land(site, row(2, "01-01T00", "01-02T00", account="art"), options=("--cluster", "old"))
    site.configure('[[budget]]\naccount = "bio"\ngpu_hours = 576\n')
    assert columns(site, "runs_out_on", "report", "budgets") == [("2025-11-13",)]


def test_one_that_began_after_the_lakes_last_update_is_not_taken_for_unused(site):
    billing.land(site, row(1, "11-01T12", "11-03T12"))
    site.configure('[[budget]]\naccount = "bio"\ngpu_hours = 5\nsince = 2025-12-01\n')
    assert "the use of the budget of bio is unknown" in run(site, "report", "budgets")[1]
