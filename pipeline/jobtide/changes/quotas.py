"""Samples limits and fair shares. Their use moves all the time, so only a change that matters gives an event."""

from typing import Any, ClassVar

import msgspec
from msgspec.structs import asdict, replace

from jobtide.changes.context import Context
from jobtide.changes.tracker import Tracker
from jobtide.model.forgotten import Forgotten
from jobtide.model.quotas import FairShare, Holder, Limit, QuotaReport

REPEAT = 7 * 86400  # seconds after which all is announced again, since `keep_events` removes old events
STEP = 0.02  # of a limit, or of a fair share


class Published(msgspec.Struct, array_like=True):
    number: int  # stands for the holder in ids, which hold no login
    holder: Holder
    repeated_at: float = 0
    seen_at: float = 0
    limits: dict[str, Limit] = {}
    share: FairShare | None = None


class Quotas(Tracker):
    key: ClassVar = "quotas"
    follows: ClassVar = (QuotaReport,)
    growing: ClassVar = {"holders": Published}

    holders: dict[str, Published] = {}
    count: int = 0

    def observe(self, report: QuotaReport, context: Context) -> None:
        if not (known := self.holders.get(key := _key(report.holder))):
            self.count += 1
            known = Published(self.count, report.holder)
        if report.as_of < known.seen_at:
            return
        is_due = report.as_of >= known.repeated_at + REPEAT
        lifted = {name: Limit(old.blocks_as, None, None) for name, old in known.limits.items()}
        changed = {
            name: limit
            for name, limit in (lifted | report.limits).items()
            if is_due or _limit_differs(known.limits.get(name), limit)
        }
        for name, limit in changed.items():
            _emit("limit", name, known, report, {"limit_name": name, **asdict(limit)}, context)
        share = report.share if report.share and (is_due or _share_differs(known.share, report.share)) else None
        if share:
            _emit("share", "share", known, report, asdict(share), context)
        if changed or share or is_due:
            limits = {name: limit for name, limit in (known.limits | changed).items() if limit.allowed is not None}
            repeated_at = report.as_of if is_due else known.repeated_at
            self.holders[key] = Published(
                known.number, known.holder, repeated_at, report.as_of, limits, share or known.share
            )

    def forget(self, forgotten: Forgotten) -> None:
        for key, known in list(self.holders.items()):
            if (holder := known.holder.without(forgotten, known.seen_at)) != known.holder:
                del self.holders[key]
                self.holders[_key(holder)] = replace(known, holder=holder)


def _key(holder: Holder) -> str:
    return msgspec.json.encode(holder).decode()


def _limit_differs(old: Limit | None, new: Limit) -> bool:
    if not old or old.allowed != new.allowed or new.allowed is None:
        return True
    before, now = old.used or 0, new.used or 0
    return abs(now - before) > STEP * new.allowed or (before >= new.allowed) != (now >= new.allowed)


def _share_differs(old: FairShare | None, new: FairShare) -> bool:
    if not old or old.shares != new.shares or abs(new.usage - old.usage) > 5 * STEP * max(old.usage, new.usage):
        return True
    fractions = ("allotted_share", "usage_share", "fair_share")
    return any(abs((getattr(old, name) or 0) - (getattr(new, name) or 0)) > STEP for name in fractions)


def _emit(kind: str, name: str, known: Published, report: QuotaReport, own: dict[str, Any], context: Context) -> None:
    holder, entity = report.holder, f"{context.cluster}/{known.number}/{name}"
    place = f"QOS {holder.qos}" if holder.qos else f"account {holder.account}"
    summary = f"{name} of {'a user in ' * bool(holder.user_name)}{place}"
    identity = "quota", entity, round(report.as_of, 3)
    context.emit(f"quota.{kind}_sampled", identity, entity, report.as_of, summary, asdict(holder) | own)
