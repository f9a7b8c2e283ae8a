"""How a scheduler writes job ids."""

from collections.abc import Mapping


class IdSyntax:
    """By default each id names one job, and users type it as it is stored."""

    def task_count(self, display_id: str) -> int | None:
        """Returns how many array tasks the id covers, or None if that is unknown."""
        return 1

    def is_task_range(self, display_id: str) -> bool:
        """Returns whether the id covers the pending tasks of an array, and so changes as they start."""
        return False

    def tasks(self, display_id: str) -> set[str]:
        """Returns the ids of the tasks that an id covers, where tasks can share a row."""
        return set()

    def is_whole_array(self, array_id: str, display_ids: Mapping[str, str]) -> bool:
        """Returns whether these tasks, by their raw ids, show that the array has no others."""
        return False

    def fallback_id(self, typed: str) -> str | None:
        """Returns the id to look up if the lake has no job under the id that a user typed."""
        return None

    def job_of_step(self, typed: str) -> str | None:
        """Returns the job's id, if this is the id of one of its steps."""
        return None

    def may_include(self, display_id: str, typed: str) -> bool:
        """Returns whether a job that was found by the fallback id may be the one that the user meant."""
        return True
