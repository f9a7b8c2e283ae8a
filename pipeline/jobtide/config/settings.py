"""The whole config file: the basics, and the sections that the services need."""

import os
import re
from pathlib import Path
from string import Template
from typing import Annotated, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from jobtide.config.alerts import Route, RuleSettings, check_names, with_builtins
from jobtide.config.basics import Basics, load
from jobtide.config.choice import choose
from jobtide.config.digests import Digest, check_digests
from jobtide.config.faults import FaultSettings
from jobtide.config.iceberg import Iceberg
from jobtide.config.kafka import Kafka
from jobtide.config.page import Page
from jobtide.config.section import Duration, Located, Name, Section
from jobtide.config.values import base_url, resource_name, zone_name
from jobtide.logs.catalogue import Catalogue
from jobtide.parsing.format import table_with
from jobtide.schedulers.preset import PresetSource
from jobtide.schedulers.registry import FORMATS, PRESETS, SCHEDULERS
from jobtide_connectors.capture import Scope

_KINDS = ("tail", "command", "url", "topic", "preset", "prometheus")
_ONLY_FOR = {"env": ("command", "preset"), "skip": ("preset",), "timeout": ("command", "url", "preset", "prometheus")}
_ONLY_FOR |= dict.fromkeys(("token_file", "token_env", "headers_file", "ca_file"), ("url", "prometheus"))
_ONLY_FOR |= dict.fromkeys(("columns", "node"), ("tail", "command", "url", "topic"))
_ONLY_FOR["labels"] = ("prometheus",)


def format_name(value: str) -> str:
    if value.lower() not in FORMATS:
        raise ValueError(f"unknown format {value!r}: choose from {', '.join(FORMATS)}")
    return value.lower()


def column_names(value: object) -> str:
    """Returns the names separated by commas. A width after a name, as in JobName%30, is dropped."""
    text = re.sub(r"%-?\d+", "", ",".join(map(str, value)) if isinstance(value, list) else str(value))
    names = ",".join(re.split(r"\s*[,|;]\s*|\s+", text.strip(" ,|;")))
    if not table_with(names, FORMATS.values()):
        next(fmt.check_columns for fmt in FORMATS.values() if fmt.check_columns)(names)
    return names


class Source(Section):
    name: Name
    cluster: Name = "default"
    tail: Annotated[str, Field(min_length=1)] | None = None
    command: Annotated[list[str], Field(min_length=1)] | None = None
    url: Annotated[str, Field(pattern=r"^https?://")] | None = None
    topic: Annotated[str, Field(pattern=r"^[\w.-]+$")] | None = None
    preset: str | None = None
    prometheus: Annotated[str, AfterValidator(base_url)] | None = None
    labels: dict[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")], str] = {}
    node: Name | None = None
    gpu_resource: Annotated[str, AfterValidator(resource_name)] | None = None
    tz: Annotated[str, AfterValidator(zone_name)] | None = None
    format: Annotated[str, AfterValidator(format_name)] | None = None
    columns: Annotated[str, BeforeValidator(column_names)] | None = None
    every: Duration | None = None
    scope: Scope | None = None
    timeout: Duration = 60
    env: dict[str, str] = {}
    skip: list[str] = []
    token_file: Located | None = None
    token_env: str | None = None
    headers_file: Located | None = None
    ca_file: Located | None = None

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        kinds = [kind for kind in _KINDS if getattr(self, kind) is not None]
        if len(kinds) != 1:
            raise ValueError(f"needs exactly one of {', '.join(_KINDS)}")
        for key in self.model_fields_set & _ONLY_FOR.keys():
            if kinds[0] not in _ONLY_FOR[key]:
                raise ValueError(f"{key} applies only to {' or '.join(_ONLY_FOR[key])}")
        if self.preset is not None and self.preset not in PRESETS:
            raise ValueError(f"unknown preset {self.preset!r}: choose from {', '.join(PRESETS)}")
        if self.preset and not set(self.skip) < set(polls := [poll.name for poll in PRESETS[self.preset].sources]):
            raise ValueError(f"`skip` may list some, but not all, of {', '.join(polls)}")
        return self

    @property
    def interval(self) -> float:
        return self.every or (0.25 if self.tail else 60 if self.prometheus else 30)

    def expanded(self) -> list["Source"]:
        """Returns the sources that a preset expands to, or else this source."""
        parts = PRESETS[self.preset].sources if self.preset else ()
        wanted = (part for part in parts if part.applies(os.environ | self.env) and part.name not in self.skip)
        return [self._part(part) for part in wanted] or [self]

    def _part(self, part: PresetSource) -> "Source":
        env = self.env | part.env
        variables = part.defaults | dict(os.environ) | env
        url, tail = (text and Template(text).safe_substitute(variables) for text in (part.url, part.tail))
        own = {"name": f"{self.name}.{part.name}", "command": list(part.command) or None, "url": url, "tail": tail}
        every = None if tail else self.interval * part.slower
        return self.model_copy(
            update=own | {"format": part.format, "every": every, "env": env, "tz": part.tz or self.tz}
        )


class Config(Basics):
    kafka: Kafka | None = None
    iceberg: Iceberg | None = None
    page: Page = Page()
    source: list[Source] = []
    rule: list[RuleSettings] = []
    route: list[Route] = []
    fault: list[FaultSettings] = []
    digest: list[Digest] = []
    _file: Path | None = pydantic.PrivateAttr(None)

    @model_validator(mode="after")
    def _has_distinct_sources(self, info: ValidationInfo) -> Self:
        self._file = (info.context or {}).get("file")
        names = [source.name for source in self.sources]
        if duplicate := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"two sources are named {duplicate!r}")
        if not self.kafka and any(source.topic for source in self.source):
            raise ValueError("a source with a topic needs a [kafka] section")
        check_names(self.rule, self.route)
        check_digests(self.digest, self.route, self.page)
        return self

    def zone_of(self, route: Route) -> str:
        """Mail has the route's zone, or else the one that the sources state."""
        stated = {source.tz for source in self.source if source.tz}
        return route.tz or (stated.pop() if len(stated) == 1 else "UTC")

    @property
    def file(self) -> Path | None:
        """The config file, or None if these are the defaults."""
        return self._file

    @property
    def folder(self) -> Path:
        return self._file.parent if self._file else Path()

    @property
    def retention(self) -> tuple[float | None, float | None, float | None, float | None, float | None]:
        return self.keep_raw, self.keep_events, self.keep_samples, self.keep_jobs, self.keep_logs

    @property
    def catalogue(self) -> Catalogue:
        own = [section.compiled() for section in self.fault]
        return Catalogue.of([each.in_node_logs for each in SCHEDULERS], own, self.log_programs)

    @property
    def sources(self) -> list[Source]:
        return [each for source in self.source for each in source.expanded()]

    def sharing_with(self, source: Source) -> str | None:
        """Returns the other clusters whose sources read the same file or topic, separated by commas."""
        same = (other for other in self.sources if (other.tail, other.topic) == (source.tail, source.topic))
        others = {other.cluster for other in same if source.tail or source.topic} - {source.cluster}
        return ",".join(sorted(others)) or None

    @property
    def rules(self) -> list[RuleSettings]:
        """The enabled rules, including the built-in ones."""
        return [rule for rule in with_builtins(self.rule, self.route) if rule.enabled]


def load_config(path: Path | None, lake: Path | None = None) -> Config:
    """Without a path, returns the defaults. `lake` overrides the lake in the file."""
    config = load(Config, path)
    return config.model_copy(update={"lake": lake}) if lake else config


def chosen_config(config: Path | None, lake: Path | None) -> Config:
    """Returns the settings that apply when a user has named this config and lake, or neither."""
    return load_config(choose(config, lake).file, lake)
