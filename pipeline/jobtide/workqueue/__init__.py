"""Work Queue and TaskVine, from CCTools."""

from jobtide.workqueue import catalog
from jobtide.workqueue.managers import Managers

FORMATS = (catalog.JSON_FORMAT, catalog.TEXT_FORMAT)
TRACKERS = (Managers,)
