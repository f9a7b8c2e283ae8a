"""Lines of nodes' logs on their way to the lake. In a spool and on Kafka, a message is a small Parquet file."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from jobtide.config.settings import Config
from jobtide.erasure.log_erasure import hider
from jobtide.lake import log_writer
from jobtide.lake.layout import Lake
from jobtide.lake.log_writer import LogWriter
from jobtide.logs.reader import LINES
from jobtide.service.counters import Counters
from jobtide_connectors.wire import CHUNK, Message


def packed(lines: pa.RecordBatch, import_id: str | None = None) -> Iterator[Message]:
    if not len(lines):
        return
    log_writer.write(out := pa.BufferOutputStream(), lines.select(LINES.names))
    if len(value := out.getvalue()) <= CHUNK:
        headers = {"cluster": lines["cluster"][0].as_py()} | ({"import_id": import_id} if import_id else {})
        yield Message(headers, value.to_pybytes())
    else:
        size = max(len(lines) * CHUNK // len(value) * 3 // 4, 1)
        for start in range(0, len(lines), size):
            yield from packed(lines.slice(start, size), import_id)


class Landing:
    """Stores messages in the lake. Only the process that holds its writer's lock may have one."""

    def __init__(self, config: Config, counters: Counters) -> None:
        self._config, self._lake, self._counters = config, Lake(config.lake), counters
        self._folder, self._writers = self._lake.scratch("log lines"), dict[str | None, LogWriter]()

    def add(self, message: Message) -> None:
        try:
            lines = _unpacked(message.value)
        except (ValueError, KeyError, OSError, pa.ArrowException) as error:
            return self._counters.notice(f"skipped a message that holds no log lines ({str(error)[:100]})")
        import_id = message.headers.get("import_id", "")
        if (name := import_id if import_id.isalnum() else None) not in self._writers:
            self._writers[name] = LogWriter(self._folder / str(len(self._writers)), name)
        return self._writers[name].add(lines, object())  # any message may come twice

    def flush(self) -> None:
        for writer in self._writers.values():
            self._counters.log_lines["landed"] += writer.commit(
                self._lake, partial(hider, self._lake, self._config.pseudonym_key)
            )
        self._writers.clear()


def _unpacked(value: bytes) -> pa.RecordBatch:
    table = pq.ParquetFile(pa.BufferReader(value)).read().select(LINES.names).cast(LINES)
    lines = pa.record_batch([column.combine_chunks() for column in table.columns], LINES)
    if any(lines[name].null_count for name in ("cluster", "node", "logged_at", "message")):
        raise ValueError("a line lacks its cluster, node, time or text")
    return lines
