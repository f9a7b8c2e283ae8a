"""The base class and value types of the config file's sections."""

from pathlib import Path
from typing import Annotated

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from jobtide.config.choice import located
from jobtide.parsing.user_times import seconds


def _from_config_folder(path: Path, info: ValidationInfo) -> Path:
    return located(path, Path((info.context or {}).get("folder", ".")))


Duration = Annotated[float, BeforeValidator(seconds), Field(gt=0, le=1e10)]
Located = Annotated[Path, AfterValidator(_from_config_folder)]
Name = Annotated[str, Field(min_length=1, max_length=100)]


class Section(pydantic.BaseModel, extra="forbid", hide_input_in_errors=True, defer_build=True):
    """Its validator is built at first use, so a section that is only part of another costs nothing."""
