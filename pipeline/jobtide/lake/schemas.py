"""The Avro schemas: the one definition of each family of events."""

import json
from pathlib import Path
from typing import Any

Schema = dict[str, Any]
_PACKAGE = Path(__file__).parent.parent
# The wheel has them inside the package, a checkout at its top.
FOLDER = _PACKAGE / "schemas" if (_PACKAGE / "schemas").is_dir() else _PACKAGE.parent.parent / "schemas"
SCHEMAS: dict[str, Schema] = {path.stem: json.loads(path.read_bytes()) for path in sorted(FOLDER.glob("*.avsc"))}


def columns(family: str) -> list[str]:
    return [field["name"] for field in SCHEMAS[family]["fields"]]


def history() -> list[Schema]:
    """Every schema that events may have been written with."""
    return [json.loads(line) for line in (FOLDER / "history.jsonl").read_bytes().splitlines()]


COMMON = [name for name in columns("job") if all(name in columns(family) for family in SCHEMAS)]
