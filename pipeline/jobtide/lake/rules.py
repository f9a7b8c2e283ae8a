"""Whether a lake has pseudonyms, and with which key. Whatever writes user names to the lake asks here first.

A lake may start to use a key at any time. From then on it takes no other key, and no real names.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import msgspec
import pyarrow.parquet as pq

from jobtide.core.privacy import fingerprint, pseudonym
from jobtide.core.processor import Processor
from jobtide.lake import archive, commits, forgotten
from jobtide.lake.layout import Lake, sync
from jobtide.model.forgotten import PERSON_COLUMNS, is_pseudonym
from jobtide_connectors.errors import UsageError

TRIED = 20_000  # names in the archive that are tried with a key, before it counts as wrong
_OF_PEOPLE = ("jobs", "job_events", "manager_events", "config_events")
_OR_REKEY = "or make a new lake with `jobtide replay --rekey`"
_NEEDS_KEY = "the lake {} has pseudonyms in place of user names: give the --config with their key, " + _OR_REKEY
_OTHER_KEY = "the pseudonyms of the lake {} were made with another key: give the --config with that key, " + _OR_REKEY


class Pseudonyms(msgspec.Struct):
    key_fingerprint: str | None  # None while the lake takes real names


def check(lake: Lake, key: bytes | None) -> None:
    """Raises unless names may be written with this key, or with none. It writes nothing."""
    if not (known := _read(lake)):
        _check_by_content(lake, key)
    elif known.key_fingerprint not in (None, fingerprint(key)):
        raise UsageError((_OTHER_KEY if key else _NEEDS_KEY).format(lake.root))


def record(lake: Lake, key: bytes | None) -> None:
    """Checks the key, and makes it the lake's. The lake must exist."""
    wanted = Pseudonyms(fingerprint(key))
    if _read(lake) == wanted:
        return
    with commits.locked(lake):  # two commands may bring different keys at once
        check(lake, key)
        known = _read(lake)
        if known and known != wanted and lake.is_locked("processor"):
            raise UsageError(
                f"the pipeline that is running on {lake.root} stores real names: give it the pseudonym key first"
            )
        _write(lake, wanted)


def learn(lake: Lake, key_fingerprint: str | None) -> None:
    """For the sink on Kafka, which may lack the key: notes that the workers use one."""
    if key_fingerprint and not ((known := _read(lake)) and known.key_fingerprint):
        _write(lake, Pseudonyms(key_fingerprint))


def copy(lake: Lake, target: Lake) -> None:
    if known := _read(lake):
        _write(target, known)


def _read(lake: Lake) -> Pseudonyms | None:
    with suppress(FileNotFoundError, NotADirectoryError, ValueError):
        return msgspec.json.decode(lake.pseudonyms.read_bytes(), type=Pseudonyms)
    return None


def _write(lake: Lake, pseudonyms: Pseudonyms) -> None:
    lake.replace(lake.pseudonyms, msgspec.json.encode(pseudonyms))
    sync(lake.root)


def _check_by_content(lake: Lake, key: bytes | None) -> None:
    """For a lake that has no record, or has lost it. The right key turns a name in the archive into a stored one."""
    stored = _stored_names(lake)
    keyed = set(filter(is_pseudonym, stored)) - {person.pseudonym for person in forgotten.read(lake).people}
    if not keyed:
        return
    if not key:
        raise UsageError(_NEEDS_KEY.format(lake.root))
    has_tried = False
    for name in islice(_archived_names(lake), TRIED):
        if pseudonym(name, key) in keyed:
            return
        has_tried |= name not in stored  # one that is stored as it is came before the key, and proves nothing
    if has_tried:
        raise UsageError(_OTHER_KEY.format(lake.root))


def _stored_names(lake: Lake) -> set[str]:
    names = set[str]()
    for name in commits.listing(lake, _OF_PEOPLE):
        with suppress(OSError, ValueError):  # `verify` reports it
            file = pq.ParquetFile(lake.root / name)
            for column in file.read([each for each in PERSON_COLUMNS if each in file.schema_arrow.names]).columns:
                names.update(filter(None, column.unique().to_pylist()))
    return names


def _archived_names(lake: Lake) -> Iterator[str]:
    """The newest files come first, because retention may have removed the jobs of the oldest."""
    people = forgotten.read(lake)
    for path in reversed(archive.files(lake)):
        (processor := Processor()).forget(people)
        for message in archive.read_on([path], lambda _: None):
            for event in processor.stream(message):
                name = event.get("user_name") or event.get("owner")
                if name and not is_pseudonym(name) and not people.holders(name):
                    yield name
