"""Adds the current schemas to schemas/history.jsonl, so that events written with them stay readable."""

import json

from jobtide.lake.schemas import FOLDER, SCHEMAS, history


def bare(schema):
    fields = [{key: value for key, value in field.items() if key != "doc"} for field in schema["fields"]]
    return {key: value for key, value in schema.items() if key != "doc"} | {"fields": fields}


new = [bare(schema) for schema in SCHEMAS.values() if bare(schema) not in history()]
with (FOLDER / "history.jsonl").open("a") as file:
    file.writelines(json.dumps(schema, separators=(",", ":")) + "\n" for schema in new)
