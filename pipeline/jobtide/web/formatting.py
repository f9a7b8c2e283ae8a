"""Values and column names as the page shows them."""

import json
import re
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from decimal import Decimal
from typing import Any

from markupsafe import Markup, escape

from jobtide import wording
from jobtide.queries.cells import with_unit

NOTHING = "\N{EN DASH}"
_HEADINGS = {
    "display_id": "Job",
    "job_id": "Job",
    "user_name": "User",
    "tree": "Account",
    "gres_type": "GPU type",
    "why": "Reason",
    "began_at": "Since",
    "ended_at": "Ended",
    "waited_seconds": "Waited",
    "ran_seconds": "Ran",
    "outage_seconds": "For",
    "max_seconds": "Slowest thread (s)",
    "seconds": "Seconds",
    "useful_seconds": "Useful seconds",
    "summary": "Alert",
    "energy_joules": "Energy (kWh)",
    "mean_util_percent": "Mean use",
    "used_percent": "Share used",
    "runs_out_on": "Runs out on",
    "qos": "QOS",
    "kwh": "kWh",
    "accounting_kwh": "kWh from accounting",
    "gpu_kwh": "kWh from GPUs",
    "co2e_kg": "CO2e (kg)",
    "wasted_gib_hours": "Wasted GiB-hours",
    "struck_at": "Time",
    "description": "Fault",
    "gpu_index": "GPU",
    "pci_address": "PCI address",
    "link": "Tied to the job",
    "failed_jobs": "Jobs that then failed",
    "node_days": "Node-days",
    "failures_per_1000_node_days": "Failures per 1,000 node-days",
    "rate_low": "95% interval from",
    "rate_high": "95% interval to",
    "mtbf_hours": "Hours between failures",
    "repair_hours": "Hours to repair",
    "is_suspect": "Verdict",
    "suspect_because": "Why",
}
_PLAIN = ("exit_code", "process_id", "thread_id", "gpu")  # numbers that are names


def heading(column: str) -> str:
    name = column.removesuffix("_at").removesuffix("_seconds").removesuffix("_bytes").removesuffix("_percent")
    name = re.sub("gpu|cpu|mig", lambda abbreviation: abbreviation[0].upper(), name)
    words = name.replace("PU_hours", "PU-hours").replace("_", " ")
    return _HEADINGS.get(column) or words[:1].upper() + words[1:]


def shown(value: Any, column: str, zone: tzinfo) -> str:
    match value:
        case None:
            return ""
        case datetime():
            return when(value, zone)
        case list():
            return ", ".join(map(str, value))
        case wording.Money():
            return f"{value:,f}"
        case int() | float() | Decimal() if column not in _PLAIN:
            return _quantity(float(value), column)
    return str(value)


def when(moment: datetime | None, zone: tzinfo) -> str:
    return f"{moment.astimezone(zone):%Y-%m-%d %H:%M:%S}" if moment else ""


def with_times_in(text: str, zone: tzinfo) -> str:
    """The commands' warnings have their times in UTC."""

    def local(found: re.Match[str]) -> str:
        with suppress(ValueError, OverflowError):  # a note may quote what the visitor has typed
            return f"{datetime.fromisoformat(found[0]).astimezone(zone):%Y-%m-%d %H:%M:%S %Z}"
        return found[0]

    return re.sub(r"[\d-]{10}T[\d:]{8}Z", local, text)


def without_commands(note: str) -> str:
    """A warning may end with what to do on the command line or in the config, which only an administrator can."""
    note = re.sub(r"there is no \[\[(\w+)\]\]", r"no \1 is configured", note)
    return re.sub(r"[;:.] [^;:.]*(`|--config).*", "", note)


def with_code(note: str) -> Markup:
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(note))))


def number(value: float | None) -> str:
    if value is None:
        return NOTHING
    return f"{value:,.0f}" if abs(value) >= 100 or value == int(value) else f"{Decimal(f'{value:.3g}'):f}"


def is_number(value: object) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


def chart_data(value: object) -> str:
    """Encodes data as JSON for a chart. Times are in UTC with no zone suffix, as Plotly expects."""
    return json.dumps(value, default=lambda moment: moment.astimezone(UTC).isoformat(" ", "milliseconds")[:-6])


def _quantity(value: float, column: str) -> str:
    if column != "energy_joules" and (text := with_unit(value, column)):  # that column has its unit in its heading
        return text
    if column in ("budget", "used", "remaining"):
        return f"{value:,.2f}"
    return number(value / 3.6e6 if column == "energy_joules" else value)
