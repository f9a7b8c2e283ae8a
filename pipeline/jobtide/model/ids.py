"""How a scheduler writes job ids."""

from collections.abc import Container


class IdSyntax:
    """By default each id names one job, and users type it as it is stored."""

    def task_count(self, display_id: str) -> int | None:
        """Returns how many array tasks the id covers, or None if that is unknown."""
        return 1

    def is_task_range(self, display_id: str) -> bool:
        """Returns whether the id covers the pending tasks of an array, and so changes as they start."""
        return False

    def has_last_task(self, array_id: str, job_ids: Container[str]) -> bool:
        """Returns False if the raw ids of an array's known tasks show that it has more."""
        return True

    def fallback_id(self, typed: str) -> str | None:
        """Returns the id to look up if the lake has no job under the id that a user typed."""
        return None

    def may_include(self, display_id: str, typed: str) -> bool:
        """Returns whether a job that was found by the fallback id may be the one that the user meant."""
        return True
