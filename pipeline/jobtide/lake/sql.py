"""Values as SQL literals."""

import re
from pathlib import Path


def path_literal(path: Path) -> str:
    """Escapes the brackets and stars in a path, which DuckDB would take for a pattern."""
    return quoted(re.sub(r"[\[*?]", r"[\g<0>]", str(path.absolute())))


def quoted(text: str) -> str:
    return "'" + text.encode(errors="replace").decode().replace("\0", "\ufffd").replace("'", "''") + "'"
