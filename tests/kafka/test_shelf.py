"""A worker remembers the jobs that have left its memory: through its changelog, or else through the sink's lake."""

import sys

import msgspec
import pytest
import zstandard
from aiokafka.admin import RecordsToDelete

from jobtide.kafka import topics
from tests.support.kafka import TAIL, records, using
from tests.support.kit import jobtide
from tests.support.simulation import T0, Attempt, controller_log, polls, sacct

SMALL_CACHE = [
    sys.executable,
    "-c",
    "import jobtide.changes.job_store as store; store.CACHE = 1; import jobtide.__main__",
]
JOBS = [Attempt(n, T0 + n, T0 + 50, T0 + 3650, gpus={"g": [n]}, user="zelda") for n in range(1, 6)]
BILL = "SELECT count(*), count(gpu_index), sum(gpu_hours) FROM gpu_allocations"


def run(site, name, text):
    site.write(f"spool/{name}", text)
    site.run_until_idle(program=SMALL_CACHE)


def test_a_new_worker_meets_shelved_jobs_and_sends_no_event_twice(site, kafka, broker):
    run(site.configure(TAIL, kafka), "a", polls(JOBS, 60, 3660) + polls([], 4000, 4030, 4060))
    assert records(broker, topics.shelf_topic(broker))
    run(site, "b", controller_log(JOBS))
    run(site, "c", sacct(JOBS))
    assert site.values(BILL) == [(5, 5, 5)] and site.types().count("job.seen") == 5
    assert len(records(broker, topics.event_topic(broker, "job"))) == len(site.events("--type", "job"))


@pytest.mark.parametrize("lost", [("shelf",), ("shelf", "state")], ids=str)
def test_a_worker_whose_changelog_is_lost_gets_the_jobs_back_from_the_lake(site, kafka, broker, lost):
    run(site.configure(TAIL, kafka), "a", polls(JOBS, 60, 3660) + polls([], 4000, 4030, 4060))

    async def lose(admin):
        await admin.delete_topics([getattr(topics, f"{name}_topic")(broker) for name in lost])
        await admin.delete_records({place: RecordsToDelete(-1) for place in await broker.partitions(broker.raw_topic)})

    using(broker.admin, lose)
    run(site, "b", sacct(JOBS))
    assert site.values(BILL) == [(5, 5, 5)]
    assert site.values("SELECT count(*), count(max_rss_bytes) FROM jobs") == [(5, 5)]


def test_forget_takes_a_person_off_the_shelf_and_out_of_its_changelog(site, kafka, broker):
    def shelved():
        compacted = {record.key: record.value for record in records(broker, topics.shelf_topic(broker))}
        return repr([msgspec.msgpack.decode(zstandard.decompress(value[1:])) for value in compacted.values() if value])

    run(site.configure(TAIL, kafka), "a", sacct(JOBS))
    assert "zelda" in shelved()
    assert jobtide("forget", "zelda", "--yes", "--config", site.config).status == 0
    run(site, "b", controller_log(JOBS))
    [(pseudonym, count)] = site.values("SELECT user_name, count(*) FROM jobs GROUP BY 1")
    assert "zelda" not in shelved() and pseudonym in shelved() and count == 5


def test_a_row_that_is_larger_than_a_message_arrives_whole(site, kafka, broker):
    wide = {f"n{n**3 % 99991:05}x{n:03}": [0] for n in range(300)}
    small = "import jobtide.kafka.rows as rows; rows.CHUNK = 500; import jobtide.__main__"
    site.configure(TAIL, kafka).write("spool/a", polls([Attempt(1, T0, T0, gpus=wide)], 60))
    site.run_until_idle(program=[sys.executable, "-c", small])
    assert len(records(broker, topics.row_topic(broker))) > 4
    assert site.values("SELECT node FROM gpu_allocations ORDER BY 1") == [(node,) for node in sorted(wide)]
