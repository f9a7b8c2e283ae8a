"""A preset: the sources with which to watch one scheduler, and the checks of its settings."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from jobtide_connectors.poll import Get, Poll, Run


@dataclass(frozen=True)
class PresetSource:
    """Set one of `command`, `url` and `tail`. In the last two, `$NAME` is a variable of the source's environment."""

    name: str
    format: str
    hint: str  # what to do when it fails
    command: tuple[str, ...] = ()  # with {since} and {until}, it asks for a span of time
    url: str | None = None
    tail: str | None = None
    slower: int = 1  # its interval, as a multiple of the preset's
    env: dict[str, str] = field(default_factory=dict)
    tz: str | None = None  # the zone in which `env` makes the command print its times
    defaults: dict[str, str] = field(default_factory=dict)  # of the variables in `url` and `tail`
    applies: Callable[[Mapping[str, str]], bool] = lambda variables: True  # given the source's environment


@dataclass(frozen=True)
class Advice:
    """What `jobtide init` writes into the config."""

    cluster: str | None = None
    every: int = 30  # seconds
    skip: list[str] = field(default_factory=list)  # sources that cannot work at this site
    env: dict[str, str] = field(default_factory=dict)
    gpu_resource: str | None = None


@dataclass(frozen=True)
class Preset:
    name: str
    sources: tuple[PresetSource, ...]
    programs: tuple[str, ...]  # the scheduler's commands; `init` looks for the first one on PATH
    settings_command: tuple[str, ...] = ()  # prints the scheduler's configuration, for the next two functions
    suggest: Callable[[str], Advice] = lambda output: Advice()
    review: Callable[[str, float, str], Iterable[str]] = lambda output, every, login: ()  # problems for `check`
    further_settings_command: tuple[str, ...] = ()  # `review` is given its output too
    # The polls that run more than one command, by source name. `live` is false if only a past span is wanted.
    custom_polls: Callable[[Run, bool], dict[str, Poll]] = lambda run, live: {}
    poll_for_url: Callable[[Get, str], Poll | None] = lambda get, url: None  # for a URL of the scheduler's own API
    refusals: tuple[str, ...] = ()  # the messages with which it refuses a query that is too large
    cluster_in: Callable[[str], str | None] = lambda output: None  # finds the cluster's name in settings or a poll
    other_cluster_options: tuple[str, ...] = ()  # with these, a command asks about another cluster than the local one
    example: str = ""  # a further source, as a comment for the config that `init` writes
