"""Forgets people, and searches all that a folder stores for what is left of them."""

import re
import sqlite3
from contextlib import closing, suppress

import fastavro
import pyarrow.parquet as pq
import zstandard

from tests.support.kit import jobtide


def forget(site, user, status=0):
    where = ("--config", site.config) if site.config.exists() else ("--lake", site.lake)
    result = jobtide("forget", user, "--yes", *where)
    assert result.status == status, result.err
    return found[0] if (found := re.search(r"u-[0-9a-f]{16}", result.out)) else result.err


def unpacked(data, depth=3):
    """The bytes, and the content of each zstd stream that starts anywhere in them."""
    yield data
    for found in re.finditer(re.escape(zstandard.FRAME_HEADER), data if depth else b""):
        with suppress(zstandard.ZstdError):
            yield from unpacked(
                zstandard.ZstdDecompressor().decompressobj().decompress(data[found.start() :]), depth - 1
            )


def contents(path):
    if not path.stat().st_size:
        return
    if path.suffix == ".parquet":
        yield repr(pq.ParquetFile(path).read().to_pylist()).encode()
    elif path.suffix == ".avro":
        with path.open("rb") as file:
            yield repr(list(fastavro.reader(file))).encode()
    else:
        yield from unpacked(path.read_bytes())
    if path.suffix == ".sqlite":
        with closing(sqlite3.connect(path, timeout=60)) as database:
            for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
                cells = (cell for row in database.execute(f"SELECT * FROM {table}") for cell in row)
                yield from (part for cell in cells if isinstance(cell, bytes) for part in unpacked(cell))


def traces(folder, *texts):
    """Each text that is left, by the folder or file at the top that holds it."""
    files = [path for path in folder.rglob("*") if path.is_file()]
    return {
        (path.relative_to(folder).parts[0], text)
        for path in files
        for content in contents(path)
        for text in texts
        if text.encode() in content
    }
