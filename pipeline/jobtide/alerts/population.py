"""The entities, such as jobs, that a rule with a `share` compares its matches with."""

import msgspec

from jobtide.schedulers.enricher import keep

MEMBERS, SUBJECTS = 20_000, 100_000  # the maximum numbers that are kept


class Member(msgspec.Struct, array_like=True, gc=False):
    first: float
    last: float
    is_match: bool = False
    is_running: bool = False


class Populations(msgspec.Struct):
    """Each subject's members are stored by a hash of their entity, so a repeated event counts once."""

    by_subject: dict[int, dict[int, Member]] = {}  # by a hash of the watch's key, which may hold a login
    swept_at: float = 0

    def note(self, subject: int, entity: int, at: float, *, is_match: bool, is_running: bool) -> None:
        if (members := self.by_subject.get(subject)) is None:
            keep(self.by_subject, subject, members := {}, SUBJECTS)
        if (member := members.get(entity)) is None:
            keep(members, entity, Member(at, at, is_match, is_running), MEMBERS)
        elif not member.is_match:
            member.first, member.is_match = min(member.first, at), is_match
            member.last = at if is_match else max(member.last, at)
            member.is_running &= is_running

    def note_end(self, subject: int, entity: int) -> None:
        if member := self.by_subject.get(subject, {}).get(entity):
            member.is_running = False

    def share(self, subject: int, since: float, until: float) -> float:
        """Returns the matches of that period, as a share of all members that were seen in it.

        A job that is still running counts too, unless it began long before the matches did: a node's old jobs may be
        well while all its new ones fail.
        """
        members = [each for each in self.by_subject.get(subject, {}).values() if each.first <= until]
        began = min((each.first for each in members if each.is_match and each.last >= since), default=until)
        peers_since = began - (until - since)
        present = [each for each in members if each.last >= since or (each.is_running and each.first >= peers_since)]
        matches = sum(each.is_match and each.last <= until for each in present)
        return matches / len(present) if present else 1

    def drop_before(self, at: float) -> None:
        if abs(at - self.swept_at) < 60:
            return
        self.swept_at = at
        for subject, members in list(self.by_subject.items()):
            for entity in [entity for entity, each in members.items() if each.last < at and not each.is_running]:
                del members[entity]
            if not members:
                del self.by_subject[subject]
