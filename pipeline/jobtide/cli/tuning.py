"""Settings of the whole process, which the program may make and a library may not."""

import ctypes
import gc
import sys

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


class _NoDataFrames:
    """pyarrow and DuckDB load these wherever they are installed, which takes longer than most commands do."""

    def find_spec(self, name: str, *_: object) -> None:
        if name in ("numpy", "pandas"):
            raise ModuleNotFoundError(name, name=name)


def tune() -> None:
    gc.set_threshold(100_000)  # a poll makes many objects, and no cycles
    sys.meta_path.insert(0, _NoDataFrames())
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        # Otherwise each poll's memory goes back to the kernel, and the next one faults it in again.
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 512 << 20)
