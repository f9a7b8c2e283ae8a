"""Small made-up sacct tables, and the figures that a lake gives for them."""

import json

from tests.support.kit import jobtide

TWO_GPUS = "cpu=4,gres/gpu=2,mem=8G,node=1"
USUAL = {"JobID": "1", "User": "ann", "State": "COMPLETED", "Submit": "08:00", "AllocTRES": TWO_GPUS}


def table(*rows):
    """A time such as 09:00 is on 3 March 2025. A column that is None is left out."""
    rows = [{name: cell for name, cell in (USUAL | row).items() if cell is not None} for row in rows]
    for row in rows:
        row |= {
            name: f"2025-03-03T{row[name]}:00" for name in ("Submit", "Start", "End") if len(row.get(name, "")) == 5
        }
    return "".join("|".join(map(str, cells)) + "\n" for cells in (rows[0], *(row.values() for row in rows)))


def report(site, name="gpu-hours", *options):
    """Returns the total hours, or None if the report has no row, and its warnings."""
    result = jobtide("report", name, "--lake", site.lake, "--output", "json", *options)
    assert result.status == 0, result.err
    hours = [row[name.replace("-", "_")] for row in json.loads(result.out)]
    return sum(hours) if hours else None, result.err


def notices(site):
    return [event["reason"] for event in site.events("--type", "source.notice")]
