"""Writes examples/simulated-gpus/: made-up GPU samples for the jobs of the Slurm recording."""

import gzip
import tempfile
from pathlib import Path
from random import Random

from tests.support import gpus
from tests.support.kit import EXAMPLES, Site

GPUS = {"gpu01": 4, "gpu02": 2}
HELD = "SELECT node, gpu_index, account, epoch(allocated_at), epoch(released_at) FROM gpu_allocations"


def simulated(held):
    """Jobs of the account physics use only the first GPU of each node."""
    random, first, last = Random(1), min(row[3] for row in held), max(row[4] for row in held)
    for node, gpu in ((node, gpu) for node, count in GPUS.items() for gpu in range(count)):
        for at in range(int(first) - 2, int(last) + 2):
            accounts = [row[2] for row in held if row[:2] == (node, gpu) and row[3] < at <= row[4]]
            util = random.randint(70, 98) if accounts and (gpu == 0 or accounts != ["physics"]) else 0
            yield gpus.Reading(node, gpu, at, util, 30_000 if util else 4, 60 + 3 * util)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        (site := Site(Path(folder))).ingest(EXAMPLES / "slurm")
        reply = gpus.reply(simulated(site.values(HELD)))
    (EXAMPLES / "simulated-gpus").mkdir(exist_ok=True)
    (EXAMPLES / "simulated-gpus" / "query_range.json.gz").write_bytes(gzip.compress(reply.encode(), mtime=0))
