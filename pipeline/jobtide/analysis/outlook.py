"""What the lake can say about when a waiting job will start."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from jobtide.analysis.forecast import LOOKBACK, Wait, forecast
from jobtide.lake.layout import Lake
from jobtide.model.observations import JobReport
from jobtide.model.states import INELIGIBLE_REASONS
from jobtide.queries.accounts import Tree
from jobtide.queries.scope import Fetch, Row, Scope, Sql
from jobtide.schedulers.dialect import Dialect
from jobtide.schedulers.folders import BY_NAME
from jobtide.wording import counted, duration, stamp

FRESH = 900  # seconds for which a poll's estimate and priorities count
# An array counts once, by its first task. A job that waits in several partitions is in each.
_OTHERS = f"""
SELECT
    greatest(epoch(least(coalesce(started_at, counted_until), $now) - waits_since), 0) AS seconds,
    coalesce(started_at <= $now, false) AS is_over, cpus, gpus, time_limit_seconds
FROM (SELECT *, greatest(eligible_at, queued_at) AS waits_since FROM job_spans WHERE may_reach(ended_at, $since))
WHERE $cluster AND $partition AND waits_since BETWEEN $since AND $now AND submitted_at IS NOT NULL AND run_key <> $key
    AND (started_at IS NOT NULL OR (NOT ran AND $is_eligible))
QUALIFY row_number() OVER (PARTITION BY coalesce(array_job_id, run_key), queued_at ORDER BY started_at) = 1
ORDER BY waits_since DESC LIMIT {LOOKBACK}
"""
_AHEAD = """
SELECT sum(tasks) AS jobs, sum(gpus * tasks) AS gpus, sum(cpus * tasks) AS cpus
FROM (SELECT *, coalesce(task_count, 1) AS tasks FROM job_spans)
WHERE $cluster AND $partition AND ended_at IS NULL AND outcome = 'waiting' AND $is_eligible
    AND (greatest(eligible_at, queued_at), len(job_id), job_id) < ($waits_since, len($id), $id)
"""
_BLOCKING = """
FROM quota_spans
WHERE $cluster AND blocks_as = $reason AND ended_at IS NULL AND allowed IS NOT NULL
    AND coalesce(lower(account) IN $accounts, true) AND coalesce(user_name = $owner, user_name IS NULL)
    AND (user_name IS NULL OR coalesce(lower(account) = $own_account, true))
    AND coalesce(qos = $qos, true) AND (partition IS NULL OR $partition)
ORDER BY used / allowed DESC NULLS LAST, limit_name, account LIMIT 1
"""
# A job that a limit or its own request keeps back does not move up with the queue.
_OUT_OF_LINE: tuple[str, ...] = (*INELIGIBLE_REASONS, "Assoc", "QOS", "Max", "Partition", "Invalid", "BadConstraints")
_OUT_OF_LINE += ("JobArrayTaskLimit",)
_IS_ELIGIBLE = Sql(f"NOT regexp_matches(coalesce(reason, ''), '^({'|'.join(_OUT_OF_LINE)})')")


def outlook(fetch: Fetch, job: Row, lake: Lake | None) -> Iterator[tuple[str, str]]:
    """Yields the names and the details of steps, as of the last news of the job."""
    from jobtide.analysis.last_poll import waiting_jobs  # it loads the parsers, which no other question needs

    now, began = job["counted_until"], max(job["eligible_at"] or job["queued_at"], job["queued_at"])
    partitions = job["partition"].split(",") if job["partition"] else ()
    scope = Scope(now - timedelta(90), cluster=job["cluster"], partitions=partitions)
    if limit := _blocking_limit(fetch, scope, job):
        yield "limit", limit
    polled = waiting_jobs(lake, job["cluster"], _listing_sources(fetch, job)) if lake else []
    own = next((each for each in polled if each.job_id == job["job_id"] and each.as_of > now.timestamp() - FRESH), None)
    if own and own.expected_start and own.expected_start >= own.as_of:
        at, after = datetime.fromtimestamp(own.expected_start, UTC), duration(own.expected_start - own.as_of)
        yield "estimate", f"the scheduler expects it to start at {stamp(at)}, {after} after the last poll"
    if (job["reason"] or "").startswith(_OUT_OF_LINE):
        yield "forecast", f"none, as it cannot start while it waits for {job['reason']}"
        return
    where = job["partition"] or job["cluster"]
    if own and own.priority:
        yield "ahead", _ahead(_with_higher_priority(job, own, polled), f"ahead by priority in {where}")
    else:
        [ahead] = fetch(scope.fill(_AHEAD, waits_since=began, id=job["job_id"], is_eligible=_IS_ELIGIBLE))
        yield "ahead", _ahead(ahead, f"waited longer in {where}") + "; priorities may change the order"
    others = [Wait(**row) for row in fetch(scope.fill(_OTHERS, now=now, key=job["run_key"], is_eligible=_IS_ELIGIBLE))]
    waited = max((now - began).total_seconds(), 0)
    if found := forecast(Wait(waited, False, job["cpus"], job["gpus"], job["time_limit_seconds"]), others):
        like = f"going by {counted(found.jobs, 'like job')} that had waited {duration(waited)}"
        median, bound = duration(found.median), duration(found.bound)
        yield "forecast", f"half start within another {median}, and 90% within {bound}, {like}"
    else:
        yield "forecast", f"none, as too few jobs have started after waiting {duration(waited)}"


def _blocking_limit(fetch: Fetch, scope: Scope, job: Row) -> str | None:
    """Of the limits that give the job's reason, the fullest is the likeliest."""
    reason = re.sub("limit|(?<=mem)ory|(?<=wall)duration", "", (job["reason"] or "").lower())
    if not reason.startswith(("assoc", "qos", "max")):
        return None
    tree = Tree.load(fetch, ())
    doubt = "; no tree is known, so it may be a limit of an account above" * (
        reason.startswith("assocgrp") and not tree.accounts
    )
    lineage = [name.lower() for name in tree.lineage(job["cluster"], job["account"] or "")]
    names = {"reason": reason, "own_account": lineage[0], "owner": job["user_name"], "qos": job["qos"]}
    for limit in fetch(scope.fill(_BLOCKING, accounts=lineage, **names)):
        whose = [
            limit["user_name"],
            limit["account"] and f"account {limit['account']}",
            limit["qos"] and f"QOS {limit['qos']}",
        ]
        use = "" if limit["used"] is None else f", and {limit['used']:,.0f} in use since {stamp(limit['began_at'])}"
        return f"{limit['limit_name']} of {' in '.join(filter(None, whose))} is {limit['allowed']:,.0f}{use}{doubt}"
    return None


def _listing_sources(fetch: Fetch, job: Row) -> list[str]:
    query = "SELECT unnest(listed_by) AS source FROM stored_jobs WHERE ended_at IS NULL AND run_key = $key"
    return [row["source"] for row in fetch(Scope().fill(query, key=job["run_key"]))]


def _with_higher_priority(job: Row, own: JobReport, polled: list[JobReport]) -> Row:
    """Of two jobs with one priority, the earlier goes first."""

    def place(report: JobReport) -> tuple[int, int, int, str]:
        return -(report.priority or 0), report.submitted_at or 0, len(report.job_id), report.job_id

    partitions, ids = set((job["partition"] or "").split(",")), BY_NAME.get(job["scheduler"], Dialect()).ids
    ahead = [
        (each.facts, ids.task_count(each.facts.display_id or each.job_id) or 1)
        for each in polled
        if place(each) < place(own)
        and not (each.reason or "").startswith(_OUT_OF_LINE)
        and not partitions.isdisjoint((each.facts.partition or "").split(","))
    ]
    sizes = {name: sum((getattr(facts, name) or 0) * tasks for facts, tasks in ahead) for name in ("cpus", "gpus")}
    return {"jobs": sum(tasks for _, tasks in ahead), **sizes}


def _ahead(ahead: Row, how: str) -> str:
    if not ahead["jobs"]:
        return f"no eligible job {how}"
    sizes = [counted(ahead[name], unit) for name, unit in (("cpus", "CPU"), ("gpus", "GPU")) if ahead[name]]
    return f"{counted(ahead['jobs'], 'eligible job')} {how}" + (f", for {' and '.join(sizes)}" if sizes else "")
