"""Collects GPU samples in compact columns, and hands them to DuckDB with one row for each GPU and moment."""

from array import array
from math import nan
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from jobtide.lake.sample_files import COLUMNS, STORED
from jobtide.model.samples import MEASURES, GpuSeries

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_GPUS = pa.schema(
    dict.fromkeys(("cluster", "node", "gpu_uuid"), pa.string())
    | dict.fromkeys(("gpu_index", "minor_number", "mig_instance", "slot"), pa.int32())
    | {"is_mig": pa.bool_(), "gpu": pa.int32()}
)
_VALUES = ", ".join(f"nullif({name}, 'nan'::DOUBLE) AS {name}" for name in MEASURES)
_WITHOUT_REPEATS = f"""
SELECT arg_max(gpu, gpu_uuid IS NOT NULL) AS gpu, millis, max(COLUMNS({list(MEASURES)}))
FROM known JOIN gpus USING (gpu) GROUP BY slot, millis ORDER BY slot, millis
"""
_TABLE = f"""
CREATE TABLE incoming AS
WITH known AS (SELECT gpu, millis, {_VALUES} FROM samples)
SELECT
    {", ".join(f"{name}::{kind} AS {name}" for name, kind in COLUMNS.items())},
    $1::VARCHAR AS imports, NULL::{STORED["deliveries"]} AS deliveries
FROM (
    SELECT
        * REPLACE (round(util_percent, 2) AS util_percent, round(sm_active_percent, 2) AS sm_active_percent),
        make_timestamptz(millis * 1000) AS sampled_at,
        DATE '1970-01-01' + (millis // 86400000)::INTEGER AS sampled_on
    FROM ({{}}) JOIN gpus USING (gpu)
)
"""


class SampleBuffer:
    """Each GPU has a number here, because grouping and sorting by its names would take as long as all the rest."""

    def __init__(self) -> None:
        self._slots: dict[tuple[object, ...], dict[str | None, int]] = {}  # by place, and then by UUID
        self._gpus: dict[tuple[object, ...], int] = {}
        self._numbers, self._millis = array("i"), array("q")
        self._values = {name: array("d") for name in MEASURES}
        self._may_repeat = False

    def __len__(self) -> int:
        return len(self._millis)

    def add(self, cluster: str, series: GpuSeries) -> None:
        count, slot = len(series.sampled_at), self._slot(cluster, series)
        self._may_repeat |= len(set(series.sampled_at)) < count
        gpu = cluster, series.node, series.gpu_uuid, series.gpu_index, series.minor_number, series.mig_instance, slot
        self._numbers += array("i", [self._gpus.setdefault((*gpu, series.is_mig), len(self._gpus))]) * count
        self._millis.fromlist(series.sampled_at)
        for name, column in self._values.items():
            values = getattr(series, name) or [nan] * count
            try:
                column.fromlist(values)
            except TypeError:
                column.fromlist([nan if value is None else value for value in values])

    def _slot(self, cluster: str, series: GpuSeries) -> int:
        """Numbers the cards. A series that has no UUID is taken to be of the card that is known at its index."""
        cards = self._slots.setdefault((cluster, series.node, series.gpu_index, series.mig_instance), {})
        uuid = series.gpu_uuid and series.gpu_uuid.lower().removeprefix("gpu-")
        self._may_repeat |= bool(cards)
        if uuid and None in cards:
            cards[uuid] = cards.pop(None)
        return cards.setdefault(uuid, len(self._gpus)) if uuid or not cards else next(iter(cards.values()))

    def store(self, database: "DuckDBPyConnection", import_id: str | None) -> None:
        """Creates the table `incoming`."""
        columns: dict[str, Any] = {"gpu": (pa.int32(), self._numbers), "millis": (pa.int64(), self._millis)}
        columns |= {name: (pa.float64(), column) for name, column in self._values.items()}
        arrays = {
            name: pa.Array.from_buffers(kind, len(self), [None, pa.py_buffer(column)])
            for name, (kind, column) in columns.items()
        }
        database.register("samples", pa.table(arrays))
        rows = [dict(zip(_GPUS.names, (*gpu, number), strict=True)) for gpu, number in self._gpus.items()]
        database.register("gpus", pa.Table.from_pylist(rows, _GPUS))
        # Otherwise the joins may lose the order, on which compression depends.
        database.execute("SET disabled_optimizers = 'join_order,build_side_probe_side'")
        database.execute(_TABLE.format(_WITHOUT_REPEATS if self._may_repeat else "FROM known"), [import_id])
        database.execute("RESET disabled_optimizers")
