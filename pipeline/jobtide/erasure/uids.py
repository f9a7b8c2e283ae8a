"""Finds a person's uids. Only the raw archive has them, and they must be known before any record is changed."""

import logging
from collections.abc import Collection, Mapping

from jobtide.core.cluster import Ports
from jobtide.core.processor import Processor
from jobtide.core.snapshots import Reading
from jobtide.erasure.excerpts import mentions
from jobtide.erasure.redaction import is_replaced_uid, shape_of, uids_of, word_pattern
from jobtide.lake import archive
from jobtide.lake.layout import Lake
from jobtide_connectors.capture import Capture

REMEMBERED = 100_000  # shapes of records
log = logging.getLogger("jobtide")


def find(lake: Lake, login: str, stand_ins: Collection[str]) -> set[str]:
    """`stand_ins` are what an earlier erasure has put in the login's place."""
    found, barren = set[str](), set[int]()

    def search(capture: Capture, name: str) -> None:
        """Most records are not parsed: they have a uid that is known, or look like one that had none."""
        for excerpt in mentions(word_pattern(name.encode()), capture):
            shape = hash((capture.heading, capture.columns, shape_of(excerpt.record)))
            if shape in barren or any(word_pattern(uid.encode()).search(excerpt.record) for uid in found):
                continue
            uids = {uid for uid in uids_of(excerpt, excerpt.record, name) if name == login or not is_replaced_uid(uid)}
            found.update(uids)
            if not uids and len(barren) < REMEMBERED:
                barren.add(shape)

    def read(capture: Capture, _: Mapping[str, int]) -> Reading:
        for name in (login, *stand_ins):
            if name.encode() in capture.data:
                search(capture, name)
        return Reading(None, None, iter(()))

    processor = Processor(ports=Ports(read=read))  # it only joins chunks and cuts tailed files into snapshots
    for message in archive.read_on(archive.files(lake), log.warning):
        for _ in processor.stream(message):
            pass
    return found
