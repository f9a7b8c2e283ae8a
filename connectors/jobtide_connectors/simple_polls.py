"""Polls that run one command or fetch one URL. With `{since}` and `{until}`, they ask for a span of time."""

from collections.abc import Sequence
from datetime import UTC, datetime

from jobtide_connectors.poll import Answer, Get, Poll, Run, Span


class CommandPoll(Poll):
    def __init__(self, run: Run, arguments: Sequence[str]) -> None:
        self._run, self._arguments = run, arguments
        self.windowed = any("{since}" in argument for argument in arguments)

    async def poll(self, now: float, span: Span) -> Answer:
        return Answer(await self._run([filled(argument, span) for argument in self._arguments]))


class UrlPoll(Poll):
    def __init__(self, get: Get, url: str) -> None:
        self._get, self._url = get, url
        self.windowed = "{since}" in url

    async def poll(self, now: float, span: Span) -> Answer:
        return Answer(await self._get(filled(self._url, span)))


def filled(text: str, span: Span) -> str:
    return text.replace("{since}", utc_text(span.since)).replace("{until}", utc_text(span.until))


def utc_text(at: int) -> str:
    return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%dT%H:%M:%S")
