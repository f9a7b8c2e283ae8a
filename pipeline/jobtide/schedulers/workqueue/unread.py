"""The ordinary outputs of CCTools that jobtide has no parser for."""

from jobtide.parsing.format import UnreadOutput

UNREAD = (
    UnreadOutput(
        rb"^PROJECT +HOST +PORT +WAITING ", "the table of work_queue_status or vine_status", "their option -l"
    ),
    UnreadOutput(rb'"total_tasks_running"\s*:', "a list of workers", "`work_queue_status -l` or `vine_status -l`"),
    UnreadOutput(rb"^# *timestamp workers_connected ", "a manager's performance log", "its transactions log"),
)
