"""Made-up records in which to plant faults, and the command that should find them."""

import json

from tests.support.kit import jobtide
from tests.support.node_simulation import node_poll
from tests.support.simulation import T0, clock, iso

HOUR = 3600
HEADER = "JobID|JobIDRaw|JobName|User|Account|Partition|State|Submit|Start|End|Suspended|NodeList|AllocTRES"


def job(number, start, end, node="g1", *, cpus=4, gpus=0, state="COMPLETED", wait=1, suspended=0, t0=T0, **named):
    """A row of sacct. Times are hours after `t0`."""
    times = (None if hours is None else t0 + round(hours * HOUR) for hours in (start - wait, start, end))
    who = named.get("user", "ana"), named.get("account", "physics"), named.get("partition", "gpu")
    tres = f"cpu={cpus}" + (f",gres/gpu={gpus}" if gpus else "")
    cells = (named.get("shown", number), number, "fold", *who, state, *map(iso, times), clock(suspended * HOUR))
    return "|".join(map(str, (*cells, node, tres))) + "\n"


def accounting(*rows, more="", without=None):
    table = [line.split("|") for line in (f"{HEADER}{more}\n", *rows)]
    kept = [place for place, name in enumerate(table[0]) if name != without]
    return "".join("|".join(cells[place] for place in kept) for cells in table)


def nodes(*names, at=T0 - HOUR):
    """Each has 32 CPUs and 4 GPUs."""
    return node_poll(dict.fromkeys(names), at)


def audit(site, *options):
    where = ("--config", site.config) if site.config.exists() else ("--lake", site.lake)
    result = jobtide("audit", *where, "--output", "json", *options)
    assert result.out, result.err
    findings = json.loads(result.out)
    assert result.status == bool(findings) and all(each["what_to_do"] for each in findings)
    return findings


def found(site, *options):
    """Each finding's check, jobs, CPU-hours and GPU-hours."""
    return [
        (each["check"], sorted(each["jobs"]), each["cpu_hours"], each["gpu_hours"]) for each in audit(site, *options)
    ]


def booked(number, start, end, account="physics", tres="cpu=4"):
    """A row of sacct as the audit asks for it."""
    start, end = T0 + start * HOUR, T0 + end * HOUR
    return f"{number}|COMPLETED|{start - HOUR}|{start}|{end}|{end - start}|{tres}|{account}\n"


def stand_in_slurm(site, *rows):
    scripts = {"sacct": f"printf '{''.join(rows)}'", "sacctmgr": "echo PurgeJobAfter = NONE", "scontrol": "true"}
    for name, script in scripts.items():
        site.write(f"bin/{name}", f"#!/bin/sh\n{script}\n").chmod(0o755)
    site.configure(f'[[source]]\nname = "s"\npreset = "slurm"\nskip = ["queue"]\nenv.PATH = "{site.folder}/bin"\n')
