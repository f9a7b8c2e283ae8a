"""Job states. Slurm's names are used for every scheduler."""

STARTED = {"CONFIGURING", "RUNNING", "SUSPENDED"}
FINAL = {
    *("COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "NODE_FAIL", "PREEMPTED"),
    *("BOOT_FAIL", "DEADLINE", "OUT_OF_MEMORY", "REQUEUED", "RESIZING", "UNKNOWN"),
}
CONTINUED = {"REQUEUED", "RESIZING", "PREEMPTED", "NODE_FAIL"}  # endings that another attempt may follow at once
NONE, WAITING, ACTIVE, ENDING, ENDED = range(5)
_STAGES = {"PENDING": WAITING, "COMPLETING": ENDING} | dict.fromkeys(STARTED, ACTIVE) | dict.fromkeys(FINAL, ENDED)
# Holds, which only a person can lift.
BLOCKING_REASONS = ("JobHeld", "JobHold", "DependencyNeverSatisfied", "job_requeued_in_held", "launch_failed")
# While it waits for one of these, a job is not eligible to start.
INELIGIBLE_REASONS = (*BLOCKING_REASONS, "Dependency", "BeginTime")
_ORDINARY_REASONS = {"", "Priority", "Resources", "Nodes_required_for_job_are_DOWN"}  # the last means Resources


def kind_of_wait(reason: str | None) -> str:
    """Returns the reason without the details after its comma, or "" for a job that just waits its turn.

    The macro `kind_of_wait` in the views is the same rule.
    """
    kind = (reason or "").partition(",")[0]
    return "" if kind in _ORDINARY_REASONS else kind


def stage(state: str | None) -> int:
    """An attempt passes through the stages in order, and never goes back."""
    return _STAGES[state] if state else NONE
