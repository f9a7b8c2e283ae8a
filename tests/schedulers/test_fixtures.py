"""Each folder in fixtures/ is a format; each input in it has the events that it must give in a .jsonl beside it.

A line there names an event's type and any of its columns. The lines may come in any order, but must cover all events.
A GPU sample has the type `sample`.
"""

import json

import pytest

from jobtide.schedulers.registry import FORMATS
from tests.support.kit import ROOT

FIXTURES = ROOT / "tests" / "fixtures"
CASES = sorted(FIXTURES.glob("*/*.events.jsonl"))


@pytest.mark.parametrize("expected", CASES, ids=lambda path: f"{path.parent.name}/{path.name.partition('.')[0]}")
def test_fixture(site, expected):
    inputs = [path for path in expected.parent.glob(f"{expected.name.partition('.')[0]}.*") if path != expected]
    site.ingest(*inputs, options=() if "zoned" in expected.name else ("--tz", "UTC"), status=None)
    events = site.events()
    assert {event["source"] for event in events} <= {expected.parent.name}
    events += site.sql("SELECT 'sample' AS type, * FROM gpu_samples")
    for wanted in map(json.loads, expected.read_text().splitlines()):
        match = next((event for event in events if wanted.items() <= event.items()), None)
        assert match, f"no event like {wanted} among {[event for event in events if event['type'] == wanted['type']]}"
        events.remove(match)
    assert not events


def test_every_format_has_fixtures():
    assert {case.parent.name for case in CASES} == set(FORMATS)
