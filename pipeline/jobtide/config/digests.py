"""The config's [[digest]] sections."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from jobtide.analysis.report import find_report
from jobtide.config.alerts import ADDRESS, Label, Route
from jobtide.config.page import Names, Page
from jobtide.config.section import Name, Section
from jobtide.model.conditions import listed
from jobtide_connectors.errors import UsageError

MANAGERS, USERS = "managers", "users"
_OF_JOBS = (
    "charges",
    "budgets",
    "efficiency",
    "gpu-efficiency",
    "gpu-hours",
    "cpu-hours",
    "energy",
    "failures",
    "waits",
)


def _report_name(name: str) -> str:
    try:
        return find_report(name).name
    except UsageError as error:
        raise ValueError(str(error)) from None


class Digest(Section):
    every: Literal["week", "month"] = "week"
    route: Label
    to: Annotated[list[str], BeforeValidator(listed), Field(min_length=1)]
    reports: Annotated[list[Annotated[str, AfterValidator(_report_name)]], BeforeValidator(listed)] = [*_OF_JOBS[:3]]
    managers: dict[Name, Names] = {}  # by account, besides those of the page

    @model_validator(mode="after")
    def _shows_people_only_their_own(self) -> Self:
        if self.to not in ([MANAGERS], [USERS]) and not all(map(ADDRESS.fullmatch, self.to)):
            raise ValueError(f'to: expected "{MANAGERS}", "{USERS}", or a list of mail addresses')
        if self.to in ([MANAGERS], [USERS]) and (others := set(self.reports).difference(_OF_JOBS)):
            raise ValueError(f"reports: {min(others)} is about the whole cluster, so it can go only to addresses")
        return self

    def accounts_by_manager(self, page: Page) -> dict[str, list[str]]:
        pairs = [(name, account) for each in (page, self) for account, names in each.managers.items() for name in names]
        return {name: sorted({account for other, account in pairs if other == name}) for name, _ in pairs}


def check_digests(digests: Sequence[Digest], routes: Sequence[Route], page: Page) -> None:
    for number, digest in enumerate(digests, 1):
        if not any(route.name == digest.route and route.kind == "mail" for route in routes):
            raise ValueError(f'digest[{number}]: no route with kind = "mail" is named {digest.route!r}')
        if digest.to == [MANAGERS] and not digest.accounts_by_manager(page):
            raise ValueError(f'digest[{number}]: name the managers, as in managers = {{ physics = "meg" }}')
