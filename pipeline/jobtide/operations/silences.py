"""`jobtide alerts silence`: adds, lists and removes silences. A running alert role sees a change within a second."""

import logging
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from fnmatch import fnmatchcase

from jobtide.alerts.match import pseudonyms_of
from jobtide.alerts.rule import SEVERITIES
from jobtide.alerts.silence import KEPT_FIELDS, Silence
from jobtide.alerts.state import DAY
from jobtide.config.settings import Config
from jobtide.core.privacy import pseudonym
from jobtide.lake.layout import Lake
from jobtide.model.conditions import suggestion
from jobtide.model.forgotten import PERSON_COLUMNS
from jobtide.parsing import host_lists
from jobtide.runtime.alerting.outbox import Outbox
from jobtide_connectors import clock
from jobtide_connectors.errors import UsageError

LONGEST = 366 * DAY
log = logging.getLogger("jobtide")


def add(
    config: Config, rules: Sequence[str], matches: Sequence[str], span: tuple[float, float], reason: str
) -> Silence:
    since, until = span
    if until <= max(since, clock.now()):
        raise UsageError("the silence must end in the future, and after it begins")
    if until - since > LONGEST:
        raise UsageError("a silence lasts a year at most; to turn a rule off, give it enabled = false")
    silence = Silence(secrets.token_hex(4), since, until, _patterns(config, rules, matches), reason)
    if key := config.pseudonym_key:
        silence = _under_pseudonyms(silence, Lake(config.lake), key)
    with _outbox(config) as outbox:
        # An ended silence is kept for as long as a lagging alert role may still find alerts of its time.
        for old in (each for each in outbox.silences() if each.until < clock.now() - 7 * DAY):
            outbox.remove_silence(old)
        outbox.add_silence(silence)
    return silence


def remove(config: Config, silence_id: str) -> None:
    with _outbox(config) as outbox:
        if not (found := [each for each in outbox.silences() if each.id == silence_id.strip().lower()]):
            raise UsageError(f"there is no silence {silence_id!r}: see `jobtide alerts silence --list`")
        outbox.remove_silence(*found)


def current(config: Config) -> list[Silence]:
    with _outbox(config) as outbox:
        return [each for each in outbox.silences() if each.until > clock.now()]


@contextmanager
def _outbox(config: Config) -> Iterator[Outbox]:
    (lake := Lake(config.lake)).create(config.lake_mode)
    with closing(Outbox(lake.alerts)) as outbox:
        if key := config.pseudonym_key:
            outbox.hide_logins(key)
        yield outbox


def _under_pseudonyms(silence: Silence, lake: Lake, key: bytes) -> Silence:
    for name in silence.patterns.keys() & PERSON_COLUMNS:
        try:
            for login in silence.patterns[name]:
                pseudonyms_of(login, key)
        except ValueError as error:
            raise UsageError(f"--match {name}: {error}") from None
    subjects, users = silence.patterns.get("subject", []), set[str]()
    if subjects and lake.root.exists():  # only the lake can tell a login from the name of a node
        from jobtide.lake.reader import Reader

        users = {row["user_name"] for row in Reader(lake).fetch("SELECT DISTINCT user_name FROM jobs")}
    return silence.under_pseudonyms(key, [each for each in subjects if pseudonym(each, key) in users])


def _patterns(config: Config, rules: Sequence[str], matches: Sequence[str]) -> dict[str, list[str]]:
    """A name that can never match is refused, because the user would learn of it by being paged."""
    compiled = [rule.compiled() for rule in config.rules]
    fields = {"rule", "severity", "cluster", "subject", *KEPT_FIELDS}
    fields.update(*(rule.by for rule in compiled), *(rule.shown.keys() & rule.match.fields for rule in compiled))
    patterns: dict[str, list[str]] = {}
    for match in [*(f"rule={rule}" for rule in rules), *matches]:
        name, _, text = (part.strip() for part in match.partition("="))
        if not text:
            raise UsageError(f"--match {match!r}: write it as FIELD=PATTERN, such as node='gpu*'")
        if (name := name.lower()) not in fields:
            raise UsageError(f"--match: no alert has the field {name!r}{suggestion(name, fields)}")
        patterns.setdefault(name, []).extend(_alternatives(name, text))
    names = [rule.name for rule in compiled]
    for pattern in patterns.get("rule", ()):
        if not any(fnmatchcase(name, pattern.lower()) for name in names):
            raise UsageError(f"no enabled rule is named {pattern!r}{suggestion(pattern, names)}")
    for pattern in patterns.get("severity", ()):
        if not any(fnmatchcase(name, pattern.lower()) for name in SEVERITIES):
            raise UsageError(f"no severity is named {pattern!r}: choose from {', '.join(SEVERITIES)}")
    clusters = {source.cluster.casefold() for source in config.source}
    for pattern in patterns.get("cluster", ()):
        if clusters and not any(fnmatchcase(name, pattern.casefold()) for name in clusters):
            log.warning("no source in the config has the cluster %r", pattern)
    return patterns


def _alternatives(name: str, text: str) -> list[str]:
    if text.count("[") != text.count("]"):
        raise UsageError(f"--match {name}: a bracket in {text!r} is not closed")
    if name in ("node", "nodes") and re.search(r"\[[\d,-]+\]", text):
        try:
            return list(host_lists.expand(text))
        except ValueError as error:
            raise UsageError(f"--match {name}: {error}") from None
    return [text] if name in ("reason", "name") else [each.strip() for each in text.split(",") if each.strip()]
