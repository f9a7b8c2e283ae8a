"""What `scontrol show node` would print of nodes with four GPUs each."""

from tests.support.simulation import captured


def node_poll(nodes, now):
    """`nodes` has a state and a reason by name, or None for a node that is up."""
    return captured(now) + "".join(_record(name, *(out or ("MIXED", None))) for name, out in nodes.items())


def _record(name, state, reason):
    lines = [
        f"NodeName={name} Arch=x86_64 CoresPerSocket=16",
        "CPUAlloc=0 CPUTot=32",
        "Gres=gpu:a100:4",
        f"State={state} ThreadsPerCore=1",
        "CfgTRES=cpu=32,gres/gpu=4",
        "CurrentWatts=0 AveWatts=0",
        *[f"Reason={reason}"] * bool(reason),
    ]
    return "\n   ".join(lines) + "\n\n"
