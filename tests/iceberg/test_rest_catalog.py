"""Publishing through a REST catalog that is built on Iceberg's Java library, as most sites' are."""

import random
import shutil
import socket
import subprocess

import pytest

from jobtide.iceberg import tables
from scripts.kafka import free_port, maven_jars
from tests.support import billing, gpus
from tests.support.erasure import forget, traces
from tests.support.iceberg import assert_same, publish, table
from tests.support.kit import ROOT, unavailable, wait_for
from tests.support.simulation import T0, Attempt, history, polls, sacct

pytestmark = pytest.mark.long


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def site(site):
    if not (shutil.which("javac") and shutil.which("mvn")):
        unavailable("the REST catalog needs a JDK and Maven")
    jars, port = maven_jars("org.apache.iceberg", "iceberg-core", "1.9.2"), free_port()
    command = [
        "java",
        "-cp",
        f"{jars}/*",
        ROOT / "tests/labs/RestCatalog.java",
        str(port),
        f"file://{site.folder}/warehouse",
    ]
    with subprocess.Popen(command) as server:
        try:
            wait_for(lambda: is_listening(port), 120)
            yield site.configure(
                f'[[rate]]\ngpu_hour = 2\n[iceberg]\ncatalog = {{ type = "rest", uri = "http://127.0.0.1:{port}" }}'
            )
        finally:
            server.terminate()


def test_every_table_equals_the_lakes_through_changes_upkeep_and_erasure(site):
    jobs = history(random.Random(1), 12)
    site.ingest(polls(jobs, 0, 200, 400), gpus.pages(gpus.readings("g1", 0, 0, 600, 50)))
    publish(site)
    assert_same(site)
    site.ingest(sacct(jobs))
    billing.run(site, "statement", "close", "2025-03")
    for number in range(2 * tables.KEPT_COMMITS + 2):
        site.ingest(sacct([Attempt(number + 1, T0, T0 + 1, T0 + 2, user="zelda")]))
        publish(site)
    assert_same(site)
    assert len(table(site, "jobs").snapshots()) <= 2 * tables.KEPT_COMMITS
    forget(site, "zelda")
    assert_same(site)
    assert not traces(site.folder / "warehouse", "zelda")
