"""Decides which nodes or GPUs fail more than their peers. docs/faults.md states the tests."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from math import exp, lgamma, log, log1p
from typing import NamedTuple

LEVEL = 0.01  # the chance that one of the tests accuses anything in a healthy fleet
FEWEST_USERS = 3  # whose jobs must have failed on a node that has no failure of its own


class Exposure(NamedTuple):
    days: float
    busy_days: float
    joint_days: float  # its jobs' days, each times the job's number of nodes


class Failure(NamedTuple):
    units: frozenset[Hashable]  # one of these has failed
    user: str | None  # whose job alone shows it, if no log does


class FailedJobs(NamedTuple):
    """The days on which a user's jobs failed on a node, and how many their other jobs would lead one to expect."""

    days: int
    expected: float


def failing(
    peers: Mapping[Hashable, Exposure], failures: Sequence[Failure], tested: int
) -> Iterator[tuple[Hashable, str]]:
    """Yields each suspect with its reason. The worst explains its failures, which then accuse no other."""
    peers, failures = dict(peers), _credible(failures)
    while len(peers) > 1:
        total, own = Exposure(*map(sum, zip(*peers.values(), strict=True))), defaultdict[Hashable, list[Failure]](list)
        for failure in failures:
            for unit in peers.keys() & failure.units:
                own[unit].append(failure)
        chances = {unit: _chance(found, len(failures), peers[unit], total) for unit, found in own.items()}
        if not chances or min(chances.values()) * tested >= LEVEL:
            return
        worst = min(chances, key=lambda unit: (chances[unit], str(unit)))
        # Nodes that have only ever failed together cannot be told apart.
        if not any(found == own[worst] for unit, found in own.items() if unit != worst):
            expected = len(failures) * max(_shares(peers[worst], total)[:2])
            yield (
                worst,
                f"{len(own[worst])} failures, where its share would be {expected:.2g} (p = {chances[worst]:.1g})",
            )
        failures = [each for each in failures if worst not in each.units]
        del peers[worst]


def failing_jobs(by_user: Sequence[FailedJobs], tested: int) -> str | None:
    """Returns the reason to suspect a node. The user who speaks most against it is left out."""
    others = sorted(by_user, key=lambda each: each.days - each.expected)[:-1]
    days, expected = sum(each.days for each in others), sum(each.expected for each in others)
    users = sum(each.days > 0 for each in by_user)
    if users < FEWEST_USERS or days <= expected or (chance := poisson_tail(days, expected)) * tested >= LEVEL:
        return None
    return (
        f"jobs of {users} users failed on it on {days} user-days, where {expected:.2g} were expected (p = {chance:.1g})"
    )


def binomial_tail(least: int, trials: int, share: float) -> float:
    if not 0 < share < 1 or least <= trials * share:  # a share of 0 means that the exposure is unknown
        return 1

    def term(k: int) -> float:
        ways = lgamma(trials + 1) - lgamma(k + 1) - lgamma(trials - k + 1)
        return exp(ways + k * log(share) + (trials - k) * log1p(-share))

    return sum(map(term, range(least, min(least + 200, trials) + 1)))


def poisson_tail(least: int, mean: float) -> float:
    return sum(exp(k * log(mean) - mean - lgamma(k + 1)) for k in range(least, least + 200)) if mean > 0 else 1


def _chance(own: list[Failure], among: int, exposure: Exposure, total: Exposure) -> float:
    """It is tested on the failures that are surely its own, and on all in which it had a part."""
    watched, busy, joint = _shares(exposure, total)
    sure = [each for each in own if len(each.units) == 1]
    alone = binomial_tail(len(sure), among, max(watched, busy))
    return 2 * min(alone, binomial_tail(len(own), among, max(watched, joint)))


def _shares(own: Exposure, total: Exposure) -> tuple[float, float, float]:
    busy = total.busy_days or float("inf")
    return own.days / (total.days or float("inf")), own.busy_days / busy, own.joint_days / busy


def _credible(failures: Sequence[Failure]) -> list[Failure]:
    """A job can bring its node down. So one user's crashes there count only as far as other failures confirm them."""
    on_units, by_user = Counter(each.units for each in failures), Counter(failures)
    return [
        failure
        for failure, count in by_user.items()
        for _ in range(min(count, on_units[failure.units] - count + 1) if failure.user else count)
    ]
