"""A preset: the polls that watch one scheduler well, and what can keep them from it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from jobtide_connectors.dialogue import Dialogue, Get, Run


@dataclass(frozen=True)
class Poll:
    name: str
    command: tuple[str, ...]  # {since} and {until} make it ask for a span of time
    format: str
    hint: str  # what to do when it fails
    slower: int = 1  # times the source's interval
    env: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Advice:
    cluster: str | None
    every: int  # seconds
    skip: list[str]  # polls that cannot work at this site
    env: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Preset:
    name: str
    polls: tuple[Poll, ...]
    programs: tuple[str, ...]  # its commands; `init` looks for the first
    settings_command: tuple[str, ...]  # prints the scheduler's configuration
    suggest: Callable[[str], Advice]  # from that output
    review: Callable[[str, float, str], Iterator[str]]  # that output, the interval and the login to problems
    further_settings_command: tuple[str, ...] = ()  # whose output `review` is given too
    # The polls that ask more than their command, by name. They are not `live` where only a span of the past is wanted.
    dialogues: Callable[[Run, bool], dict[str, Dialogue]] = lambda run, live: {}
    url_dialogue: Callable[[Get, str], Dialogue | None] = lambda get, url: None  # for a URL of the scheduler's own API
    refusals: tuple[str, ...] = ()  # the words in which it says that a query asks for too much
    cluster_in: Callable[[str], str | None] = lambda output: None  # its own name, in its settings or in a poll
