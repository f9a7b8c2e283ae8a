"""Tracks manager runs and their worker churn, using catalog replies and transactions logs.

If both describe one run, whichever is first emits its `seen` and `ended`. The view `manager_logs` pairs them too.
"""

from dataclasses import replace
from typing import Any, ClassVar

import msgspec

from jobtide.changes.context import Context
from jobtide.changes.tracker import Tracker
from jobtide.model.events import millis
from jobtide.model.forgotten import Forgotten
from jobtide.schedulers.workqueue.logs import Log
from jobtide.schedulers.workqueue.records import COUNTERS, LEAVING, Catalog, ManagerRecord
from jobtide.schedulers.workqueue.transactions import Ended, Started, Transaction

STALL_UPDATES = 3  # fresh updates in a row with work waiting and none under way
LIFETIME = 1800  # seconds that a catalog keeps a record without updates, by default
REPORT_INTERVAL = 60  # seconds between a manager's updates, by default
REMEMBERED = 2000  # ended runs
LOG_OPENS = 3  # seconds after a manager's start within which it opens its log


class Run(msgspec.Struct):
    record: ManagerRecord
    at: float  # the time of the last new update
    revision: int = 0
    sources: list[str] = []  # the sources that have listed it
    misses: int = 0
    stuck: int = 0
    state: str = "running"
    cause: str | None = None  # why it ended
    is_unconfirmed: bool = False  # no live source has shown its stall, so that has raised no alert


class Managers(Tracker):
    key: ClassVar = "managers"
    follows: ClassVar = (Catalog, Transaction, *Transaction.__subclasses__())

    runs: dict[str, Run] = {}
    newest: dict[str, float] = {}  # the time of each source's newest reply
    logs: dict[str, Log] = {}

    def observe(self, observation: Catalog | Transaction, context: Context) -> None:
        if isinstance(observation, Catalog):
            self._catalog(observation, context)
        else:
            self._transaction(observation, context)

    def forget(self, forgotten: Forgotten) -> None:
        for run in self.runs.values():
            run.record = run.record.without(forgotten)

    def _transaction(self, line: Transaction, context: Context) -> None:
        log = self._log(line, context)
        if log.cause == "died" and line.micros > log.last:
            log.cause = None  # it did not die; it shares its log file with another manager
            log.announce("resumed", line.micros, context)
        log.last = max(log.last, line.micros)
        if isinstance(line, Started):
            log.forget()  # the file is being read again
            before = line.follows and self.logs.get(_log_name(*line.follows, context))
            if before and not before.cause and before.last < line.micros:
                self._end_log(before, "died", context)
        elif isinstance(line, Ended):
            log.forget()
            if log.cause != "finished":
                self._end_log(log, "finished", context)
        else:
            run = self.runs.get(log.twin or "")
            log.follow(line, run.record.labels["project"] if run else None, context)

    def _log(self, line: Transaction, context: Context) -> Log:
        if line.started is None:
            # After a rotation, the new file continues where the previous one stopped.
            for log in reversed(self.logs.values()):
                same = (log.scheduler, log.pid) == (context.scheduler, line.pid) and log.started <= line.micros
                if same and (log.cause != "finished" or line.micros <= log.last):
                    return log
        started = line.started or line.micros
        if (name := _log_name(line.pid, started, context)) not in self.logs:
            log = self.logs[name] = Log(context.scheduler or "", line.pid, started, line.started is not None)
            twins = [key for key, run in self.runs.items() if _is_same_run(run, log)]
            if len(twins) == 1 and all(other.twin != twins[0] for other in self.logs.values()):
                log.twin = twins[0]
            else:
                log.announce("seen", started, context)
            if len(self.logs) > REMEMBERED:
                del self.logs[min(self.logs, key=lambda other: (other == name, self.logs[other].last))]
        return self.logs[name]

    def _end_log(self, log: Log, cause: str, context: Context) -> None:
        log.cause, run = cause, self.runs.get(log.twin or "")
        if not (run and run.state == "ended" and run.cause == cause):
            log.announce("ended", log.last, context)

    def _catalog(self, catalog: Catalog, context: Context) -> None:
        now = context.observed_at if context.dated else catalog.heard_at
        # The order of records varies between replies.
        for record in sorted(catalog.managers, key=lambda record: record.run):
            self._update(record, now or context.observed_at, context)
        if now is not None and catalog.whole and not context.partial and now >= self.newest.get(context.source, 0):
            self.newest[context.source] = now
            self._expire(catalog, now, context)
        for key in [key for key, run in self.runs.items() if run.state == "ended"][:-REMEMBERED]:
            del self.runs[key]

    def _update(self, record: ManagerRecord, now: float, context: Context) -> None:
        if (run := self.runs.get(record.run)) is None:
            self._begin(record, now, context)
            return
        if context.source not in run.sources:
            run.sources.append(context.source)
        old = run.record
        if _is_older(record, old):
            return
        run.misses = 0
        numbers = record.numbers | {name: old.numbers[name] for name in COUNTERS if record.numbers[name] is None}
        seen_again = (record.heard_at or 0) > run.at and not record.uptime
        if numbers == old.numbers and record.uptime <= old.uptime and not seen_again:
            return  # the same update, served again
        # After a restart, a catalog dates its records from their creation.
        run.at = record.heard_at if record.heard_at and record.heard_at >= run.at else max(now, run.at)
        run.record = msgspec.structs.replace(record, numbers=numbers, uptime=max(record.uptime, old.uptime))
        if run.state == "ended" and not self._successor(run):
            run.state = "running"
            _emit("resumed", run, context, "is listed again")
        _emit_churn(run, old, context)
        self._check_stall(run, old, context)
        is_confirmed = run.is_unconfirmed and context.is_live
        run.is_unconfirmed = run.state == "stalled" and not context.is_live
        if numbers != old.numbers or is_confirmed:
            _emit("sampled", run, context, _progress(record))

    def _begin(self, record: ManagerRecord, now: float, context: Context) -> None:
        run = Run(record, max(record.heard_at or now, record.started_at), sources=[context.source])
        self.runs[record.run] = run
        rivals = [other for other in self.runs.values() if other.record.place == record.place]
        for other in rivals:
            if other.state != "ended" and other.record.started_at < record.started_at:
                self._end(other, context)
        twins = [log for log in self.logs.values() if not log.twin and _is_same_run(run, log)]
        if len(twins) == 1:
            twins[0].twin = record.run
        _emit("sampled" if len(twins) == 1 else "seen", run, context, _progress(record))
        if self._successor(run):
            self._end(run, context)

    def _end(self, run: Run, context: Context) -> None:
        """A clean exit shows only as a last update in which the workers were released."""
        numbers = run.record.numbers
        finished = not numbers["workers"] and numbers["workers_released"] and not numbers["tasks_running"]
        run.state, run.cause = "ended", "finished" if finished else "died" if numbers["workers"] else None
        if not any(log.twin == run.record.run and log.cause for log in self.logs.values()):
            _emit("ended", run, context, f"ended: {run.cause or 'cause unknown'}", cause=run.cause)

    def _successor(self, run: Run) -> bool:
        """Returns whether a later run uses the same port. Such a restart overwrites the catalog's record."""
        place, started_at = run.record.place, run.record.started_at
        return any(other.record.place == place and other.record.started_at > started_at for other in self.runs.values())

    def _expire(self, catalog: Catalog, now: float, context: Context) -> None:
        listed = {record.run for record in catalog.managers}
        for key, run in self.runs.items():
            if key in listed or run.state == "ended" or context.source not in run.sources or now <= run.at:
                continue
            # A server that has just started, or may have, knows only the managers that have reported since then.
            silent = catalog.heard_at is None or catalog.only not in (None, run.record.scheduler)
            empty = silent and now - run.at < LIFETIME
            young = run.at < (catalog.started_at or 0) > now - 2 * REPORT_INTERVAL
            run.misses += not (empty or young)
            if run.misses >= 2:
                self._end(run, context)

    @staticmethod
    def _check_stall(run: Run, old: ManagerRecord, context: Context) -> None:
        numbers = run.record.numbers
        under_way = numbers["tasks_running"] or numbers["tasks_on_workers"]
        stuck = numbers["tasks_waiting"] and numbers["tasks_running"] is not None and not under_way
        if stuck and run.stuck and numbers["tasks_done"] == old.numbers["tasks_done"]:
            run.stuck += 1
        else:
            run.stuck = int(bool(stuck))
        if run.stuck >= STALL_UPDATES and run.state == "running":
            run.state = "stalled"
            cause = "no_worker_fits" if numbers["workers"] else "no_workers"
            _emit("stalled", run, context, f"has {numbers['tasks_waiting']} tasks waiting: {cause}", cause=cause)
        elif run.stuck < 2 and run.state == "stalled":
            run.state = "running"
            _emit("resumed", run, context, "is no longer stalled")


def _is_older(record: ManagerRecord, known: ManagerRecord) -> bool:
    pairs = [(record.numbers[key], known.numbers[key]) for key in ("workers_joined", "workers_removed", "tasks_done")]
    fell = any(new is not None and old is not None and new < old for new, old in pairs)
    return fell or 0 < record.uptime < known.uptime


def _log_name(pid: int, started: int, context: Context) -> str:
    return f"{context.scheduler}/{pid}/{started}"


def _is_same_run(run: Run, log: Log) -> bool:
    delay = log.started / 1e6 - run.record.started_at
    return log.from_start and log.scheduler == run.record.scheduler and 0 <= delay < LOG_OPENS


def _progress(record: ManagerRecord) -> str:
    shown = {"workers": "workers", "tasks_done": "tasks done", "tasks_waiting": "waiting"}
    return "has " + ", ".join(f"{n} {unit}" for name, unit in shown.items() if (n := record.numbers[name]) is not None)


def _emit(change: str, run: Run, context: Context, words: str, cause: str | None = None) -> None:
    record, key = run.record, f"{context.cluster}/{run.record.run}"
    run.revision += 1
    columns: dict[str, Any] = {"run_key": key, "address": record.address, "port": record.port, "cause": cause}
    columns |= {"started_at": millis(record.started_at), "state": run.state, "revision": run.revision}
    update = () if change == "seen" else (record.uptime or int(run.at), list(record.numbers.values()))
    _context_for(record, context).emit(
        f"manager.{change}",
        (key, change, *update),
        key,
        run.at,
        f"manager {record.labels['project']} {words}",
        columns | record.labels | record.numbers,
        inferred=change in ("stalled", "resumed", "ended"),
    )


def _emit_churn(run: Run, old: ManagerRecord, context: Context) -> None:
    """Uses counters, not gauges, because one worker leaving and one joining does not change the worker count."""
    record, key = run.record, f"{context.cluster}/{run.record.run}"

    def rise(name: str) -> int | None:
        new, before = record.numbers[name], old.numbers[name]
        return None if new is None or before is None else new - before

    for change, counter in (("joined", "workers_joined"), ("left", "workers_removed")):
        if quantity := rise(counter):
            # The counts by reason may overlap, and need not add up to the total.
            hints = {name: rise(name) for name in LEAVING} if change == "left" else {}
            named = [name for name, count in hints.items() if count]
            cause = named[0].removeprefix("workers_") if len(named) == 1 and hints[named[0]] == quantity else None
            columns = {"run_key": key, "project": record.labels["project"], "quantity": quantity, "cause": cause}
            _context_for(record, context).emit(
                f"worker.{change}",
                (key, change, record.numbers[counter]),
                key,
                run.at,
                f"{quantity} worker{'s' * (quantity > 1)} {change} {record.labels['project']}",
                columns | hints | {"workers": record.numbers["workers"]},
            )


def _context_for(record: ManagerRecord, context: Context) -> Context:
    """Copies the context, sharing its events, with the record's scheduler. One catalog lists both schedulers."""
    return replace(context, scheduler=record.scheduler)
