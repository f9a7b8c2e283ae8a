"""Made-up accounting for tests of charges, and the commands that read it."""

import csv
import io
from decimal import Decimal

from tests.support.kit import jobtide

HEADER = "JobID|User|Account|Partition|State|Submit|Start|End|NodeList|AllocTRES\n"


def row(job, start, end, tres="cpu=4,gres/gpu=2", account="bio", user="ann", state="COMPLETED", partition="gpu"):
    """Times are in 2025, as in 11-30T22, and may go on to minutes and seconds."""
    start, end = (f"2025-{time}{':00:00'[len(time) - 8 :]}" if time else "Unknown" for time in (start, end))
    return f"{job}|{user}|{account}|{partition}|{state}|{start}|{start}|{end}|g[1-2]|{tres}\n"


def land(site, *rows, options=()):
    site.ingest(HEADER + "".join(rows), options=("--tz", "UTC", *options))


def run(site, *arguments, status=0):
    """Returns the rows as printed in CSV, and the warnings."""
    result = jobtide(*arguments, "--config", site.config, "--output", "csv")
    assert result.status == status, result.err
    return list(csv.DictReader(io.StringIO(result.out))), result.err


def columns(site, names, *arguments):
    return [tuple(each[name] for name in names.split()) for each in run(site, *arguments)[0]]


def total(rows):
    return sum(Decimal(each["charge"] or 0) for each in rows)
