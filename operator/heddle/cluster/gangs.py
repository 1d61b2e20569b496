"""The members of each gang. This is the only count of them."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TypeVar

from heddle.cluster.allocation import Allocation, State

K = TypeVar("K")
GangKey = tuple[str, str]  # its namespace and name


def gang_key(allocation: Allocation) -> GangKey:
    return allocation.pod.namespace, allocation.decision.gang


def _count(counter: Counter[K], key: K, sign: int) -> None:
    counter[key] += sign
    if not counter[key]:
        del counter[key]


def _role(allocation: Allocation) -> Hashable:
    pod = allocation.pod
    return pod.owner, pod.requests, pod.driver, allocation.decision.tags


@dataclass(slots=True)
class _Members:
    by_uid: dict[str, Allocation] = field(default_factory=dict)
    sizes: Counter[int] = field(default_factory=Counter)  # the gang's minimum, as each one's decision has it
    started_with: Counter[int] = field(default_factory=Counter)  # likewise, of those that Heddle placed
    roles: Counter[Hashable] = field(default_factory=Counter)
    workers: int = 0


class Gangs:
    """A ledger. A member is a pod of the gang that is assumed or bound: one that is held or terminating is none."""

    def __init__(self) -> None:
        self._members: dict[GangKey, _Members] = {}
        self._terminating: dict[GangKey, dict[str, Allocation]] = {}
        self.being_evicted: set[GangKey] = set()  # no pod may join these

    def members(self, key: GangKey) -> list[Allocation]:
        found = self._members.get(key)
        return sorted(found.by_uid.values(), key=lambda each: each.pod.name) if found else []

    def terminating(self, key: GangKey) -> list[Allocation]:
        return list(self._terminating.get(key, {}).values())

    def is_short(self, key: GangKey) -> bool:
        """Whether it has workers on nodes, which idle because it has fewer members than it started with."""
        found = self._members.get(key)
        return bool(found and found.workers and len(found.by_uid) < min(found.started_with, default=0))

    def started_with(self, key: GangKey) -> int:
        """The minimum that Heddle placed together. No label, and no pod of another scheduler, can raise it."""
        found = self._members.get(key)
        return min(found.started_with, default=len(found.by_uid)) if found else 0

    def minimum(self, key: GangKey) -> int:
        found = self._members.get(key)
        return max(found.sizes) if found else 0

    def surplus(self, member: Allocation) -> int:
        """How many members like this one its gang could lose, and still have its minimum.

        Only the most numerous role can shrink, and not to nothing: a lone leader is never surplus.
        """
        found = self._members.get(gang_key(member))
        if not found or member.pod.driver or (alike := found.roles[_role(member)]) < max(found.roles.values()):
            return 0
        return max(min(len(found.by_uid) - max(found.sizes), alike - 1), 0)

    def charge(self, allocation: Allocation, sign: int) -> None:
        if not allocation.decision.gang or allocation.held:
            return
        if allocation.state is State.TERMINATING:
            self._charge_terminating(allocation, sign)
        else:
            self._charge_member(allocation, sign)

    def _charge_terminating(self, allocation: Allocation, sign: int) -> None:
        key = gang_key(allocation)
        if sign > 0:
            self._terminating.setdefault(key, {})[allocation.pod.uid] = allocation
        elif len(self._terminating[key]) > 1:
            del self._terminating[key][allocation.pod.uid]
        else:
            del self._terminating[key]

    def _charge_member(self, allocation: Allocation, sign: int) -> None:
        key, size = gang_key(allocation), allocation.decision.gang_size
        members = self._members.get(key) or self._members.setdefault(key, _Members())
        _count(members.sizes, size, sign)
        _count(members.roles, _role(allocation), sign)
        if allocation.decision.partition:
            _count(members.started_with, allocation.decision.gang_start or size, sign)
        if not allocation.pod.creates_workers:
            members.workers += sign
        if sign > 0:
            members.by_uid[allocation.pod.uid] = allocation
            return
        del members.by_uid[allocation.pod.uid]
        if not members.by_uid:
            del self._members[key]
