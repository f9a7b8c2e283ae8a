"""The preset's occasional request for the tree of accounts."""

import logging
import re

from jobtide.schedulers.slurm import sacctmgr
from jobtide_connectors.errors import JobtideError
from jobtide_connectors.poll import Run

EVERY = 60  # accounting polls
log = logging.getLogger("jobtide")


class AccountsPoll:
    """It is part of the accounting source. A failure loses no job, so it is logged, and is not a failed poll."""

    def __init__(self, run: Run) -> None:
        self._run, self._polls_left = run, 0

    async def when_due(self) -> dict[str, bytes]:
        self._polls_left -= 1
        if self._polls_left >= 0:
            return {}
        self._polls_left = EVERY - 1
        try:
            settings = await self._run(("scontrol", "show", "config"))
            if not (cluster := re.search(rb"^ClusterName += *([\w.-]+)", settings, re.MULTILINE)):
                raise JobtideError("`scontrol show config` gives no ClusterName")
            request = ("sacctmgr", "--parsable2", "--readonly", "show", "account", "withassoc")
            return {
                sacctmgr.FORMAT.name: await self._run((*request, f"cluster={cluster[1].decode()}", sacctmgr.COLUMNS))
            }
        except JobtideError as error:
            log.warning("the tree of accounts could not be read, and will be tried again later: %s", error)
            return {}
