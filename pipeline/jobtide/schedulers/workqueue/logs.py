"""Tracks one manager's workers and tasks using its transactions log."""

from typing import Any

import msgspec

from jobtide.changes.context import Context
from jobtide.schedulers.workqueue.transactions import Connected, Disconnected, Dispatched, Done, Queued, Transaction

RECENT_ENDINGS = 1000  # Work Queue may log one cancellation twice


class Task(msgspec.Struct, array_like=True):
    category: str | None = None
    submitted: int | None = None
    started: int | None = None
    worker_id: str | None = None
    attempts: int | None = None


class Log(msgspec.Struct):
    """Times are in microseconds."""

    scheduler: str
    pid: int
    started: int
    from_start: bool  # if false, `started` is only the time of the first line that was read
    last: int = 0
    cause: str | None = None  # why it ended
    twin: str | None = None  # the key of the same run in a catalog
    revision: int = 0
    workers: dict[str, str] = {}  # ids by address
    tasks: dict[int, Task] = {}
    ended: dict[int, None] = {}

    def key(self, context: Context) -> str:
        return f"{context.cluster}/{self.scheduler}/pid-{self.pid}/{self.started}"

    @property
    def started_at(self) -> int | None:
        return self.started // 1000 if self.from_start else None

    def forget(self) -> None:
        self.workers, self.tasks, self.ended = {}, {}, {}

    def follow(self, line: Transaction, project: str | None, context: Context) -> None:
        if isinstance(line, Connected):
            self.workers[line.address] = line.worker_id
            self._worker("connected", line, line.worker_id, None, project, context)
        elif isinstance(line, Disconnected):
            self.workers = {address: known for address, known in self.workers.items() if known != line.worker_id}
            self._worker("disconnected", line, line.worker_id, line.cause, project, context)
        elif isinstance(line, Queued):
            first = Task(submitted=line.micros, attempts=0) if self.from_start else Task()
            task = self.tasks.setdefault(line.task_id, first)
            task.category, task.started, task.worker_id = line.category, None, None
        elif isinstance(line, Dispatched):
            task = self.tasks.setdefault(line.task_id, Task())
            task.started, task.attempts = line.micros, None if task.attempts is None else task.attempts + 1
            task.worker_id = self.workers.get(line.worker) if ":" in line.worker else line.worker
        elif isinstance(line, Done) and (line.task_id in self.tasks or line.task_id not in self.ended):
            self._task(line, self.tasks.pop(line.task_id, Task()), project, context)
            self.ended[line.task_id] = None
            if len(self.ended) > RECENT_ENDINGS:
                del self.ended[next(iter(self.ended))]

    def _worker(
        self, change: str, line: Transaction, worker_id: str, cause: str | None, project: str | None, context: Context
    ) -> None:
        summary = f"{worker_id} {change}" + (f": {cause}" if cause else "")
        columns = {"project": project, "quantity": 1, "cause": cause, "worker_id": worker_id}
        self._emit(f"worker.{change}", line, worker_id, summary, columns, context)

    def _task(self, line: Done, task: Task, project: str | None, context: Context) -> None:
        code = None if line.result.startswith("CANCEL") else line.exit_code
        columns = {
            "project": project,
            "task_id": line.task_id,
            "category": task.category,
            "result": line.result,
            "exit_code": line.exit_code,
            "succeeded": line.result == "SUCCESS" and line.exit_code == 0,
            "worker_id": task.worker_id,
            "attempts": task.attempts,
            "submitted_at": task.submitted and task.submitted // 1000,
            "started_at": task.started and task.started // 1000,
        }
        summary = f"task {line.task_id} ended: {line.result}" + (f", exit code {code}" if code else "")
        self._emit("task.ended", line, line.task_id, summary, columns, context)

    def _emit(
        self, kind: str, line: Transaction, subject: object, summary: str, columns: dict[str, Any], context: Context
    ) -> None:
        # The id depends only on the line, so that a copy of the log without its beginning creates no duplicates.
        identity = (context.cluster, kind, line.pid, line.micros, subject)
        key = self.key(context)
        context.emit(
            kind, identity, key, line.time, summary, columns | {"run_key": key, "run_started_at": self.started_at}
        )

    def announce(self, change: str, micros: int, context: Context) -> None:
        self.revision += 1
        key, words = self.key(context), f"ended: {self.cause}" if self.cause else "runs"
        columns = {"run_key": key, "pid": self.pid, "started_at": self.started_at, "revision": self.revision}
        context.emit(
            f"manager.{change}",
            (key, change, self.cause, micros),
            key,
            micros / 1e6,
            f"manager with pid {self.pid} {words}",
            columns | {"state": "ended" if self.cause else "running", "cause": self.cause},
            inferred=self.cause == "died" or change == "resumed",
        )
