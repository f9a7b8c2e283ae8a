"""`jobtide forget`: plans and carries out the erasure of a person."""

import logging
import re
import secrets
import string
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from jobtide.billing import erased_matches
from jobtide.billing.closing import rates_in_force
from jobtide.config.settings import Config
from jobtide.core.privacy import pseudonym
from jobtide.erasure import lake_files as erasure
from jobtide.erasure import log_erasure, uids
from jobtide.erasure.row_erasure import naming_columns
from jobtide.ingest.delivery import deliver
from jobtide.lake import archive, commits, forgotten, log_files, statements
from jobtide.lake.freshness import Freshness
from jobtide.lake.layout import Busy, Lake
from jobtide.lake.reader import Reader
from jobtide.lake.rules import check as check_key
from jobtide.lake.sql import quoted
from jobtide.lake.writer import LakeWriter
from jobtide.model.conditions import suggestion
from jobtide.model.forgotten import (
    PERSON_COLUMNS,
    STAND_IN_MARKS,
    TIME_COLUMNS,
    Forgotten,
    Person,
    is_pseudonym,
)
from jobtide.model.schemas import FAMILIES
from jobtide.runtime.alerting.outbox import Outbox
from jobtide.runtime.erasure import erase_from_alerts, erase_from_ledger
from jobtide.service.counters import Counters
from jobtide.wording import counted, some
from jobtide_connectors import clock
from jobtide_connectors.capture import Capture
from jobtide_connectors.errors import JobtideError, UsageError
from jobtide_connectors.spool import Spool

PATIENCE = 600  # seconds for a running jobtide to reload
RESTART = 10  # seconds for which a role's lock may be free while it reloads
# Columns whose values are kept, although a site may name them after a user.
_KEPT = {
    "job_events": ("account", "partition", "qos", "wckey", "reservation", "name"),
    "account_events": ("account", "description"),
    "manager_events": ("project",),
    "node_events": ("reason",),
}

log = logging.getLogger("jobtide")


class Erasure:
    def __init__(self, login: str, config: Config) -> None:
        if is_pseudonym(login):
            raise UsageError("give the login, not its pseudonym: the raw archive has the login")
        if not re.fullmatch(r"\w(?:[\w.@\\-]{0,98}\w)?", login):
            raise UsageError(f"{login[:100]!r} is not a login")
        self._login, self._config, self._lake = login, config, Lake(config.lake)
        self._names = [login, *([pseudonym(login, key)] if (key := config.pseudonym_key) else [])]
        self._fetch, self._forgotten = Reader(self._lake).fetch, forgotten.read(self._lake)
        check_key(self._lake, key)
        if not config.rate:
            erased_matches.check_needs_no_rates(self._lake)
        self._rows, self._newest = self._count()
        if not (self._rows or self._forgotten.person(login) or self._is_in_archive()):
            known = {row["user_name"] for row in self._fetch("SELECT DISTINCT user_name FROM job_events")} - {None}
            raise JobtideError(f"the lake has no user {login!r}, so nothing is changed{suggestion(login, known)}")

    def plan(self) -> Iterator[str]:
        yield f"This replaces {self._login} by a random pseudonym in {self._lake.root.absolute()}, for good."
        yield from (f"  {table}: {counted(count, 'row')}" for table, count in self._rows.items())
        yield "  the tables jobs and gpu_allocations, the state, and the alerts that are open or waiting"
        if self._lake.names([log_files.TABLE]):
            yield "  log_lines: the login, and the uid where a line calls it one"
        files = counted(len(archive.files(self._lake)), "file")
        yield f"  the raw archive ({files}): the login, the uid, and their records' text, such as paths and comments"
        if self._config.iceberg:
            yield f"  the Iceberg tables in {self._config.iceberg.namespace}, whose older snapshots are deleted"
        yield "Their jobs lose their names. Hours and charges stay as they are."
        yield from self.leftovers()

    def leftovers(self) -> Iterator[str]:
        yield "It cannot reach:"
        yield "  Kafka's topics, until their retention ends, and what consumers and alert routes have received"
        yield "  old backups and copies of the lake; `jobtide backup` brings a backup up to date, erasure included"
        yield "  the scheduler's own files"
        if self._lake.spool.exists():
            yield "  the first and last 4 KiB of each tailed file, which the spool keeps to recognise the file"
        if not self._config.iceberg:
            yield "  Iceberg, if another config publishes this lake; its next publication erases the person there"
        if any(path.is_file() for path in self._lake.damaged.rglob("*")):
            yield f"  the damaged files in {self._lake.damaged}: delete them"
        damaged = [month for month, _ in statements.faults(self._lake) if month in statements.months(self._lake)]
        if damaged:
            yield f"  the damaged statements for {some(damaged)}, until they are restored"
        yield from (f"  {place}, which is not the name of a user, and stays" for place in self._other_uses())
        rules = [*self._config.rate, *self._config.rule, *self._config.route]
        if re.search(_as_part(self._login), " ".join(each.model_dump_json() for each in rules)):
            yield f"  the config, which mentions {self._login}"

    def run(self, on_file: Callable[[Path], object]) -> str:
        """Returns the pseudonym. Every step can be repeated, so a second run completes an interrupted one."""
        lake = self._lake
        with lake.lock("eraser"):
            is_running = {role: lake.is_locked(role) for role in ("writer", "alerter")}
            person, people = self._record()
            _settle(lake, "writer", lake.ledger, len(people), is_running["writer"])
            self._keep_prices(person)  # of the jobs that the writer has stored meanwhile
            if lake.alerts.exists():
                _settle(lake, "alerter", lake.alerts, len(people), is_running["alerter"])
            with lake.locked("upkeep"):
                erasure.erase(lake, on_file)
            self._clean_spool()
        if self._config.kafka:
            data, clusters = msgspec.json.encode(people), {*Freshness.load(lake).delivered_at}
            clusters |= {source.cluster for source in self._config.source}
            notices = [Capture(kind="forget", cluster=name, read_at=clock.now(), data=data) for name in clusters]
            deliver(notices, self._config, Counters(), has_config=True)
        if self._config.iceberg:
            from jobtide.iceberg.publication import publish

            publish(lake, self._config.iceberg)
        return person.pseudonym

    def _record(self) -> tuple[Person, Forgotten]:
        """Roles act when the list grows, so a person whose uids are found only now is listed once more."""
        known = forgotten.read(self._lake)
        salted, earlier = Forgotten(known.salt or secrets.token_hex(16)), known.person(self._login, self._newest)
        found = uids.find(self._lake, self._login, [earlier.stand_in] if earlier else [])
        found |= log_erasure.uids_of(self._lake, self._names)
        until = max(clock.now(), self._newest)
        person = earlier or Person(f"u-{secrets.token_hex(8)}", _stand_in(self._login, known), [], until)
        # A uid that stands for no known login gets a keyed pseudonym too.
        names = [*self._names, *(pseudonym(uid, key) for uid in found if (key := self._config.pseudonym_key))]
        stand_ins = dict(person.uids or {})
        for uid in found:
            stand_ins.setdefault(salted.digest(uid), _uid_stand_in(uid, known))
        person = replace(person, digests=sorted({*person.digests, *map(salted.digest, names)}), uids=stand_ins)
        self._keep_prices(person)
        if earlier and earlier.uids == person.uids:
            return earlier, known
        others = [person if each.pseudonym == person.pseudonym else each for each in known.people]
        with commits.locked(self._lake):  # a statement is stored either before this, or without the person
            forgotten.write(self._lake, people := Forgotten(salted.salt, [*others, person]))
        return person, people

    def _keep_prices(self, person: Person) -> None:
        tariff, closed = self._config.tariff, rates_in_force(statements.survey(self._lake)[0])
        rates = [*tariff.rates, *(rate for each in closed.values() for rate in each)]
        rates += tariff.as_in_lake(self._fetch, rates)
        erased_matches.record(self._lake, rates, self._names, person.pseudonym)

    def _clean_spool(self) -> None:
        for path in filter(Path.exists, (self._lake.spool, self._lake.log_spool)):
            (spool := Spool(path, self._config.spool_size)).compact()
            if spool.rows() and not self._lake.is_locked("connector"):
                log.warning("input is waiting in the spool, and is cleaned when `jobtide run` has stored it")

    def _count(self) -> tuple[dict[str, int], float]:
        """Returns how many rows of each table name the person, and the newest time that tells whose a row is."""
        tables = {f"{name}_events": list(family.columns) for name, family in FAMILIES.items()}
        counts, newest, names = {}, 0.0, ", ".join(map(quoted, self._names))
        for table, columns in (tables | {"statement_lines": ["user_name"]}).items():
            tests = [
                f"{name} IN ({names})" if name in PERSON_COLUMNS else _mentions(name, self._names)
                for name in naming_columns(table, columns)
            ]
            times = [f"epoch({name})" for name in TIME_COLUMNS if name in columns and "run_key" in columns]
            selected = f"count(*) AS count, max(coalesce({', '.join([*times, '0'])})) AS newest"
            [row] = self._fetch(f"SELECT {selected} FROM {table} WHERE {' OR '.join(tests) or 'false'}")
            if row["count"]:
                counts[table], newest = row["count"], max(newest, row["newest"])
        return counts, newest

    def _other_uses(self) -> Iterator[str]:
        for table, columns in _KEPT.items():
            for column in columns:
                others = f" AND user_name NOT IN ({', '.join(map(quoted, self._names))})" * (column == "name")
                has_login = f"regexp_matches({column}, {quoted(_as_part(self._login))})"
                query = f"SELECT DISTINCT {column} AS value FROM {table} WHERE {has_login}{others}"
                if values := sorted(repr(row["value"]) for row in self._fetch(query)):
                    yield f"the {column} {some(values, 3)} in {table}"

    def _is_in_archive(self) -> bool:
        """Retention may have removed their events, and left the raw input or lines of a log."""
        if self._fetch(f"FROM log_lines WHERE {_mentions('message', self._names)} LIMIT 1"):
            return True
        word = re.compile(_as_word(self._login).encode())
        messages = archive.read_on(archive.files(self._lake), log.warning)
        return any(self._login.encode() in each.value and word.search(each.value) for each in messages)


def _as_word(name: str) -> str:
    return rf"(^|[^\w.-]){re.escape(name)}($|[^\w.-]|[.-]($|\W))"


def _as_part(name: str) -> str:
    return rf"(^|[^A-Za-z0-9]){re.escape(name)}($|[^A-Za-z0-9])"


def _mentions(column: str, names: list[str]) -> str:
    return f"regexp_matches({column}, {quoted('|'.join(map(_as_word, names)))})"


def _stand_in(login: str, known: Forgotten) -> str:
    """Returns a random name that has as many bytes as the login, and that no login can be."""
    for _ in range(10_000):
        letters = (secrets.choice(string.ascii_letters + string.digits) for _ in login.encode()[1:])
        if not known.person(name := secrets.choice(STAND_IN_MARKS) + "".join(letters)):
            return name
    raise JobtideError(f"too many logins of {counted(len(login), 'letter')} are forgotten already")


def _uid_stand_in(uid: str, known: Forgotten) -> str:
    for _ in range(10_000):
        if not known.holders_of_uid(number := "0" + "".join(secrets.choice(string.digits) for _ in uid[1:])):
            return number
    raise JobtideError(f"too many uids of {counted(len(uid), 'digit')} are forgotten already")


def _settle(lake: Lake, role: str, database: Path, people: int, is_running: bool) -> None:
    """Cleans a role's state, or waits until the running role has reloaded and done so."""
    began = free_since = time.monotonic()
    if is_running:
        log.info("waiting for the running %s to reload", role)
    while forgotten.erased_from(database) < people:
        if not is_running or time.monotonic() - free_since > RESTART:
            with suppress(Busy):
                return _clean(lake, role)
            is_running, free_since = True, time.monotonic()
        if time.monotonic() - began > PATIENCE:
            raise JobtideError(f"the {role} of the lake has not reloaded: restart it, and run this command again")
        time.sleep(0.2)
    return None


def _clean(lake: Lake, role: str) -> None:
    if role == "writer":
        with LakeWriter(lake) as writer:
            return erase_from_ledger(writer)
    with lake.lock(role), closing(Outbox(lake.alerts)) as outbox:
        return erase_from_alerts(lake, outbox)
