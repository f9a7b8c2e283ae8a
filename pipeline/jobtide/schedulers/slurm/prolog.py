"""Parses the lines that the optional hook in a site's Prolog writes: which GPUs a job was given on a node."""

import re
from collections.abc import Iterator

from jobtide.model.observations import Observation, Placement
from jobtide.parsing.clock import checked_time
from jobtide.parsing.format import Format, Framing, Snapshot, or_rejected
from jobtide.parsing.limits import MAX_DEVICES

_LINE = re.compile(r"slurm-gpus (\d{1,12}) (\d{1,12}) (\d{1,6}) ([\w.-]{1,255}) (\d{1,4}(?:,\d{1,4})*+)")


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    for number, line in enumerate(snapshot.text.split("\n")):
        if line.strip():
            yield from or_rejected(_read, line.strip(), line=number, text=line[:200])


def _read(line: str) -> Iterator[Placement]:
    if not (found := _LINE.fullmatch(line)):
        raise ValueError("expected `slurm-gpus TIME JOB RESTARTS NODE INDICES`, as the hook in the manual writes it")
    at, job_id, restarts, node, listed = found.groups()
    indices = tuple(sorted(set(map(int, listed.split(",")))))
    if len(indices) > MAX_DEVICES:
        raise ValueError(f"past the limit of {MAX_DEVICES:,} devices for one node")
    yield Placement(job_id, checked_time(int(at)), int(restarts), node, indices)


FORMAT = Format("slurm-prolog", "slurm", re.compile(rb"^[ \t]*slurm-gpus \d+ \d+ ", re.MULTILINE), parse, Framing.LOG)
