"""Turns an attempt into its row of the table `jobs`, and a row back into an attempt."""

from jobtide.changes.attempt import Attempt, Holding, Record
from jobtide.changes.context import Context
from jobtide.model.events import millis
from jobtide.model.observations import UNLIMITED, Allocation, Detail, JobFacts, JobReport, Rank, Share, Usage
from jobtide.model.rows import LONGEST, Row
from jobtide.model.states import ENDED, stage


def row_of(attempt: Attempt, record: Record, context: Context) -> Row:
    start, end = record["started_at"], record["ended_at"]
    if start and end and end - start > LONGEST * 1000:
        start = None  # one source may give the start, and another the end
    ran, current = _seconds(start, end), attempt.current
    return record | {
        "cluster": context.cluster,
        "scheduler": attempt.scheduler or context.scheduler,
        "state": record["to_state"],
        "started_at": start,
        "wait_seconds": _seconds(record["submitted_at"], start),
        "eligible_wait_seconds": _seconds(record["eligible_at"], start),
        "run_seconds": record["elapsed_seconds"] if ran is None else max(ran - (record["suspended_seconds"] or 0), 0),
        "queued_at": millis(attempt.queued_at),
        "last_seen_at": millis(attempt.seen_at),
        "sources": attempt.sources,
        "listed_by": attempt.listed_by if end is None else None,
        "is_presumed": attempt.is_presumed if end is None else None,
        "former_run_keys": attempt.former_run_keys or None,
        "gres": [_share(holding) for holding in attempt.holdings] or None,
        "gres_detail": int(attempt.allocation.detail) if attempt.allocation else None,
        "source_rank": int(current.rank),
        "revision": attempt.revision,
        "version": attempt.version,
        "changed_at": millis(context.observed_at),
        "stated_seconds": current.stated_seconds,
        "stated_cpu_seconds": current.stated_cpu_seconds,
        "shares_cpus": any(report.shares_cpus for report in attempt.reports) or None,
        "listed_running_at": millis(attempt.listed_running_at),
    }


def attempt_of(row: Row) -> Attempt:
    """The row becomes one report, slightly older than its own time so that any real report of its kind wins."""
    values = {name: row[name] // 1000 if name.endswith("_at") and row[name] else row[name] for name in row}
    state, seen_at = row["state"], row["last_seen_at"] / 1000
    report = JobReport(row["job_id"], Rank(row["source_rank"]), (values["ended_at"] or seen_at) - 0.5, _facts(values))
    report.state, report.native_state, report.reason = state, row["native_state"], row["reason"]
    report.submitted_at, report.provisional = values["submitted_at"], row["provisional"]
    # A provisional row may have the submit time of a later attempt.
    report.queued_at = None if row["provisional"] or not row["submitted_at"] else values["queued_at"]
    began_at = min(values["queued_at"], int(seen_at))
    attempt = Attempt(row["run_key"], row["job_id"], values["submitted_at"], began_at, row["provisional"])
    if row["inferred"]:
        report.state = "RUNNING" if row["started_at"] or row["nodes"] else "PENDING"
        attempt.inferred_endings[state] = values["ended_at"] or seen_at + 1
    attempt.reports, attempt.state, attempt.emitted_changes = [report], state, {state, report.state or state}
    attempt.number, attempt.requeued, attempt.queued_at = row["attempt"], row["attempt"] > 0, row["queued_at"] / 1000
    attempt.seen_at, attempt.active_at = seen_at, 0 if stage(report.state) == ENDED and row["ended_at"] else seen_at
    attempt.revision, attempt.version, attempt.ended_by = row["revision"], row["version"], row["ended_by"]
    attempt.sources, attempt.former_run_keys = tuple(row["sources"] or ()), tuple(row["former_run_keys"] or ())
    usage = Usage(*map(row.get, Usage.__struct_fields__))
    attempt.usage, attempt.is_restored = usage if usage != Usage() else None, True
    attempt.scheduler = row["scheduler"]
    # The rows of an older release lack these.
    report.stated_seconds, report.stated_cpu_seconds = row.get("stated_seconds"), row.get("stated_cpu_seconds")
    report.shares_cpus, attempt.polled_running_at = bool(row.get("shares_cpus")), values.get("listed_running_at") or 0
    attempt.listed_by, attempt.is_presumed = tuple(row.get("listed_by") or ()), bool(row.get("is_presumed"))
    if row["gres"]:
        _restore_holdings(attempt, row)
    return attempt


def _seconds(since: int | None, until: int | None) -> int | None:
    """Two sources may disagree by seconds, which must not make a duration negative."""
    return None if since is None or until is None else max(until - since, 0) // 1000


def _share(holding: Holding) -> Row:
    share = holding.share
    held = {"name": share.name, "type": share.type, "node": share.node, "quantity": share.quantity}
    return held | {
        "released_at": millis(holding.released_at),
        "inferred": holding.inferred,
        "indices": share.indices,
        "ids": share.ids,
    }


def _facts(values: Row) -> JobFacts:
    facts = JobFacts(**{name: values[name] for name in JobFacts.__struct_fields__ if name in values})
    facts.display_id = None if facts.display_id == values["job_id"] else facts.display_id
    facts.nodes = None if facts.nodes is None else tuple(facts.nodes)
    facts.time_limit_seconds = UNLIMITED if values["time_unlimited"] else facts.time_limit_seconds
    facts.elapsed_seconds = None if facts.started_at and facts.ended_at else values["run_seconds"]
    facts.ended_at = None if values["inferred"] else facts.ended_at
    return facts


def _restore_holdings(attempt: Attempt, row: Row) -> None:
    holder, started_at = (row["user_name"], row["account"]), attempt.facts.started_at
    for each in row["gres"]:
        indices, ids = (None if each[name] is None else tuple(each[name]) for name in ("indices", "ids"))
        share = Share(each["name"], each["type"], each["quantity"], each["node"], indices, ids)
        released_at = each["released_at"] and each["released_at"] / 1000
        attempt.holdings.append(Holding(share, holder, started_at, released_at, each["inferred"]))
    # A job that shrank has released some shares early, and they are no longer part of its allocation.
    ends = (None, attempt.facts.ended_at)
    last = max(attempt.holdings, key=lambda holding: (holding.released_at in ends, holding.released_at or 0))
    shares = tuple(holding.share for holding in attempt.holdings if holding.released_at == last.released_at)
    attempt.allocation, report = Allocation(Detail(row["gres_detail"]), shares), attempt.reports[0]
    attempt.allocation_grade = row["gres_detail"], shares[0].node is not None, report.rank, report.as_of
    if last.inferred and last.released_at:
        attempt.active_at = last.released_at
