"""Takes forgotten people out of raw snapshots, without changing their length or what else they report.

No list of personal fields could be complete, since sites add their own. So every word of a person's record is masked,
except for the words that the parser needs. Those are found by parsing the masked record.

A uid is a short number, which may as well be a size or a job's id. It is overwritten in the person's own records, and
elsewhere only where the text calls it a uid.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Set
from functools import partial
from itertools import compress, pairwise
from typing import NamedTuple, TypeVar

from xxhash import xxh3_128_digest

from jobtide.erasure.excerpts import Excerpt, mentions
from jobtide.model.forgotten import SHORTEST_UID, Forgotten, Person
from jobtide.model.observations import JobReport
from jobtide_connectors.capture import MIB, Capture

CHECKED_WHOLE = 4 * MIB  # a snapshot up to this size is parsed once more, after all its records are redacted
REMEMBERED = 20_000  # verdicts on records
LONG = 1 << 16  # bytes; a longer text that is no record is recognised by what surrounds the login

_IN_LOGINS = re.compile(rb"[\w.@\\\x80-\xff-]")
_TO_WORDS = bytes(byte if _IN_LOGINS.match(bytes([byte])) else 32 for byte in range(256))
# A word and the numbers that go with it, as in "patient 12-345", or else a long number.
_TOKEN = re.compile(rb"((?:\\.|[A-Za-z\x80-\xff])++)((?:[ _.+/()-]{0,2}+\d++)*+)|(?<![\d-])\d[\d-]{6,}+")
_LABELLED_UID = re.compile(rb"(?<![a-z])(?:[er]?uid|user_?id)\W{1,30}(\d{%d,10})\b" % SHORTEST_UID, re.IGNORECASE)
_BEFORE_UID = re.compile(rb"(?:\bby|uid|user_?id)\W{1,3}\Z", re.IGNORECASE)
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
        self._uid_lengths = {len(each) for person in forgotten.people for each in (person.uids or {}).values()}
        self._seen_uids: dict[bytes, Person] = {}  # in their records, which may have come after the erasure
        self._uid_verdicts: dict[bytes, list[bytes | None]] = {}  # what overwrites each place of a uid in a record

    def edits(self, capture: Capture) -> list[Edit]:
        """Returns what to overwrite in a snapshot."""
        data, words = capture.data, _words_in(capture.data)
        for login in self._logins_among(words):
            for person in self._forgotten.holders(_text(login)):
                data = self._without(login, partial(self._redact, login, person), capture.replace(data=data))
        for uid, person in self._uids_among(words):
            data = self._without(uid, partial(self._redact_uid, uid, person), capture.replace(data=data))
        return [] if data is capture.data else _differences(capture.data, data)

    def in_text(self, text: bytes) -> bytes:
        """Replaces the logins and uids in text that no parser reads."""
        words = _words_in(text)
        for login in (logins := self._logins_among(words)):
            text = word_pattern(login).sub(self._forgotten.holders(_text(login))[0].stand_in.encode(), text)
        for uid, _ in self._uids_among(words):
            places = [found.start() for found in word_pattern(uid).finditer(text)]
            text = _overwritten(text, [at for at in places if logins or _is_called_uid(text, at)], _filler(uid))
        return text

    def _logins_among(self, words: set[bytes]) -> list[bytes]:
        fitting = (word for word in words if len(word) in self._lengths)
        return sorted({each.encode() for each in self._forgotten.logins_among(map(_text, fitting))})

    def _uids_among(self, words: set[bytes]) -> list[tuple[bytes, Person]]:
        numbers = (word for word in words if len(word) in self._uid_lengths and word.isdigit() and word[:1] != b"0")
        known = [(uid, person) for uid in sorted(numbers) for person in self._forgotten.holders_of_uid(_text(uid))]
        return known + [each for each in self._seen_uids.items() if each[0] in words and each not in known]

    def _without(self, word: bytes, redact: Callable[[Excerpt], tuple[bytes, bytes]], capture: Capture) -> bytes:
        """`redact` returns a record with the least that must change, and with all that may."""
        if self._judged() > REMEMBERED:
            self._drop_verdicts()
        result, least, known = bytearray(capture.data), bytearray(capture.data), self._judged()
        for excerpt in mentions(word_pattern(word), capture):
            span = slice(*excerpt.span)
            least[span], result[span] = redact(excerpt)
        if self._judged() > known and len(result) <= CHECKED_WHOLE:
            whole = Excerpt.whole(capture)
            if whole.meaning(bytes(result), self._forgotten) != whole.meaning(capture.data, self._forgotten):
                self._drop_verdicts()
                return bytes(least)
        return bytes(result)

    def _judged(self) -> int:
        return len(self._verdicts) + len(self._uid_verdicts)

    def _drop_verdicts(self) -> None:
        self._verdicts.clear()
        self._uid_verdicts.clear()

    def _redact_uid(self, uid: bytes, person: Person, excerpt: Excerpt) -> tuple[bytes, bytes]:
        record = excerpt.record
        places = [found.start() for found in word_pattern(uid).finditer(record)]
        if person.stand_in.encode() not in record:
            places = [at for at in places if _is_called_uid(record, at)]
        if not places:
            return record, record
        key = _verdict_key(excerpt, person, places, (uid, places))
        if (texts := self._uid_verdicts.get(key)) is None:
            texts = self._uid_verdicts[key] = self._judge_uid(excerpt, places, uid, person)
        for at, text in zip(places, texts, strict=True):
            record = _overwritten(record, [at], text or uid)
        return record, record

    def _judge_uid(self, excerpt: Excerpt, places: list[int], uid: bytes, person: Person) -> list[bytes | None]:
        """The stand-in still means the person. Where a format allows no leading zero, a filler may do."""
        record, wanted = excerpt.record, excerpt.meaning(excerpt.record, self._forgotten)
        stand_in, chosen = (person.uids or {}).get(self._forgotten.digest(_text(uid)), ""), dict[int, bytes]()

        def is_harmless(text: bytes, some: list[int]) -> bool:
            return excerpt.meaning(_overwritten(record, some, text), self._forgotten) == wanted

        for text in filter(None, (stand_in.encode(), _filler(uid))):
            replaced = _most([at for at in places if at not in chosen], partial(is_harmless, text))
            record = _overwritten(record, replaced, text)
            chosen |= dict.fromkeys(replaced, text)
        return [chosen.get(at) for at in places]

    def _redact(self, login: bytes, person: Person, excerpt: Excerpt) -> tuple[bytes, bytes]:
        """Returns the record with the login replaced, and with the person's text masked too."""
        record, stand_in = excerpt.record, person.stand_in.encode()
        places = [found.start() for found in word_pattern(login).finditer(record)]
        key = _verdict_key(excerpt, person, places, len(places))
        needed = self._needed[excerpt.fmt.name if excerpt.fmt else None]
        if (verdict := self._verdicts.get(key)) is None:
            verdict = self._verdicts[key] = self._judge(excerpt, places, person, needed)
        record = _overwritten(record, list(compress(places, verdict.replaces)), stand_in)
        return record, _masked(record, verdict.masks) if verdict.masks else record

    def _judge(self, excerpt: Excerpt, places: list[int], person: Person, needed: set[bytes]) -> Verdict:
        """Also adds to `needed` the words of this record that its parser needs."""
        record, wanted = excerpt.record, excerpt.meaning(excerpt.record, self._forgotten)
        stand_in = person.stand_in.encode()

        def is_harmless(changed: bytes) -> bool:
            return excerpt.meaning(changed, self._forgotten) == wanted

        replaced = _most(places, lambda some: is_harmless(_overwritten(record, some, stand_in)))
        record = _overwritten(record, replaced, stand_in)
        masked = list[bytes]()
        if replaced and _is_theirs(excerpt, record, person.stand_in):
            uids = {*uids_of(excerpt, record, person.stand_in), *map(_text, _LABELLED_UID.findall(record))}
            self._seen_uids |= {uid.encode(): person for uid in uids if not uid.startswith("0")}
            words = _words(record) - needed
            masked = _most(sorted(words), lambda some: is_harmless(_masked(record, set(some))))
            needed |= words.difference(masked)
        return Verdict([at in replaced for at in places], frozenset(masked))


def uids_of(excerpt: Excerpt, record: bytes, owner: str) -> set[str]:
    """Returns the uids that the parser reads beside this login."""
    reports = (each for each in excerpt.observe(record) if isinstance(each, JobReport))
    uids = (report.user_id or "" for report in reports if report.facts.user_name == owner)
    return {uid for uid in uids if len(uid) >= SHORTEST_UID and uid.isascii() and uid.isdecimal()}


def is_replaced_uid(uid: str) -> bool:
    return uid.startswith("0") or set(uid) in ({"8"}, {"9"})


def shape_of(record: bytes) -> bytes:
    """Polls repeat a record with other numbers."""
    return _ZERO.sub(b"z", record).translate(_ANY_DIGIT)


def _filler(uid: bytes) -> bytes:
    return (b"9" if uid.strip(b"9") else b"8") * len(uid)


def _is_called_uid(text: bytes, at: int) -> bool:
    return bool(_BEFORE_UID.search(text, max(at - 20, 0), at))


def _verdict_key(excerpt: Excerpt, person: Person, places: list[int], sought: object) -> bytes:
    """Records with the same key get the same verdict."""
    capture, shape = excerpt.capture, excerpt.record
    if len(shape) > LONG and not excerpt.is_record:
        shape = b"\0".join(shape[max(at - 100, 0) : at + 100] for at in places)
    if capture.read_at <= person.until:  # after the erasure, a record's times decide whose it is
        shape = shape_of(shape)
    setting = person.stand_in, sought, capture.format, capture.heading, capture.columns
    return xxh3_128_digest(repr(setting).encode() + shape)


def _words_in(data: bytes) -> set[bytes]:
    words = set[bytes]()
    for start in range(0, len(data), MIB):
        words.update(data[start : start + MIB + 256].translate(_TO_WORDS).split())
    compound = [word for word in words if b"@" in word or b"\\" in word]
    words.update(part for word in compound for part in re.split(rb"@|\\[nt]?", word))
    return {word.strip(b".-") for word in words}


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


def word_pattern(login: bytes) -> re.Pattern[bytes]:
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
