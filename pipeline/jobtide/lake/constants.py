"""The numbers and lists that rules in Python share with SQL, where each is written as $name."""

from string import Template

from jobtide.model import faults, samples, states
from jobtide.schedulers.folders import BY_NAME

_KILLS = (
    repr((job_state, node_state, outage.noticed_within))
    for job_state, outage in states.KILLED_BY_OUTAGE.items()
    for node_state in outage.node_states
)
CONSTANTS = {
    "ordinary_reasons": repr(states.ORDINARY_REASONS),
    "hold_pattern": repr(f"^({'|'.join(states.BLOCKING_REASONS)})"),
    "kills": f"(VALUES {', '.join(_KILLS)}) kills (job_state, node_state, noticed_within)",
    "sharing_nodes": repr([name for name, dialect in BY_NAME.items() if dialect.shares_nodes]),
    "evicting_drains": repr([name for name, dialect in BY_NAME.items() if dialect.drain_evicts]),
    "fatal_within": f"INTERVAL {faults.FATAL_WITHIN} SECONDS",
    "fatal_endings": repr(faults.FATAL_ENDINGS),
    "idle_below": str(samples.IDLE_BELOW),
    "spins_from": str(samples.SPINS_FROM),
    "spins_below_sm": str(samples.SPINS_BELOW_SM),
    "spins_within": str(samples.SPINS_WITHIN),
    "reach_millis": str(1000 * samples.SAMPLE_REACH),
    "pause_millis": str(1000 * samples.LONGEST_PAUSE),
}


def with_constants(sql: str) -> str:
    return Template(sql).safe_substitute(CONSTANTS)
