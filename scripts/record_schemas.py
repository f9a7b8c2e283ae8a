"""Run after a schema has changed.

Adds it to schemas/history.jsonl, so that events written with it stay readable, and rewrites the consumers' classes.
"""

import json
from pathlib import Path

from jobtide.lake.schemas import COMMON, FOLDER, SCHEMAS, history

CLASSES = Path(__file__).resolve().parent.parent / "pipeline" / "jobtide" / "consumer" / "events.py"
PYTHON_TYPES = {"string": "str", "int": "int", "long": "int", "double": "float", "boolean": "bool", "null": "None"}
TOP = '''"""A class for each family of events, written by scripts/record_schemas.py from its schema."""

from datetime import datetime

from msgspec import Struct
'''


def bare(schema):
    fields = [{key: value for key, value in field.items() if key != "doc"} for field in schema["fields"]]
    return {key: value for key, value in schema.items() if key != "doc"} | {"fields": fields}


def annotation(avro):
    if isinstance(avro, list):
        return " | ".join(map(annotation, reversed(avro)))
    if isinstance(avro, dict):
        return f"list[{annotation(avro['items'])}]" if avro["type"] == "array" else "datetime"
    return PYTHON_TYPES[avro]


def definition(head, doc, fields, first=None):
    """A field that is not among the `first` schema's has a default, so that code which makes events keeps working."""
    required = {field["name"] for field in (first["fields"] if first else fields)}
    lines = "".join(
        f"    {field['name']}: {annotation(field['type'])}{'' if field['name'] in required else ' = None'}\n"
        for field in fields
    )
    return f'\n\nclass {head}:\n    """{doc}"""\n\n{lines}'


def classes():
    common = [field for field in SCHEMAS["job"]["fields"] if field["name"] in COMMON]
    text = TOP + definition("Event(Struct, frozen=True)", "What all events have.", common)
    for schema in SCHEMAS.values():
        own = [field for field in schema["fields"] if field["name"] not in COMMON]
        first = next(old for old in history() if old["name"] == schema["name"])
        text += definition(f"{schema['name']}(Event, frozen=True)", schema["doc"], own, first)
    entries = "".join(f'    "{family}": {schema["name"]},\n' for family, schema in SCHEMAS.items())
    return f"{text}\n\nCLASSES: dict[str, type[Event]] = {{\n{entries}}}\n"


if __name__ == "__main__":
    new = [bare(schema) for schema in SCHEMAS.values() if bare(schema) not in history()]
    with (FOLDER / "history.jsonl").open("a") as file:
        file.writelines(json.dumps(schema, separators=(",", ":")) + "\n" for schema in new)
    CLASSES.write_text(classes())
