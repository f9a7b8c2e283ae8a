"""Snapshots so large that `ingest` reads them from their file a second time, and jobs on thousands of nodes."""

import gzip
import subprocess
from unittest.mock import patch

from jobtide.ingest.scan import LARGE, Sorter
from tests.support import simulation
from tests.support.kit import PROGRAM
from tests.support.simulation import SACCT_HEADER, T0, Attempt

JOBS = [Attempt(number, T0, T0 + 20) for number in range(1, 2201)]


def test_they_are_put_in_order_like_any_others(new_site):
    polls = [simulation.poll(JOBS, at) for at in (T0 + 30, T0 + 10)]
    assert min(map(len, polls)) > LARGE
    text, plain, packed = "Saved polls\n" + "".join(polls), new_site(), new_site()
    plain.ingest(text)
    packed.ingest(packed.write("polls.txt.gz", gzip.compress(text.encode())))
    changes = "SELECT from_state, to_state, count(*) FROM job_events GROUP BY ALL ORDER BY to_state"
    assert plain.values(changes) == [(None, "PENDING", len(JOBS)), ("PENDING", "RUNNING", len(JOBS))]
    assert plain.ids() == packed.ids()


def test_one_that_is_overwritten_meanwhile_is_rejected_and_can_be_given_again(site):
    text = simulation.poll(JOBS, T0 + 10)
    path, add = site.write("poll.txt", text), Sorter.add

    def add_and_overwrite(*arguments):
        add(*arguments)
        path.write_text(simulation.poll(JOBS, T0 + 30))

    with patch.object(Sorter, "add", add_and_overwrite):
        assert "changed while it was being read" in site.ingest(path, status=1).err
    assert site.sql("FROM jobs") == []
    site.ingest(text)
    assert site.values("SELECT state, count(*) FROM jobs GROUP BY 1") == [("PENDING", len(JOBS))]


def test_wide_jobs_take_the_memory_of_a_batch(site):
    jobs = (Attempt(number, T0, T0 + 5, T0 + 9).sacct_row() for number in range(1, 1501))
    text = SACCT_HEADER + "".join(row.replace("cpu01", f"n[{number:04}-9000]") for number, row in enumerate(jobs, 1))
    command = [*PROGRAM, "ingest", site.write("sacct.txt", text), "--tz", "UTC", "--lake", site.lake]
    done = subprocess.run(["prlimit", f"--as={1 << 30}", *command], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    widths = "SELECT sum(width) FROM (SELECT max(len(nodes)) AS width FROM job_events GROUP BY job_id)"
    assert site.values(widths) == [(sum(range(7501, 9001)),)]
