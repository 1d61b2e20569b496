"""A pod on a node. Every account in the cluster is a sum over allocations."""

import math
from collections.abc import Hashable
from enum import IntEnum
from typing import Protocol

from heddle.match.facts import PodFacts
from heddle.model import names
from heddle.policy.settings import UNPROTECTED, Protection


class State(IntEnum):
    RESERVED = 0  # room kept for a pod as others end by themselves
    NOMINATED = 1  # room kept for a pod while its victims end
    ASSUMED = 2  # decided, and on its way to the API server
    BOUND = 3
    TERMINATING = 4  # terminating, or its eviction has been asked for


class Allocation(PodFacts, gc=False, eq=False):
    slot: int
    state: State
    protection: Protection = UNPROTECTED
    marks: tuple[Hashable, ...] = ()  # counted besides those of `marks_of`, such as a volume chosen for it

    @property
    def held(self) -> bool:
        return self.state <= State.NOMINATED

    @property
    def non_evictable(self) -> bool:
        """Exempt pods and node agents, which only NoExecute evicts."""
        # Any pod can be given a DaemonSet for its owner, so that counts for nothing in one that Heddle placed.
        return not self.decision.queue or (self.pod.daemon_set is not None and not self.decision.partition)

    @property
    def protected_until(self) -> float:
        """From preemption and reclaim."""
        if self.protection.lasting:
            return math.inf
        return self.pod.bound_at + self.protection.min_runtime if self.protection.min_runtime else 0.0

    def borrows(self, partition: str) -> bool:
        """Whether its node is outside its own partition. For other schedulers' pods, that is the default one."""
        return (self.decision.partition or names.DEFAULT) != partition

    @property
    def eviction_cost(self) -> tuple[bool, int, float, str]:
        """The pod that is cheapest to lose sorts first: workers before drivers, then by priority, then the newest."""
        pod = self.pod
        return pod.driver, pod.spec.priority, -pod.bound_at, pod.name


class Ledger(Protocol):
    def charge(self, allocation: Allocation, sign: int) -> None:
        """Add (+1) or take away (-1) an allocation."""
