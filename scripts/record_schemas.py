"""Run after a schema has changed.

Adds it to schemas/history.jsonl, so that events written with it stay readable, and rewrites the consumers' classes.
"""

import json
from pathlib import Path

from jobtide.model.schemas import ENVELOPE, FAMILIES, FOLDER, Column, history

SCHEMAS = [family.schema for family in FAMILIES.values()]
CLASSES = Path(__file__).resolve().parent.parent / "pipeline" / "jobtide" / "consumer" / "events.py"
TOP = '''"""A class for each family of events. Do not edit: scripts/record_schemas.py generates this file."""

from datetime import datetime

from msgspec import Struct
'''


def bare(schema):
    fields = [{key: value for key, value in field.items() if key != "doc"} for field in schema["fields"]]
    return {key: value for key, value in schema.items() if key != "doc"} | {"fields": fields}


def annotation(avro):
    value_type, is_list, is_nullable = Column.of(avro)
    name = value_type.python.__name__
    return (f"list[{name}]" if is_list else name) + " | None" * is_nullable


def definition(head, doc, fields, first=None):
    """A field that is not among the `first` schema's has a default, so that code which makes events keeps working."""
    required = {field["name"] for field in (first["fields"] if first else fields)}
    lines = "".join(
        f"    {field['name']}: {annotation(field['type'])}{'' if field['name'] in required else ' = None'}\n"
        for field in fields
    )
    return f'\n\nclass {head}:\n    """{doc}"""\n\n{lines}'


def classes():
    common = [field for field in FAMILIES["job"].schema["fields"] if field["name"] in ENVELOPE]
    text = TOP + definition("Event(Struct, frozen=True)", "What all events have.", common)
    for schema in SCHEMAS:
        own = [field for field in schema["fields"] if field["name"] not in ENVELOPE]
        first = next(old for old in history() if old["name"] == schema["name"])
        text += definition(f"{schema['name']}(Event, frozen=True)", schema["doc"], own, first)
    entries = "".join(f'    "{family}": {schema["name"]},\n' for family, schema in zip(FAMILIES, SCHEMAS, strict=True))
    return f"{text}\n\nCLASSES: dict[str, type[Event]] = {{\n{entries}}}\n"


if __name__ == "__main__":
    new = [bare(schema) for schema in SCHEMAS if bare(schema) not in history()]
    with (FOLDER / "history.jsonl").open("a") as file:
        file.writelines(json.dumps(schema, separators=(",", ":")) + "\n" for schema in new)
    CLASSES.write_text(classes())
