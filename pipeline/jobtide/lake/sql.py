"""Values as SQL literals."""

import re
from pathlib import Path


def path_literal(path: Path) -> str:
    return pattern_literal(str(path.absolute()))


def pattern_literal(path: str) -> str:
    """Escapes the brackets and stars in a path, which DuckDB would take for a pattern."""
    return quoted(re.sub(r"[\[*?]", r"[\g<0>]", path))


def quoted(text: str) -> str:
    return "'" + text.encode(errors="replace").decode().replace("\0", "\ufffd").replace("'", "''") + "'"
