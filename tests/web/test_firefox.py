"""The page in Firefox. The other tests use Chromium."""

from tests.support.browsing import TOKEN, firefox, serving
from tests.support.kit import EXAMPLES, wait_for
from tests.support.simulation import T0, Attempt, sacct

DRAWN = "document.querySelector('#offline[hidden]') && !document.querySelector('.chart:not(:has(.main-svg))')"


def test_screens_are_drawn_fit_the_window_and_follow_the_lake(site):
    site.ingest(EXAMPLES / "slurm", EXAMPLES / "workqueue")
    with firefox() as send:

        def holds(condition):
            return send("/execute/sync", script=f"return Boolean({condition})", args=[])

        with serving(site.lake) as address:
            send("/window/rect", width=500, height=800)
            for path in (f"?token={TOKEN}", "queue", "gpus", "job?id=26", "nodes", "workers", "report", "jobs?q=late"):
                send("/url", url=address + path)
                wait_for(lambda: holds(DRAWN))
                assert holds("document.documentElement.scrollWidth <= innerWidth"), path
            site.ingest(sacct([Attempt(900, T0, T0, T0 + 60, name="latecomer")]))
            wait_for(lambda: holds("document.querySelector('#jobs').innerText.includes('latecomer')"))
        wait_for(lambda: holds("!document.querySelector('#offline').hidden"))
