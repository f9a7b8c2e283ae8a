"""Process-wide performance settings. Only jobtide's own processes apply them, because a library must not."""

import ctypes
import gc
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_ON_THE_HEAP = 32 << 20  # the highest threshold that glibc takes
_mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda *_: None)


class _NoDataFrames:
    """Blocks numpy and pandas. pyarrow and DuckDB import them if installed, which takes longer than most commands."""

    def find_spec(self, name: str, *_: object) -> None:
        if name in ("numpy", "pandas"):
            raise ModuleNotFoundError(name, name=name)


def tune() -> None:
    gc.set_threshold(100_000)  # a poll makes many objects, and no cycles
    sys.meta_path.insert(0, _NoDataFrames())
    # Otherwise each poll's memory goes back to the kernel, and the next one faults it in again.
    _mallopt(_M_MMAP_THRESHOLD, _ON_THE_HEAP)
    _mallopt(_M_TRIM_THRESHOLD, 2 * _ON_THE_HEAP)


def expect_snapshots(size: int) -> None:
    """Keeps the memory of very large snapshots on the heap too. This is not the default: it adds 20% to the peak."""
    if size > _ON_THE_HEAP:
        _mallopt(_M_MMAP_MAX, 0)
        _mallopt(_M_TRIM_THRESHOLD, min(4 * size, 1 << 30))
