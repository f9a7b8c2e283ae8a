"""Things going wrong on a cluster, in Slurm's words."""

from tests.support.simulation import SACCT_HEADER, T0, Attempt, captured, iso


def node_listing(**nodes):
    """Each node is None where it is up, or else its state, the reason and since when."""
    records = []
    for name, fault in nodes.items():
        state, reason = (fault[0], f"   Reason={fault[1]} [root@{iso(fault[2])}]\n") if fault else ("IDLE", "")
        records.append(
            f"NodeName={name} Arch=x86_64 CoresPerSocket=4\n   CPUAlloc=0 CPUTot=8 CPULoad=0.00\n   Gres=(null)\n"
            f"   State={state} ThreadsPerCore=1 TmpDisk=0 Weight=1 Owner=N/A MCS_label=N/A\n   Partitions=cpu\n"
            f"   CfgTRES=cpu=8,mem=16000M,billing=8\n   AllocTRES=\n   CapWatts=n/a\n   CurrentWatts=0 AveWatts=0\n"
            f"   ExtSensorsJoules=n/s ExtSensorsWatts=0 ExtSensorsTemp=n/s\n{reason}\n"
        )
    return "".join(records)


def node_poll(at, **nodes):
    return captured(at) + node_listing(**nodes)


def failed(job_id, at, user="ana", node="cpu01", gpu=None, outcome="FAILED", **more):
    """A job that runs for 40 s and ends at `at`."""
    return Attempt(job_id, at - 45, at - 40, at, outcome, user=user, gpus={node: [] if gpu is None else [gpu]}, **more)


def failing_array(tasks, start=T0, seconds=600, outcome="FAILED"):
    """Array 100, as sacct prints it."""
    jobs = [
        failed(100 + task, start + task * seconds // tasks, node=f"n{task % 50}", outcome=outcome)
        for task in range(tasks)
    ]
    rows = (job.sacct_row().partition("\n")[0].partition("|")[2] for job in jobs)
    return SACCT_HEADER + "".join(f"100_{task}|{row}\n" for task, row in enumerate(rows))
