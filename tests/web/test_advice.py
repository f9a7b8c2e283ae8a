"""The page's answers about waste and waiting."""

from tests.analysis.test_efficiency import history
from tests.support.pages import Screens
from tests.support.simulation import T0, Attempt, polls


def test_each_user_gets_advice_about_their_own_jobs(site):
    site.ingest(history(*[{}] * 12, *[{"user_name": "bo", "name": "gromacs"}] * 12))
    own, everyones = (Screens(site, user).text("waste") for user in ("ann", None))
    assert "vasp_std uses 5% of 64 CPUs; ask for 4 CPUs, 12G of memory" in own and "gromacs" not in own
    assert "gromacs uses 5%" in everyones and "backtest" not in everyones.lower()


def test_a_user_is_told_of_the_jobs_ahead_without_seeing_them(site):
    site.ingest(polls([Attempt(1, T0, user="bo", name="theirs"), Attempt(2, T0 + 100)], 200))
    text = Screens(site, "ana").text("job?id=2")
    assert "When it may start Estimate the scheduler expects it to start at 2025-03-01" in text
    assert "10 min after the last poll Ahead 1 eligible job" in text
    assert "theirs" not in text
