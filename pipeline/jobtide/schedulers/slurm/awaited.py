"""Tracks the attempts that have ended according to the queue, but that accounting has not listed yet."""

import msgspec

LIMIT = 100_000
FIRST_PAUSE = 120  # seconds to let the regular poll find a record before it is requested by id
LONGEST_PAUSE = 3600
GIVEN_UP_AFTER = 30 * 86400
Key = tuple[int, int]  # the raw id and the submit time


class Wait(msgspec.Struct, array_like=True):
    selector: str  # how to ask sacct for it
    since: float
    due: float


class Awaited(msgspec.Struct):
    attempts: dict[Key, Wait] = {}

    def add(self, key: Key, selector: str, now: float) -> None:
        if len(self.attempts) < LIMIT:
            self.attempts.setdefault(key, Wait(selector, now, now + FIRST_PAUSE))

    def remove(self, key: Key) -> None:
        self.attempts.pop(key, None)

    def overdue(self, now: float, most: int) -> dict[Key, str]:
        """Returns the attempts to request now. The longer one has been missing, the longer until its next retry."""
        due = sorted((wait.due, key) for key, wait in self.attempts.items() if wait.due <= now)[:most]
        selectors = {key: self.attempts[key].selector for _, key in due}
        for key in selectors:
            wait = self.attempts[key]
            wait.due = now + min((now - wait.since) / 10, LONGEST_PAUSE)
            if now - wait.since > GIVEN_UP_AFTER:
                del self.attempts[key]
        return selectors


def selector(job_id: str, display_id: str) -> str:
    """Returns the id to request. An array's last task has the array's own raw id, which would select all tasks."""
    return display_id if display_id.startswith(f"{job_id}_") and "[" not in display_id else job_id
