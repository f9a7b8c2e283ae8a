"""The config's [iceberg] section."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, ValidationInfo, model_validator

from jobtide.config.section import Duration, Located, Section
from jobtide_connectors.errors import UsageError
from jobtide_connectors.secret import Secret

# Without these, a store that has stopped answering would hold up a publication for many minutes.
_DEFAULTS = {"s3.connect-timeout": "10", "s3.request-timeout": "60"}
_SQLITE = "sqlite:///"


class Iceberg(Section):
    namespace: Annotated[str, Field(pattern=r"^[\w-]+(\.[\w-]+)*$")] = "jobtide"
    catalog: Annotated[dict[str, Any], Field(repr=False)]
    catalog_files: dict[str, Located] = {}
    catalog_env: dict[str, str] = {}
    every: Duration = 900

    @model_validator(mode="after")
    def _locate_files(self, info: ValidationInfo) -> Self:
        """A relative path is relative to the config, as all its paths are."""
        folder, catalog = Path((info.context or {}).get("folder", ".")).absolute(), self.catalog
        if catalog.get("type") == "sqlite":
            raise ValueError('a SQLite catalog has type = "sql"')
        if (uri := str(catalog.get("uri", ""))).startswith(_SQLITE):
            catalog["uri"] = f"{_SQLITE}{folder / uri.removeprefix(_SQLITE)}"
        if catalog.get("type") == "sql" or uri.startswith(_SQLITE):
            if not (warehouse := str(catalog.get("warehouse", ""))):
                raise ValueError('this catalog needs a warehouse: a folder, or a URL such as "s3://bucket/jobtide"')
            catalog["warehouse"] = warehouse if "://" in warehouse else f"file://{folder / warehouse}"
        return self

    @property
    def local_catalog(self) -> Path | None:
        uri = str(self.catalog.get("uri", ""))
        return Path(uri.removeprefix(_SQLITE).partition("?")[0]) if uri.startswith(_SQLITE) else None

    @property
    def local_warehouse(self) -> Path | None:
        url = str(self.catalog.get("warehouse", ""))
        return Path(url.removeprefix("file://")) if url.startswith("file://") else None

    def check_installed(self) -> None:
        if not find_spec("pyiceberg"):
            raise UsageError("[iceberg] needs an extra: pip install 'jobtide[iceberg]'")

    def secrets(self) -> dict[str, str]:
        from_files = {name: Secret(file).read() for name, file in self.catalog_files.items()}
        return from_files | {name: Secret(env=variable).read() for name, variable in self.catalog_env.items()}

    def properties(self) -> dict[str, Any]:
        return _DEFAULTS | _flattened(self.catalog) | self.secrets()


def _flattened(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """TOML reads `s3.endpoint = ...` as a nested table, but pyiceberg nests only `auth`."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= {key: value} if prefix + key == "auth" else _flattened(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = str(value).lower() if isinstance(value, bool) else str(value)
    return flat
