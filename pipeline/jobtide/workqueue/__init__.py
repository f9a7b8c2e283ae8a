"""Work Queue and TaskVine, from CCTools."""

from jobtide.workqueue import catalog, transactions
from jobtide.workqueue.managers import Managers

FORMATS = (
    catalog.JSON_FORMAT,
    catalog.TEXT_FORMAT,
    catalog.HTML_FORMAT,
    transactions.WORK_QUEUE_FORMAT,
    transactions.TASKVINE_FORMAT,
)
TRACKERS = (Managers,)
