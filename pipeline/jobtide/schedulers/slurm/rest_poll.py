"""Polling slurmrestd, whose versions differ in how they take a token and a span of time."""

import base64
import re
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from jobtide.parsing.format import PARSE_ERRORS
from jobtide.schedulers.slurm import reply
from jobtide.schedulers.slurm.reply import Number, Reply
from jobtide_connectors.capture import MAX_SNAPSHOT, MIB, TOO_LARGE
from jobtide_connectors.errors import HttpError, JobtideError, TooMuch
from jobtide_connectors.poll import Answer, Authorise, Get, Poll, Span

REFUSALS = ("Too wide of a date range", "Query result exceeds size limit")
BATCH = 200  # ids in one URL
_NOTHING_FOUND = "Nothing found with query"
_ACCOUNTING = {"plugin": {"type": "openapi/slurmdbd"}}  # tells the parser that no jobs does not mean an empty queue
_ROUTE = re.compile(r"/slurm(db)?/v0\.0\.(\d+)/")
# From v0.0.40 on, these are off by default, which clips times to the span and leaves out requeued attempts.
_FULL_RECORDS = ("disable_truncate_usage_time", "show_duplicates")


class Times(msgspec.Struct):
    submission: Number = None
    start: Number = None
    end: Number = None


class Record(msgspec.Struct):
    job_id: int
    time: Times


class Key(NamedTuple):
    job_id: int
    submission: int
    start: int
    end: int


class RestPoll(Poll):
    def __init__(self, get: Get, url: str, version: int, *, of_accounting: bool) -> None:
        self._get, self._version = get, version
        self._authorise: Authorise | None = None
        self._server: object = None  # the server's description of itself, from which `check` gets the cluster
        self._of_accounting, self.windowed = of_accounting and "/jobs" in url, "{since}" in url
        flags = _FULL_RECORDS if self._of_accounting and version >= 40 else ()
        self._url = _with_parameters(url, *(f"{flag}=true" for flag in flags if flag not in url))

    @classmethod
    def of(cls, get: Get, url: str) -> "RestPoll | None":
        return cls(get, url, int(route[2]), of_accounting=bool(route[1])) if (route := _ROUTE.search(url)) else None

    async def poll(self, now: float, span: Span) -> Answer:
        if not self._of_accounting:
            return Answer(await self._ask(self._url, span))
        try:
            records = await self._records(self._url, span)
            if self.windowed and "state=" not in self._url:
                # Without a state, a span selects by eligible time, which a job that was cancelled while held lacks.
                records |= await self._records(_with_parameters(self._url, "state=CANCELLED"), span)
        except TooMuch:
            if span.until - span.since > 1:
                raise
            records = await self._records(_with_parameters(self._url, "skip_steps=true"), span)
        else:
            # A reply leaves out the steps that ended before its span, so jobs that began earlier are asked for again.
            early = [key for key in records if self.windowed and 0 < key.start < span.since <= key.end]
            for start in range(0, len(early), BATCH):
                await self._complete(records, early[start : start + BATCH], span)
        meta = _ACCOUNTING | {"slurm": self._server}
        return Answer(msgspec.json.encode({"meta": meta, "jobs": list(records.values())}))

    async def _complete(self, records: dict[Key, msgspec.Raw], batch: list[Key], span: Span) -> None:
        """Fetches all steps of these records. If they do not fit, it keeps none, as a subset would understate usage."""
        ids = ("&step=" if self._version >= 40 else "%2C").join(str(key.job_id) for key in batch)
        wider = Span(min(key.start for key in batch), span.until)
        try:
            again = await self._records(_with_parameters(self._url, f"step={ids}"), wider)
            again = {key: again[key] for key in batch if key in again}
            if sum(map(len, (records | again).values())) > MAX_SNAPSHOT - MIB // 4:
                raise TooMuch(f"the reply is {TOO_LARGE}")
            records |= again
        except TooMuch:
            if span.until - span.since > 1:
                raise
            for key in batch:
                parts = msgspec.json.decode(records[key], type=dict[str, msgspec.Raw])
                records[key] = msgspec.Raw(msgspec.json.encode(parts | {"steps": []}))

    async def _records(self, url: str, span: Span) -> dict[Key, msgspec.Raw]:
        """Fetches a span's records. 22.05 returns errors with status 200, and reports an empty list as an error."""
        try:
            document = Reply.of((await self._ask(url, span)).decode(errors="replace"))
        except PARSE_ERRORS as error:
            raise JobtideError(f"the reply is not slurmrestd's: {error}") from None
        if (failure := _failure(document)) and _NOTHING_FOUND not in str(failure):
            raise failure
        if document.jobs is None and not failure:
            raise JobtideError("the reply has no list of jobs")
        if isinstance(document.meta, dict) and "cluster=" not in url:
            self._server = document.meta.get("slurm")
        return {_key(raw, index): raw for index, raw in enumerate(document.jobs or ())}

    async def _ask(self, url: str, span: Span) -> bytes:
        # This is the only time format that all versions accept, whatever the server's time zone.
        url = url.replace("{since}", f"uts{span.since}").replace("{until}", f"uts{span.until}")
        try:
            try:
                return await self._get(url, self._authorise)
            except HttpError as error:
                if error.status != 401:
                    raise
            # 22.05 takes no bearer token, later versions refuse both kinds together, and a proxy may want either.
            self._authorise = None if self._authorise else _slurms_headers
            return await self._get(url, self._authorise)
        except HttpError as error:
            with suppress(*PARSE_ERRORS):
                raise _failure(Reply.of(error.body.decode(errors="replace"))) or error from None
            raise


def _key(raw: msgspec.Raw, index: int) -> Key:
    try:
        record = msgspec.json.decode(raw, type=Record)
        return Key(record.job_id, *(reply.moment(at) or 0 for at in msgspec.structs.astuple(record.time)))
    except PARSE_ERRORS:
        return Key(-index, 0, 0, 0)  # the parser will report it


def _failure(document: Reply) -> JobtideError | None:
    if failure := document.failure():
        return (TooMuch if any(words in failure.reason for words in REFUSALS) else JobtideError)(failure.reason)
    return None


def _with_parameters(url: str, *parameters: str) -> str:
    return url + ("&" if "?" in url else "?") + "&".join(parameters) if parameters else url


def _slurms_headers(token: str) -> dict[str, str]:
    """Returns Slurm's own authentication headers, with the user that the token was issued for."""
    with suppress(IndexError, ValueError):
        claims = msgspec.json.decode(base64.urlsafe_b64decode(token.split(".")[1] + "=="), type=dict[str, Any])
        if isinstance(user := claims.get("sun") or claims.get("username"), str):
            return {"X-SLURM-USER-NAME": user, "X-SLURM-USER-TOKEN": token}
    return {"X-SLURM-USER-TOKEN": token}
