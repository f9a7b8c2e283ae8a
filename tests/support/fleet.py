"""A simulated fleet with planted lemons, and with what could be taken for one."""

import random
from typing import NamedTuple

from tests.support.node_logs import line, xid
from tests.support.simulation import T0

DAY = 86400
EVIDENCE = ("logs", "accounting", "failed jobs")  # how a failure shows: as an Xid, as NODE_FAIL, or only as FAILED
RATE = 6.5 / 1000  # failures for each busy day of a healthy node
USERS, USUAL_FAILURES = 200, 0.05


class Fleet(NamedTuple):
    inputs: list[str]
    lemons: set[str]


def simulate(seed, evidence, nodes=2000, days=90, lemons=20, factor=20):
    """Nodes are busy for 20% to 100% of the time. A tenth of the jobs take four neighbours.

    One user's jobs always fail, and all go to one healthy node. Another's bring one healthy node down each time.
    """
    pick, names = random.Random(seed), [f"n{number:04}" for number in range(nodes)]
    planted = set(pick.sample(names[4:], lemons))
    rows, log = ["job_id,user_name,partition,state,started_at,ended_at,nodes,cpus\n"], []

    def add(user, state, start, end, on):
        rows.append(f'{len(rows)},{user},batch,{state},{T0 + int(start)},{T0 + int(end)},"{",".join(on)}",4\n')

    for first in range(0, nodes, 4):
        rack, load, now = names[first : first + 4], pick.uniform(0.2, 1), 0.0
        while now < days * DAY:
            length = pick.uniform(0.1, 0.9) * DAY
            for on in [rack] if pick.random() < 0.1 else zip(rack):
                after, node = min(
                    (pick.expovariate(RATE * factor ** (node in planted)) * DAY + 60, node) for node in on
                )
                state = "FAILED" if pick.random() < USUAL_FAILURES else "COMPLETED"
                if after < length:
                    state = "NODE_FAIL" if evidence == "accounting" else "FAILED"
                    log += [line(int(now + after) - 5, xid(79, pick.randrange(4)), node)] * (evidence == "logs")
                add(f"u{pick.randrange(USERS)}", state, now, now + min(after, length), on)
            now += length / load
    for day in range(days):
        add("crasher", "NODE_FAIL", day * DAY, day * DAY + 600, [names[0]])
        for minute in range(5):
            add("broken", "FAILED", start := day * DAY + 60 * minute, start + 30, [names[1]])
            log += [line(start + 25, xid(31), names[1])] * (evidence == "logs")
    return Fleet(["".join(rows), *(["".join(sorted(log))] if log else [])], planted)
