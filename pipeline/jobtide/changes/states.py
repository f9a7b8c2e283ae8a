"""Job states, which are Slurm's names for every scheduler."""

STARTED = {"CONFIGURING", "RUNNING", "SUSPENDED"}
FINAL = {
    *("COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "NODE_FAIL", "PREEMPTED"),
    *("BOOT_FAIL", "DEADLINE", "OUT_OF_MEMORY", "REQUEUED", "RESIZING", "UNKNOWN"),
}
NONE, WAITING, ACTIVE, ENDING, ENDED = range(5)
_STAGES = {"PENDING": WAITING, "COMPLETING": ENDING} | dict.fromkeys(STARTED, ACTIVE) | dict.fromkeys(FINAL, ENDED)
# Other reasons for waiting come and go with every pass of the scheduler.
BLOCKING_REASONS = ("JobHeld", "JobHold", "DependencyNeverSatisfied", "job_requeued_in_held", "launch_failed")


def stage(state: str | None) -> int:
    """An attempt passes through the stages in order, and never goes back."""
    return _STAGES[state] if state else NONE
