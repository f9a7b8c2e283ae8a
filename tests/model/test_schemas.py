import io
import json
import re

import fastavro
import pytest

from jobtide.alerts.match import TYPES
from jobtide.core.processor import Processor
from jobtide.kafka import codec
from jobtide.model.schemas import ENVELOPE, FAMILIES, history
from jobtide_connectors.capture import Capture
from jobtide_connectors.errors import JobtideError
from jobtide_connectors.wire import CHUNK
from scripts import record_schemas
from tests.support.kit import EXAMPLES, ROOT


def breaks(old, new):
    """What readers of `old` files, or with the `old` schema, would not survive."""
    before, after = ({field["name"]: field for field in schema["fields"]} for schema in (old, new))
    changed = [name for name, field in before.items() if after.get(name, {}).get("type") != field["type"]]
    return changed + [
        name for name, field in after.items() if name not in before and field.get("default", 0) is not None
    ]


@pytest.fixture(scope="module")
def events():
    processor, found = Processor(), []
    for name in ("slurmctld.log", "sacct.txt"):
        found += processor.handle(Capture(kind="snapshot", tz="UTC", data=(EXAMPLES / "slurm" / name).read_bytes()))
    return found


@pytest.mark.parametrize("family", FAMILIES)
def test_schema_is_documented_recorded_and_compatible(family):
    schema = FAMILIES[family].schema
    assert schema["doc"] and all(field["doc"] for field in schema["fields"])
    versions = [old for old in history() if old["name"] == schema["name"]]
    assert codec.prefix(schema) in map(codec.prefix, versions), "run scripts/record_schemas.py"
    assert [breaks(old, schema) for old in versions] == [[]] * len(versions)


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_a_family_begins_with_the_envelope_and_its_schema_names_its_types(family):
    assert list(family.columns.items())[: len(ENVELOPE)] == [(name, FAMILIES["job"].columns[name]) for name in ENVELOPE]
    assert re.findall(rf"{family.name}\.\w+", family.schema["fields"][1]["doc"]) == family.types


def test_every_schema_has_a_family():
    assert {path.stem for path in (ROOT / "schemas").glob("*.avsc")} == FAMILIES.keys()


def test_the_consumers_classes_are_those_of_the_schemas():
    assert record_schemas.CLASSES.read_text() == record_schemas.classes(), "run scripts/record_schemas.py"


def test_rules_know_every_type_that_the_fixtures_give():
    lines = (line for path in (ROOT / "tests" / "fixtures").glob("*/*.events.jsonl") for line in path.open())
    assert {json.loads(line)["type"] for line in lines} - {"sample"} <= TYPES.keys()


def test_no_family_is_dropped():
    assert {old["name"] for old in history()} == {family.schema["name"] for family in FAMILIES.values()}


def test_what_counts_as_a_break():
    fields = FAMILIES["node"].schema["fields"]
    optional = {"name": "x", "type": ["null", "long"], "default": None}
    assert not breaks({"fields": fields}, {"fields": [*fields, optional]})
    for changed in (fields[1:], [fields[0] | {"type": "long"}, *fields[1:]], [*fields, {"name": "x", "type": "long"}]):
        assert breaks({"fields": fields}, {"fields": changed})


def test_the_fingerprint_is_that_of_the_avro_specification():
    # The specification's test suite gives 7195948357588979594 for "null"; the wire has it little-endian.
    assert codec.prefix("null") == b"\xc3\x01" + (7195948357588979594).to_bytes(8, "little")


def test_events_can_be_read_with_the_published_schema_alone(events):
    for event in events:
        schema = FAMILIES[event["type"].partition(".")[0]].schema
        assert event.keys() <= {field["name"] for field in schema["fields"]}
        read = fastavro.schemaless_reader(io.BytesIO(codec.encode(event)[10:]), schema)
        assert (read["summary"], read["occurred_at"].timestamp() * 1000) == (event["summary"], event["occurred_at"])


def test_an_oversized_event_still_fits_a_broker(events):
    job = next(event for event in events if event["type"] == "job.seen")
    encoded = codec.encode(job | {"name": "x" * CHUNK, "nodes": ["node00001"] * 100_000})
    assert len(encoded) < CHUNK and codec.decode(encoded)["event_id"] == job["event_id"]


def test_an_event_of_a_newer_schema_stops_the_reader_and_is_not_dropped():
    with pytest.raises(JobtideError, match="upgrade"):
        codec.decode(b"\xc3\x01" + bytes(30))
