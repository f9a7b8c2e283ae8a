"""Emits events for changes in an attempt's GPUs and other generic resources since they were last published.

Only the end of the attempt releases them. Their absence from a record does not, as the record may be truncated.
"""

from math import inf

from msgspec.structs import replace

from jobtide.changes.attempt import Attempt, Holding, Record
from jobtide.changes.context import Context
from jobtide.model.events import millis
from jobtide.model.observations import Detail, Share
from jobtide.model.states import STARTED

_JOB_COLUMNS = ("run_key", "job_id", "attempt", "display_id", "user_name", "account")


def publish_gres(attempt: Attempt, record: Record, context: Context) -> None:
    if not (allocation := attempt.allocation):
        return
    published = {_key(holding.share): holding for holding in attempt.holdings}
    terms = (record["user_name"], record["account"]), attempt.facts.started_at, *_release(attempt, record)
    wanted = {_key(share): Holding(share, *terms) for share in allocation.shares}
    gone = [holding for key, holding in published.items() if key not in wanted]
    replaced: dict[str, Holding] = {}

    def emit(change: str, holding: Holding) -> None:
        _emit(change, holding, attempt, record, context)

    shrunk_at = attempt.allocation_grade[-1]
    for holding in gone:
        is_exact = holding.share.indices is not None and allocation.detail == Detail.PER_NODE
        if is_exact and shrunk_at > (holding.allocated_at or 0):
            # The job shrank.
            if (holding.released_at or inf) > shrunk_at:
                change = "released" if holding.released_at is None else "updated"
                emit(change, holding := replace(holding, released_at=shrunk_at, inferred=False))
            wanted[_key(holding.share)] = published[_key(holding.share)] = holding
        else:
            replaced[holding.share.name] = holding
            emit("updated", replace(holding, share=replace(holding.share, quantity=0)))
    for key, holding in wanted.items():
        was = published.get(key) or replaced.get(holding.share.name)
        if was is None or (was.released_at is not None and holding.released_at is None):
            was = replace(holding, released_at=None, inferred=False)
            emit("allocated", was)
        if was.released_at is None and holding.released_at is not None:
            was = holding
            emit("released", holding)
        if was != holding:
            emit("updated", holding)
    attempt.holdings = list(wanted.values())


def _key(share: Share) -> tuple[str | None, str, str | None]:
    return share.node, share.name, share.type


def _release(attempt: Attempt, record: Record) -> tuple[float | None, bool]:
    """Returns when the attempt released its resources, and whether that time is inferred."""
    facts = attempt.facts
    if record["ended_at"] is not None:
        return record["ended_at"] // 1000, facts.ended_at is None
    if record["to_state"] in STARTED:
        return None, False
    # The attempt is billed up to the last moment at which it was seen to hold them.
    return max(attempt.active_at, facts.started_at or 0), True


def _emit(change: str, holding: Holding, attempt: Attempt, record: Record, context: Context) -> None:
    share = holding.share
    assert attempt.allocation
    if change == "updated":
        identity: tuple[object, ...] = attempt.update_identity("gres")
    else:
        identity = attempt.identity(change, *_key(share))
    at = holding.allocated_at if change == "allocated" else holding.released_at
    what = f"{share.quantity} {share.name}{f':{share.type}' if share.type else ''}"
    where = f" on {share.node}" if share.node else ""
    which = f" [{','.join(map(str, devices))}]" if (devices := share.indices or share.ids) else ""
    columns = {name: record[name] for name in _JOB_COLUMNS} | attempt.precedence()
    columns |= {
        "node": share.node,
        "gres_name": share.name,
        "gres_type": share.type,
        "quantity": share.quantity,
        "indices": share.indices,
        "device_ids": share.ids,
        "detail": int(attempt.allocation.detail),
        "allocated_at": millis(holding.allocated_at),
        "released_at": millis(holding.released_at),
    }
    summary = f"job {record['display_id']} {change} {what}{where}{which}"
    occurred_at = at or attempt.seen_at or context.observed_at
    context.emit(f"gres.{change}", identity, attempt.run_key, occurred_at, summary, columns, inferred=holding.inferred)
