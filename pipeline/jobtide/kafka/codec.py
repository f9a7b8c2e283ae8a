"""Encodes and decodes events and GPU samples, in Avro's single-object encoding or in Confluent's format."""

import io
from collections.abc import Iterable, Mapping
from typing import Any

import fastavro
import msgspec
from fastavro.schema import fingerprint, to_parsing_canonical_form

from jobtide.model import samples
from jobtide.model.events import Event, family_of
from jobtide.model.samples import GpuSeries
from jobtide.model.schemas import FAMILIES, Schema, history
from jobtide_connectors.errors import JobtideError
from jobtide_connectors.wire import CHUNK

MARKER = b"\xc3\x01"
HEADER = "jobtide.schema"  # names the schema of a Confluent-format value, so that jobtide needs no registry to read it
Headers = Iterable[tuple[str, bytes | None]]


def prefix(schema: Schema) -> bytes:
    return MARKER + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))


def _plain(schema: Any) -> Any:
    """Removes logical types, so that times stay in milliseconds, as the core produces them."""
    if isinstance(schema, list):
        return [_plain(item) for item in schema]
    if isinstance(schema, dict):
        return schema["type"] if "logicalType" in schema else {key: _plain(value) for key, value in schema.items()}
    return schema


_WRITERS = {name: (prefix(each.schema), fastavro.parse_schema(_plain(each.schema))) for name, each in FAMILIES.items()}
_READERS = {prefix(schema): fastavro.parse_schema(_plain(schema)) for schema in history()}
_SAMPLE_PREFIX, _SAMPLE_SCHEMA = prefix(samples.schema()), fastavro.parse_schema(_plain(samples.schema()))
# The samples' first schema had 12 fields, and later ones only append to them.
_FIELDS = samples.schema()["fields"]
_VERSIONS = [samples.schema() | {"fields": _FIELDS[:count]} for count in range(12, len(_FIELDS) + 1)]
_SAMPLE_READERS = {prefix(schema): fastavro.parse_schema(_plain(schema)) for schema in _VERSIONS}


def encode(event: Event) -> bytes:
    start, schema = _WRITERS[family_of(event)]
    out = io.BytesIO()
    out.write(start)
    fastavro.schemaless_writer(out, schema, event, disable_tuple_notation=True)
    return out.getvalue() if out.tell() <= CHUNK else encode({name: _clip(value) for name, value in event.items()})


def for_registry(data: bytes, schema_id: int) -> tuple[bytes, list[tuple[str, bytes]]]:
    """Converts an encoded event to Confluent's format. Returns the value and the headers of its message."""
    return b"\0" + schema_id.to_bytes(4, "big") + data[10:], [(HEADER, data[2:10].hex().encode())]


def identity(data: bytes) -> bytes:
    """Returns the bytes of an encoded event that hold its id, which is the first field and 32 digits long."""
    return (data[10:] if data.startswith(MARKER) else data[5:])[:33]


def decode(data: bytes, headers: Headers = ()) -> Event:
    """Raises ValueError if the data is not an event, and JobtideError if reading it needs a newer jobtide."""
    event = _record(data, headers, _READERS, "an event")
    if not isinstance(event, dict) or family_of(event) not in FAMILIES:
        raise ValueError("an event of no known family")
    return event


def encode_samples(cluster: str, series: GpuSeries) -> bytes:
    out = io.BytesIO()
    out.write(_SAMPLE_PREFIX)
    fastavro.schemaless_writer(out, _SAMPLE_SCHEMA, msgspec.structs.asdict(series) | {"cluster": cluster})
    return out.getvalue()


def decode_samples(data: bytes, headers: Headers = ()) -> tuple[str, GpuSeries]:
    """Returns the cluster and the samples. It raises the same errors as `decode`."""
    record = _record(data, headers, _SAMPLE_READERS, "a message of GPU samples")
    cluster, series = record.pop("cluster"), GpuSeries(**record)
    series.check()
    return cluster, series


def _record(data: bytes, headers: Headers, schemas: Mapping[bytes, Any], what: str) -> Any:
    if data.startswith(b"\0") and len(named := bytes.fromhex((dict(headers).get(HEADER) or b"").decode())) == 8:
        data = MARKER + named + data[5:]
    if not data.startswith(MARKER) or len(data) < 10:
        raise ValueError("not in Avro's single-object encoding")
    if (schema := schemas.get(data[:10])) is None:
        raise JobtideError(f"{what} has the unknown schema {data[2:10].hex()}: upgrade this jobtide")
    try:
        return fastavro.schemaless_reader(io.BytesIO(data[10:]), schema)
    except (EOFError, IndexError, OverflowError, MemoryError) as error:
        raise ValueError("damaged Avro") from error


def _clip(value: object) -> object:
    """Shortens a value, so that an event too large for the broker does not stop the stream."""
    if isinstance(value, str):
        return value[:4096]
    return None if isinstance(value, list | tuple) and len(value) > 1000 else value
