"""What an audit asks HTCondor: the total run time of each job that has left the queue."""

from collections.abc import Iterator

from jobtide.schedulers.accounting import Accounting, Booked
from jobtide_connectors.poll import Answer, Poll, Run, Span

_ATTRIBUTES = (
    *("ClusterId", "ProcId", "JobStartDate", "EnteredCurrentStatus", "int(RemoteWallClockTime)"),
    "ifThenElse(JobUniverse == 5 && NumShadowStarts == 1, CpusProvisioned, undefined)",
)
# Scheduler, grid and local jobs hold no slot of the pool, and a routed job's time is that of its copy.
_IN_A_SLOT = "JobStartDate > 0 && !member(JobUniverse, {7, 9, 12})"


class _EndingsPoll(Poll):
    def __init__(self, run: Run) -> None:
        self._run = run

    async def poll(self, now: float, span: Span) -> Answer:
        # A job that stayed in the queue after its end is written late, with an old time.
        stop = f'EnteredCurrentStatus < {span.since - 600} && unparse(LeaveJobInQueue) == "false"'
        within = f"EnteredCurrentStatus >= {span.since} && EnteredCurrentStatus <= {span.until} && {_IN_A_SLOT}"
        limits = "-scanlimit", "2000000000", "-since", stop, "-constraint", within
        is_routed = "RoutedToJobId =!= undefined"
        return Answer(await self._run(["condor_history", *limits, "-af", *_ATTRIBUTES, is_routed]))


def _read(output: str, span: Span) -> Iterator[Booked]:
    for line in output.splitlines():
        cluster, proc, start, end, total, cpus, is_routed = line.split()
        # The total of a job that began earlier includes runs that are not compared.
        is_comparable = total.isdecimal() and is_routed == "false" and (int(start) >= span.since or cpus.isdecimal())
        seconds = int(total) if is_comparable else None
        if seconds is not None and int(start) + seconds < span.since:
            seconds = None  # it was held after its run, and removed later
        count = int(cpus) if cpus.isdecimal() else None
        yield Booked(f"{cluster}.{proc}", None, int(start), int(end), seconds, count, None)


ACCOUNTING = Accounting(
    _EndingsPoll, _read, needs="accounting", tolerance=10, counts_suspension=True, lists_requeues=False
)
