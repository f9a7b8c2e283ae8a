"""Job states, and reasons for waiting. Slurm's names are used for every scheduler."""

from typing import NamedTuple

STARTED = {"CONFIGURING", "RUNNING", "SUSPENDED"}
FINAL = {
    *("COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "NODE_FAIL", "PREEMPTED"),
    *("BOOT_FAIL", "DEADLINE", "OUT_OF_MEMORY", "REQUEUED", "RESIZING", "REVOKED", "UNKNOWN"),
}
MAY_BE_RERUN = {"PREEMPTED", "NODE_FAIL"}
CONTINUED = {"REQUEUED", "RESIZING", *MAY_BE_RERUN}  # endings that another attempt may follow at once
NONE, WAITING, ACTIVE, ENDING, ENDED = range(5)
_STAGES = {"PENDING": WAITING, "COMPLETING": ENDING} | dict.fromkeys(STARTED, ACTIVE) | dict.fromkeys(FINAL, ENDED)
# Holds, which only a person can lift.
BLOCKING_REASONS = ("JobHeld", "JobHold", "DependencyNeverSatisfied", "job_requeued_in_held", "launch_failed")
# While it waits for one of these, a job is not eligible to start.
INELIGIBLE_REASONS = (*BLOCKING_REASONS, "Dependency", "BeginTime")
ORDINARY_REASONS = ("Priority", "Resources", "Nodes_required_for_job_are_DOWN")  # the last means Resources


class Outage(NamedTuple):
    node_states: tuple[str, ...]
    noticed_within: int  # seconds after the job's end by which the outage must have begun


# The endings that a node's outage causes. A poll may show the outage late, but a requeue has other causes too.
KILLED_BY_OUTAGE = {
    "NODE_FAIL": Outage(("DOWN", "DRAIN", "OFF"), 300),
    "BOOT_FAIL": Outage(("DOWN", "DRAIN"), 300),
    "REQUEUED": Outage(("DOWN",), 2),
}


def kind_of_wait(reason: str | None) -> str:
    """Returns the reason without the details after its comma, or "" for a job that just waits its turn."""
    kind = (reason or "").partition(",")[0]
    return "" if kind in ORDINARY_REASONS else kind


def stage(state: str | None) -> int:
    """An attempt passes through the stages in order, and never goes back."""
    return _STAGES[state] if state else NONE
