"""The config's [[rule]] and [[route]] sections."""

import re
import tomllib
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from jobtide.alerts.enrichment import OF_A_NODE, RULE_TYPES
from jobtide.alerts.match import Match, check_field, compile_match
from jobtide.alerts.message import fields_of
from jobtide.alerts.rule import SEVERITIES, Rule
from jobtide.config.basics import Basics
from jobtide.config.section import Duration, Located, Section
from jobtide.config.values import zone_name
from jobtide.model.conditions import listed, suggestion
from jobtide.model.forgotten import PERSON_COLUMNS
from jobtide.parsing.user_times import seconds
from jobtide.schedulers.registry import SCHEDULERS
from jobtide.wording import duration
from jobtide_connectors.errors import UsageError
from jobtide_connectors.secret import Secret

QUIET = 600  # seconds without a match after which a plain rule's alert resolves
# The rules that a mail route takes by default.
FOR_USERS = ["job_failed", "job_interrupted", "gpu_idle", "gpu_spinning"]
ADDRESS = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.+'-]*@[A-Za-z0-9][A-Za-z0-9.-]*")
_lower = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Label = Annotated[str, _lower, Field(pattern=r"^[a-z0-9][a-z0-9_. -]{0,63}$")]
Labels = Annotated[list[Annotated[str, _lower]], BeforeValidator(listed)]
Severity = Annotated[Literal["info", "warning", "critical"], _lower]
Delay = Annotated[float, BeforeValidator(seconds), Field(le=1e10)]


@cache
def builtins() -> dict[str, dict[str, Any]]:
    paths = [files("jobtide.alerts") / "builtin.toml", *(each.alert_rules for each in SCHEDULERS if each.alert_rules)]
    return {name: rule for path in paths for name, rule in tomllib.loads(path.read_text(encoding="utf-8")).items()}


class Route(Section):
    name: Label
    kind: Annotated[Literal["apprise", "webhook", "alertmanager", "mail"], _lower]
    url: Annotated[str | None, Field(repr=False)] = None
    url_file: Located | None = None
    url_env: str | None = None
    token_file: Located | None = None
    token_env: str | None = None
    ca_file: Located | None = None
    severity: Severity = "info"
    rules: Labels | None = None
    resolved: bool = True
    sender: Annotated[str | None, Field(alias="from")] = None
    to: str | None = None
    to_file: Located | None = None
    tz: Annotated[str, AfterValidator(zone_name)] | None = None

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if sum(map(bool, (self.url, self.url_file, self.url_env))) != 1:
            raise ValueError("needs exactly one of url, url_file, url_env")
        if self.kind == "apprise" and (self.token_file or self.token_env or self.ca_file):
            raise ValueError("Apprise takes all its settings in the URL")
        if self.kind == "alertmanager" and not self.resolved:
            raise ValueError("Alertmanager must receive resolved alerts: set send_resolved in its own config")
        if self.kind != "mail" and (self.sender or self.to or self.to_file or self.tz):
            raise ValueError('from, to, to_file and tz apply only to kind = "mail"')
        if self.kind == "mail":
            if not (self.sender and (self.to or self.to_file)):
                raise ValueError('needs `from`, and `to` or `to_file`, such as to = "{user_name}@example.org"')
            if self.token_file or self.token_env:
                raise ValueError("the mail server's user name and password go in the URL")
            self.rules, self.resolved = FOR_USERS if self.rules is None else self.rules, False
        return self

    def address(self) -> str:
        return (self.url or Secret(self.url_file, self.url_env).read()).strip()

    def takes(self, rule: "RuleSettings") -> bool:
        is_named = (rule.route is None or self.name in rule.route) and (self.rules is None or rule.name in self.rules)
        if rule.notice and (self.kind == "alertmanager" or (self.rules is None and rule.route is None)):
            return False
        return is_named and SEVERITIES.index(rule.severity) >= SEVERITIES.index(self.severity)


class RuleSettings(Section):
    name: Label
    enabled: bool = True
    severity: Severity = "warning"
    message: Annotated[str, Field(min_length=1, max_length=1000)] | None = None
    route: Labels | None = None
    match: dict[str, Any]
    until: dict[str, Any] | None = None
    by: Labels | None = None
    merge: Labels | None = None
    count: Annotated[int, Field(ge=1, le=10_000)] = 1
    share: Annotated[float, Field(ge=0, le=1)] = 0
    among: dict[str, Any] | None = None
    distinct: Annotated[str, _lower] | None = None
    sum: Annotated[str, _lower] | None = None
    within: Duration | None = None
    lasting: Annotated[Delay, Field(alias="for")] = 0
    absent: Duration | None = None
    wait: Delay = 0
    resolve_after: Duration | None = None
    unless: Labels = []
    notice: bool = False

    @model_validator(mode="before")
    @classmethod
    def _over_builtin(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        name = str(given.get("name", "")).strip().lower()
        if not (builtin := builtins().get(name)):
            if "match" not in given:
                raise ValueError(f"needs `match`, as no built-in rule has this name{suggestion(name, builtins())}")
            return given
        both = [key for key in ("match", "until", "among") if key in builtin and isinstance(given.get(key), dict)]
        return builtin | given | {key: builtin[key] | given[key] for key in both}

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        counts = self.count > 1 or self.within
        if sum(map(bool, (counts, self.lasting, self.absent))) > 1:
            raise ValueError("may have only one of `count` with `within`, `for` and `absent`")
        if self.count > 1 and not self.within:
            raise ValueError('`count` requires a window, such as within = "10m"')
        if self.lasting and not self.until:
            raise ValueError("`for` requires `until`, the condition that ends the alert")
        if self.share and not (self.among and self.within):
            raise ValueError('`share` requires `within` and `among`, such as among = { to_state = "COMPLETED" }')
        if self.distinct and self.sum:
            raise ValueError("may have only one of `distinct` and `sum`")
        self.compiled()
        return self

    def compiled(self, pseudonym_key: bytes | None = None) -> Rule:
        match = _match("match", self.match, pseudonym_key)
        until = _match("until", self.until, pseudonym_key) if self.until is not None else None
        among = _match("among", self.match | self.among, pseudonym_key) if self.share and self.among else None
        by = self.by if self.by is not None else [] if self.within or self.absent else ["entity"]
        message = self.message or self._plain_message(by)
        shown = {*match.fields, "count", *(OF_A_NODE if "node" in match.fields else ())}
        for key, names, known in (
            ("by", by, match.fields),
            ("until", by if until else (), until.fields if until else ()),
            ("among", by if among else (), among.fields if among else ()),
            ("merge", self.merge, match.fields),
            ("distinct", self.distinct, match.fields),
            ("sum", self.sum, match.fields),
            ("message", list(fields_of(message)), shown),
        ):
            for name in listed(names):
                try:
                    check_field(name, known)
                except ValueError as error:
                    raise ValueError(f"{key}: {error}") from None
        if self.sum and match.fields[self.sum] is not float:
            raise ValueError(f"sum: {self.sum} is not a number")
        return Rule(
            name=self.name,
            severity=self.severity,
            message=message,
            match=match,
            until=until,
            by=tuple(by),
            merge=None if self.merge is None else tuple(self.merge),
            count=self.count,
            distinct=self.distinct,
            sum=self.sum,
            within=self.within or 0,
            lasting=self.lasting,
            absent=self.absent or 0,
            wait=self.wait,
            resolve_after=self.resolve_after or self.within or (None if until or self.absent else QUIET),
            unless=tuple(self.unless),
            notice=self.notice,
            share=self.share,
            among=among,
        )

    def _plain_message(self, by: list[str]) -> str:
        subject = "".join(f", {name} {{{name}}}" for name in by)
        if self.absent:
            return f"nothing for {duration(self.absent)}{subject}[; the last was: {{summary}}]"
        if self.within:
            return f"{{count}} in {duration(self.within)}{subject}; the last was: {{summary}}"
        return "{summary}"


def with_builtins(given: Sequence[RuleSettings], routes: Sequence[Route] = ()) -> list[RuleSettings]:
    """A built-in notice is left out unless the config names it or a route takes it."""
    standard = (RuleSettings.model_validate({"name": name}) for name in builtins())
    wanted = (rule for rule in standard if not rule.notice or any(route.takes(rule) for route in routes))
    return list({rule.name: rule for rule in (*wanted, *given)}.values())


def check_names(rules: Sequence[RuleSettings], routes: Sequence[Route]) -> None:
    rule_names, route_names = [rule.name for rule in rules], [route.name for route in routes]
    for kind, names in (("rule", rule_names), ("route", route_names)):
        if duplicate := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"two {kind}s are named {duplicate!r}")
    for route in routes:
        if unknown := next((name for name in route.rules or () if name not in (*rule_names, *builtins())), None):
            raise ValueError(f"route {route.name!r}: no rule is named {unknown!r}{suggestion(unknown, builtins())}")
    for rule in rules:
        others = {*rule_names, *builtins()} - {rule.name}
        for kind, named, known in (("route", rule.route or (), route_names), ("other rule", rule.unless, others)):
            if unknown := next((name for name in named if name not in known), None):
                raise ValueError(f"rule {rule.name!r}: no {kind} is named {unknown!r}{suggestion(unknown, known)}")


def compile_rules(rules: Sequence[RuleSettings], basics: Basics) -> list[Rule]:
    """Reads the pseudonym key only for a rule on a login, so this finds mistakes that loading the config cannot."""
    compiled = []
    for rule in rules:
        names_a_login = not {*rule.match, *(rule.until or ()), *(rule.among or ())}.isdisjoint(PERSON_COLUMNS)
        try:
            compiled.append(rule.compiled(basics.pseudonym_key if names_a_login else None))
        except ValueError as error:
            raise UsageError(f"rule {rule.name!r}: {error}") from None
    return compiled


def _match(key: str, conditions: dict[str, Any], pseudonym_key: bytes | None) -> Match:
    try:
        return compile_match(conditions, RULE_TYPES, pseudonym_key)
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from None
