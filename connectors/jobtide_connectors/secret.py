"""The config says where a secret is, and never contains it. The secret is read each time it is used."""

import os
from dataclasses import dataclass
from pathlib import Path

from jobtide_connectors.errors import JobtideError


@dataclass(frozen=True)
class Secret:
    file: Path | None = None
    env: str | None = None

    def __bool__(self) -> bool:
        return bool(self.file or self.env)

    def read(self) -> str:
        try:
            value = self.file.read_text(errors="replace") if self.file else os.environ.get(self.env or "", "")
        except OSError as error:
            raise JobtideError(f"cannot read the secret in {self.file}: {error.strerror}") from error
        if not value.strip():
            raise JobtideError(f"the secret in {self.file or f'${self.env}'} is empty or not set")
        return value.strip()
