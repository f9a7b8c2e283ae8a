"""Made-up output of PBS and Maui."""

import time

TIMES = "epoch(submitted_at)::BIGINT, epoch(started_at)::BIGINT, epoch(ended_at)::BIGINT"
T = 1772438400  # Mon Mar 2 08:00:00 2026 UTC


def record(kind, at, job="1", **attributes):
    stamp = time.strftime("%m/%d/%Y %H:%M:%S", time.gmtime(T + at))
    times = {name: T + value for name, value in attributes.items() if name in ("ctime", "start", "end") and value}
    items = " ".join(f"{name.replace('__', '.')}={value}" for name, value in (attributes | times).items())
    return f"{stamp};{kind};{job}.srv.example.org;{items}\n"


def run(kind, at, start, **more):
    given = {"exec_host": "g1/0-3", "exec_gpus": "g1-gpu/1+g1-gpu/0", "Resource_List__walltime": "01:00:00"}
    return record(kind, at, **({"user": "ana", "queue": "batch", "ctime": 1, "start": start} | given | more))


def showq(captured, active=(), idle=(), note=""):
    header = "JOBNAME USERNAME STATE PROC {} {}\n\n"
    return (
        (f"captured {captured}\n" if captured else "")
        + f"ACTIVE JOBS--------------------\n{header.format('REMAINING', 'STARTTIME')}"
        + "".join(f"{job} ana Running 4 00:59:00 {at}\n" for job, at in active)
        + f"\nIDLE JOBS----------------------\n{header.format('WCLIMIT', 'QUEUETIME')}"
        + "".join(f"{job} ana Idle 4 1:00:00 {at}\n" for job, at in idle)
        + f"\nBLOCKED JOBS----------------\n{header.format('WCLIMIT', 'QUEUETIME')}"
        + f"\nTotal Jobs: {len(active) + len(idle)}   Active Jobs: {len(active)}\n{note}"
    )


def stats(job, submitted, started, ended, state="Completed", command="run.sh"):
    return (
        f"{job} 0 4 ana chem 3600 {state} [batch:1] {submitted} {started} {started} {ended} [NONE] [NONE] [NONE] >= 0M"
        f" >= 0M [NONE] {submitted} 4 0 [NONE]:DEFAULT [NONE] lab {command} [NONE] 0 0.00 DEFAULT 2 500M 0M 0M 0"
        " 2140000000 n1:n2 base [NONE] [NONE] [DEFAULT] [NONE] [NONE]\n"
    )
