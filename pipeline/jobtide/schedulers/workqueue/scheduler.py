"""The descriptor of Work Queue and TaskVine, with the ordinary outputs that jobtide does not read."""

from pathlib import Path

from jobtide.parsing.format import UnreadOutput
from jobtide.schedulers.descriptor import Scheduler
from jobtide.schedulers.workqueue import catalog, dropouts, managers, preset, transactions

_UNREAD = (
    UnreadOutput(
        rb"^PROJECT +HOST +PORT +WAITING ", "the table of work_queue_status or vine_status", "their option -l"
    ),
    UnreadOutput(rb'"total_tasks_running"\s*:', "a list of workers", "`work_queue_status -l` or `vine_status -l`"),
    UnreadOutput(rb"^# *timestamp workers_connected ", "a manager's performance log", "its transactions log"),
)

SCHEDULER = Scheduler(
    formats=(
        catalog.JSON_FORMAT,
        catalog.TEXT_FORMAT,
        catalog.HTML_FORMAT,
        transactions.WORK_QUEUE_FORMAT,
        transactions.TASKVINE_FORMAT,
    ),
    unread=_UNREAD,
    preset=preset.PRESET,
    trackers=(managers.Managers,),
    enrichers=(dropouts.Dropouts,),
    alert_rules=Path(__file__).with_name("rules.toml"),
)
