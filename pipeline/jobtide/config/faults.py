"""The `[[fault]]` sections of the config file."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from jobtide.config.section import Name, Section
from jobtide.logs.catalogue import Shape
from jobtide.model.conditions import listed

_UNNAMED_GROUP = re.compile(r"(\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]])*\])|\((?!\?)")


def _pattern(text: str) -> str:
    """Arrow runs it with RE2, which takes linear time. It wants a name for each group."""
    import pyarrow as pa
    import pyarrow.compute as pc

    pattern = _UNNAMED_GROUP.sub(lambda found: found[1] or "(?:", text)
    try:
        fits_anything = pc.match_substring_regex([""], pattern).true_count
    except pa.ArrowInvalid as error:
        raise ValueError(f"{error}. Patterns have RE2's syntax, without look-around or back-references") from None
    if fits_anything:
        raise ValueError("it would match every line")
    return f"(?:{pattern})"


class FaultSettings(Section):
    kind: Annotated[str, Field(pattern=r"^[A-Za-z]\w{0,39}$")]
    pattern: Annotated[str, Field(max_length=2000), AfterValidator(_pattern)]
    cause: Literal["hardware", "system", "user", "unknown"] = "unknown"
    description: Annotated[str, Field(max_length=200)] | None = None
    advice: Annotated[str, Field(max_length=200)] = ""
    program: Annotated[list[Name], BeforeValidator(listed)] = []

    def compiled(self) -> Shape:
        has_code = "<code>" in self.pattern
        description = self.description or self.kind + " ({code})" * has_code
        return Shape(
            self.pattern, self.kind, self.cause, description, self.advice, programs=tuple(self.program), by_code=True
        )
