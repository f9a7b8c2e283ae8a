"""The descriptor of Work Queue and TaskVine."""

from pathlib import Path

from jobtide.schedulers.descriptor import Scheduler
from jobtide.schedulers.workqueue import catalog, dropouts, managers, preset, transactions, unread

SCHEDULER = Scheduler(
    formats=(
        catalog.JSON_FORMAT,
        catalog.TEXT_FORMAT,
        catalog.HTML_FORMAT,
        transactions.WORK_QUEUE_FORMAT,
        transactions.TASKVINE_FORMAT,
    ),
    unread=unread.UNREAD,
    preset=preset.PRESET,
    trackers=(managers.Managers,),
    enrichers=(dropouts.Dropouts,),
    alert_rules=Path(__file__).with_name("rules.toml"),
)
