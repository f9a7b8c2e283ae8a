"""Takes forgotten people out of raw snapshots, without changing their length or what else they report.

No list of personal fields could be complete, since sites add their own. So every word of a person's record is masked,
except for the words that the parser needs. Those are found by parsing the masked record.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Set
from itertools import compress, pairwise
from typing import NamedTuple, TypeVar

from xxhash import xxh3_128_digest

from jobtide.erasure.excerpts import Excerpt, mentions
from jobtide.model.forgotten import Forgotten, Person
from jobtide_connectors.capture import MIB, Capture

CHECKED_WHOLE = 4 * MIB  # a snapshot up to this size is parsed once more, after all its records are redacted
REMEMBERED = 20_000  # verdicts on records
LONG = 1 << 16  # bytes; a longer text that is no record is recognised by what surrounds the login

_IN_LOGINS = re.compile(rb"[\w.@\\\x80-\xff-]")
_TO_WORDS = bytes(byte if _IN_LOGINS.match(bytes([byte])) else 32 for byte in range(256))
# A word and the numbers that go with it, as in "patient 12-345", or else a long number.
_TOKEN = re.compile(rb"((?:\\.|[A-Za-z\x80-\xff])++)((?:[ _.+/()-]{0,2}+\d++)*+)|(?<![\d-])\d[\d-]{6,}+")
_ZERO = re.compile(rb"(?<!\d)0++(?!\d)")
_ANY_DIGIT = bytes.maketrans(b"0123456789", b"1" * 10)
_MASK = bytes(byte if byte in b" _.+/()-" else ord("x") for byte in range(256))

T = TypeVar("T")
Edit = tuple[int, bytes]  # a position, and the bytes that overwrite those at it


class Verdict(NamedTuple):
    replaces: list[bool]  # for each place where the login stands in a record: does it mean the person?
    masks: frozenset[bytes]  # the words to mask, if the record is theirs


class Redactor:
    def __init__(self, forgotten: Forgotten) -> None:
        self._forgotten, self._lengths = forgotten, {len(person.stand_in) for person in forgotten.people}
        self._needed = defaultdict[str | None, set[bytes]](set)  # by format
        self._verdicts: dict[bytes, Verdict] = {}

    def edits(self, capture: Capture) -> list[Edit]:
        """Returns what to overwrite in a snapshot."""
        data = capture.data
        for login in (logins := self._logins_in(data)):
            for person in self._forgotten.holders(_text(login)):
                data = self._without(login, person, capture.replace(data=data))
        return _differences(capture.data, data) if logins else []

    def in_text(self, text: bytes) -> bytes:
        """Replaces the logins in text that no parser reads."""
        for login in self._logins_in(text):
            text = _pattern(login).sub(self._forgotten.holders(_text(login))[0].stand_in.encode(), text)
        return text

    def _logins_in(self, data: bytes) -> list[bytes]:
        words = set[bytes]()
        for start in range(0, len(data), MIB):
            words.update(data[start : start + MIB + 256].translate(_TO_WORDS).split())
        compound = [word for word in words if b"@" in word or b"\\" in word]
        words.update(part for word in compound for part in re.split(rb"@|\\[nt]?", word))
        fitting = (word for each in words if len(word := each.strip(b".-")) in self._lengths)
        return sorted({each.encode() for each in self._forgotten.logins_among(map(_text, fitting))})

    def _without(self, login: bytes, person: Person, capture: Capture) -> bytes:
        if len(self._verdicts) > REMEMBERED:
            self._verdicts.clear()
        result, logins_only, known = bytearray(capture.data), bytearray(capture.data), len(self._verdicts)
        for excerpt in mentions(_pattern(login), capture):
            span = slice(*excerpt.span)
            logins_only[span], result[span] = self._redact(login, person, excerpt)
        if len(self._verdicts) > known and len(result) <= CHECKED_WHOLE:
            whole = Excerpt.whole(capture)
            if whole.meaning(bytes(result), self._forgotten) != whole.meaning(capture.data, self._forgotten):
                self._verdicts.clear()
                return bytes(logins_only)
        return bytes(result)

    def _redact(self, login: bytes, person: Person, excerpt: Excerpt) -> tuple[bytes, bytes]:
        """Returns the record with the login replaced, and with the person's text masked too."""
        record, capture, stand_in = excerpt.record, excerpt.capture, person.stand_in.encode()
        places, shape = [found.start() for found in _pattern(login).finditer(record)], record
        if len(record) > LONG and not excerpt.is_record:
            shape = b"\0".join(record[max(at - 100, 0) : at + 100] for at in places)
        # Polls repeat a record with other numbers. But after the erasure, its times decide whose it is.
        if capture.read_at <= person.until:
            shape = _ZERO.sub(b"z", shape).translate(_ANY_DIGIT)
        setting = stand_in, len(places), capture.format, capture.heading, capture.columns
        key = xxh3_128_digest(repr(setting).encode() + shape)
        needed = self._needed[excerpt.fmt.name if excerpt.fmt else None]
        if (verdict := self._verdicts.get(key)) is None:
            verdict = self._verdicts[key] = self._judge(excerpt, places, stand_in, needed)
        record = _overwritten(record, list(compress(places, verdict.replaces)), stand_in)
        return record, _masked(record, verdict.masks) if verdict.masks else record

    def _judge(self, excerpt: Excerpt, places: list[int], stand_in: bytes, needed: set[bytes]) -> Verdict:
        """Also adds to `needed` the words of this record that its parser needs."""
        record, wanted = excerpt.record, excerpt.meaning(excerpt.record, self._forgotten)

        def is_harmless(changed: bytes) -> bool:
            return excerpt.meaning(changed, self._forgotten) == wanted

        replaced = _most(places, lambda some: is_harmless(_overwritten(record, some, stand_in)))
        record = _overwritten(record, replaced, stand_in)
        masked = list[bytes]()
        if replaced and _is_theirs(excerpt, record, _text(stand_in)):
            words = _words(record) - needed
            masked = _most(sorted(words), lambda some: is_harmless(_masked(record, set(some))))
            needed |= words.difference(masked)
        return Verdict([at in replaced for at in places], frozenset(masked))


def _is_theirs(excerpt: Excerpt, record: bytes, stand_in: str) -> bool:
    """A record that mentions the person, and has no owner that jobtide reads, counts as theirs too."""
    with_it, without_it = (
        Counter(owner for each in excerpt.observe(text) for owner in each.owners if owner) for text in (record, b"")
    )
    owners = set(with_it - without_it)
    return stand_in in owners or not owners if excerpt.is_record else owners == {stand_in}


def _most(items: list[T], is_allowed: Callable[[list[T]], bool]) -> list[T]:
    """Returns as many of the items as are allowed together. Few are refused, so it halves what fails."""
    taken, untried = list[T](), [items] if items else []
    while untried:
        if is_allowed(taken + (some := untried.pop())):
            taken += some
        elif len(some) > 1:
            untried += some[: len(some) // 2], some[len(some) // 2 :]
    return taken


def _pattern(login: bytes) -> re.Pattern[bytes]:
    """The login comes first, because a search for a literal is much faster. It may follow an escape such as \\n."""
    name = re.escape(login)
    return re.compile(rb"%s(?:(?<![\w\x80-\xff]%s)(?<!\w[.-]%s)|(?<=\\[nt]%s))(?![.-]?[\w\x80-\xff])" % ((name,) * 4))


def _words(record: bytes) -> set[bytes]:
    return {name for token in _TOKEN.finditer(record) for name, text in _parts(token) if text}


def _masked(record: bytes, words: Set[bytes]) -> bytes:
    def mask(token: re.Match[bytes]) -> bytes:
        return b"".join(text.translate(_MASK) if name in words else text for name, text in _parts(token))

    return _TOKEN.sub(mask, record)


def _parts(token: re.Match[bytes]) -> list[tuple[bytes, bytes]]:
    """Returns each part with the name by which it counts as a word. Numbers are named by their word, or their form."""
    if word := token[1]:
        return [(word, word), (word + b"#", token[2])]
    return [(token[0].translate(_ANY_DIGIT), token[0])]


def _overwritten(data: bytes, places: list[int], text: bytes) -> bytes:
    result = bytearray(data)
    for position in places:
        result[position : position + len(text)] = text
    return bytes(result)


def _differences(old: bytes, new: bytes, block: int = 4096) -> list[Edit]:
    blocks = pairwise(range(0, len(old) + block, block))
    return [(start, new[start:end]) for start, end in blocks if old[start:end] != new[start:end]]


def _text(word: bytes) -> str:
    return word.decode(errors="replace")
