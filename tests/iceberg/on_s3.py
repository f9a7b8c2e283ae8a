"""A pipeline that publishes to SeaweedFS. It runs in a network namespace, because SeaweedFS opens many ports."""

import json
import random
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import polars
from pyarrow.fs import S3FileSystem
from pyiceberg.exceptions import NoSuchTableError

from tests.support.iceberg import assert_same, table
from tests.support.kit import Site, jobtide, wait_for
from tests.support.simulation import T0, history, polls, sacct

ENDPOINT, KEY, SECRET = "http://127.0.0.1:8333", "jobtide", "hunter2hunter2"
CONFIG = f"""
flush = "1s"
[[source]]
name = "polls"
tail = "spool/*"
tz = "UTC"
[iceberg]
every = "2s"
catalog_files = {{ "s3.secret-access-key" = "secret" }}
[iceberg.catalog]
type = "sql"
uri = "sqlite:///catalog.db"
warehouse = "s3://bucket/jobtide"
s3 = {{ endpoint = "{ENDPOINT}", region = "us-east-1", access-key-id = "{KEY}" }}
"""


def start_store(folder):
    login = {
        "name": KEY,
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin", "Read", "Write"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [login]}))
    options = "-s3 -s3.config=s3.json -ip=127.0.0.1 -dir=. -master.volumeSizeLimitMB=64 -volume.max=30"
    with (folder / "weed.log").open("w") as log:
        store = subprocess.Popen(["weed", "server", *options.split()], cwd=folder, stdout=log, stderr=log)
    files = S3FileSystem(
        access_key=KEY, secret_key=SECRET, endpoint_override=ENDPOINT, region="us-east-1", allow_bucket_creation=True
    )

    def takes_files():
        with suppress(OSError):
            files.create_dir("bucket")
            with files.open_output_stream("bucket/probe") as probe:
                probe.write(b"probe")
            return True

    wait_for(takes_files, 120)
    return store


def published_jobs(site):
    with suppress(NoSuchTableError):
        return table(site, "jobs").scan().count()


def main(folder):
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    site, jobs = Site(folder / "site").configure(CONFIG), history(random.Random(2), 30)
    store = start_store(folder)
    site.write("secret", SECRET)
    site.ingest(polls(jobs, 0, 200))
    running = site.start()
    wait_for(lambda: (site.folder / "catalog.db").exists() and published_jobs(site), 240)

    store.send_signal(signal.SIGSTOP)  # a store that hangs is worse than one that refuses
    site.write("spool/1", polls(jobs, 400, 700))
    wait_for(lambda: site.sql(f"FROM job_events WHERE epoch(observed_at) = {T0 + 700}"))
    site.stop(running)
    store.send_signal(signal.SIGCONT)

    site.ingest(sacct(jobs))
    site.write("secret", "wrong" + SECRET)
    refused = jobtide("publish", "--config", site.config)
    assert refused.status == 1 and "cannot publish to Iceberg" in refused.err and SECRET not in refused.err
    site.write("secret", SECRET)
    site.run_until_idle()
    assert_same(site)
    hours = sum((job.end - job.start) * job.gpu_count for job in jobs if job.start) / 3600
    allocations = polars.scan_iceberg(table(site, "gpu_allocations"), reader_override="pyiceberg").collect()
    assert abs(allocations["gpu_hours"].sum() - hours) < 1e-9 and published_jobs(site) == len(jobs)
    assert SECRET not in site.log.read_text()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
