"""Moves from embedded mode to Kafka. The workers continue from the lake's state, so no event is emitted twice."""

import logging
import sqlite3
from contextlib import closing

from jobtide.core.processor import Processor
from jobtide.lake.layout import Lake
from jobtide.lake.writer import SAVED_LIKE
from jobtide.runtime.pipeline import STATE
from jobtide_connectors import clock
from jobtide_connectors.capture import Capture
from jobtide_connectors.database import is_damage, is_emptied
from jobtide_connectors.spool import Spool

_DONE = "handed over"  # stored among the spool's positions, with an empty source name
log = logging.getLogger("jobtide")


def hand_over(lake: Lake, spool: Spool) -> None:
    """Sends the state once, and only if no Kafka sink has written to the lake. Otherwise the state is out of date."""
    if _DONE in spool.positions("") or not lake.ledger.exists() or is_emptied(lake.ledger):
        return
    try:
        with closing(sqlite3.connect(lake.ledger, timeout=60)) as ledger:
            names = {name for (name,) in ledger.execute("SELECT name FROM saved")}
            checkpoints = dict(ledger.execute(SAVED_LIKE, [STATE]))
    except sqlite3.DatabaseError as error:
        if is_damage(error):
            return  # the sink reports it, and rebuilds it
        raise
    if checkpoints and not any(name.startswith("offsets/") for name in names):
        now, states = clock.now(), Processor(*checkpoints.values()).by_cluster()
        captures = [Capture(kind="state", cluster=name, read_at=now, data=state) for name, state in states]
        spool.put_first(captures, {_DONE: b""})
        log.info("handing the lake's state over to Kafka")
