"""Finds the GPUs that only look busy, and describes them as events for the alert rules."""

from collections.abc import Iterator
from math import floor
from pathlib import Path

from jobtide.gpus.idle_gpus import DAY, extended_spans, gpu_event
from jobtide.model.events import Event
from jobtide.model.samples import IDLE_GPU_FIELDS
from jobtide.queries.scope import Fetch, Row, Scope

STEPS = 4  # in `gpu_idle_after`; each is judged as the report would judge it
MOSTLY = 0.9
MOST_STEPS = 1000  # in one query
_STEPS = Path(__file__).with_suffix(".sql").read_text()


def spinning_now(fetch: Fetch, after: float, now: float) -> list[Event]:
    """Returns an event for each held GPU that has been spinning for `after` seconds, up to its last samples."""
    last, events = floor(now / after * STEPS) + 1, []
    for row in _rows(fetch, after, last - 2 * STEPS, last, {}):
        if row["released_at"] is None and [is_spinning for _, is_spinning in _verdicts(row, after)][-1]:
            events.append(gpu_event("gpu.spinning", row, now, after))
    return events


def ended(subjects: Iterator[tuple[str, Row]], spinning: list[Event], after: float, now: float) -> list[Event]:
    """Takes the subjects of the open alerts, so that there is no state to keep or to lose."""
    still = {(event["run_key"], event["gpu"]) for event in spinning}
    return [
        gpu_event("gpu.spinning_ended", dict.fromkeys(IDLE_GPU_FIELDS) | subject | {"cluster": cluster}, now, after)
        for cluster, subject in subjects
        if subject.keys() == {"run_key", "gpu"} and (subject["run_key"], subject["gpu"]) not in still
    ]


def past_changes(fetch: Fetch, after: float, since: float, until: float, polls: dict[str, float]) -> Iterator[Event]:
    """Yields the events in order of time."""
    step, spinning = after / STEPS, set[tuple[str, str]]()
    days = [row["day"] * DAY for row in fetch("SELECT day FROM gpu_sample_days")]
    numbers = {floor(at / step) // MOST_STEPS for day in days for at in range(day, day + DAY + 1, max(int(step), 1))}
    for first in (number * MOST_STEPS for number in sorted(numbers)):
        start, end = first * step, (first + MOST_STEPS) * step
        if end < since or until < start:
            continue
        moments = []
        for row in _rows(fetch, after, first - 2 * STEPS, first + MOST_STEPS, polls):
            verdicts = [*_verdicts(row, after), *[(row["released_at"], False)] * bool(row["released_at"])]
            last = row["released_at"] or end
            moments += [(min(at, last), is_spinning, row) for at, is_spinning in verdicts if start < at <= end]
        for at, is_spinning, row in sorted(moments, key=lambda moment: (moment[0], not moment[1])):
            key = row["run_key"], row["gpu"]
            if is_spinning and key not in spinning:
                spinning.add(key)
                yield gpu_event("gpu.spinning", row, at, after)
            elif not is_spinning and key in spinning:
                spinning.remove(key)
                yield gpu_event("gpu.spinning_ended", row, at, after)


def _rows(fetch: Fetch, after: float, first: int, last: int, polls: dict[str, float]) -> list[Row]:
    return fetch(Scope().fill(_STEPS, spans=extended_spans(polls), step=after / STEPS, first=first, last=last))


def _verdicts(row: Row, after: float) -> Iterator[tuple[float, bool]]:
    """Yields the end of each step that has samples, and whether the GPU had then been spinning for long enough."""
    seconds = 0.0
    for at, sampled, spinning in row["steps"]:
        seconds = seconds + spinning if spinning >= MOSTLY * sampled else 0
        yield at, seconds >= MOSTLY * after
