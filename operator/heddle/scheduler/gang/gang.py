"""A gang, as one attempt finds it.

Nothing about a gang is stored. Its phase follows from its pods, so a restart finds the same one.

                 enough pods exist            all are assumed            all are bound
    GATHERING ---------------------> READY ------------------> BINDING ----------------> RUNNING
      |    ^                           ^                        |   ^                       |
      |    | its driver runs           | a binding failed,      |   | the rest              | preemption, drain,
      v    |                           +-- and none was bound --+   | is assumed            | a policy, a lost node
    DRIVER_FIRST                                                v   |                       v
                                                             PARTLY_BOUND ------------> EVICTING --> GATHERING
                                                                    gangs.completeSeconds
"""

from enum import Enum, auto

from heddle.cluster.allocation import Allocation, State
from heddle.cluster.state import Cluster
from heddle.framework import reasons
from heddle.framework.reasons import Reason
from heddle.scheduler.gang.quorum import Quorum, minimum_members, quorum
from heddle.scheduler.queue.pods import QueuedPod


class Phase(Enum):
    GATHERING = auto()  # it lacks pods, a PodGroup or a size
    DRIVER_FIRST = auto()  # its other pods come only once its driver runs
    READY = auto()  # its minimum is to be placed, all or none
    BINDING = auto()
    PARTLY_BOUND = auto()  # binding was cut short, and the rest of its minimum is to be placed, all or none
    RUNNING = auto()  # it has been complete, so pods join one by one
    EVICTING = auto()


class Gang:
    """Its members on nodes, its waiting pods, and what is to be done with those."""

    def __init__(self, cluster: Cluster, waiting: list[QueuedPod], *, dry_run: bool) -> None:
        """A `dry_run` looks past the two phases that end by themselves, BINDING and EVICTING."""
        assert waiting[0].settings.gang is not None
        self.spec = waiting[0].settings.gang
        self.key = (waiting[0].pod.namespace, self.spec.name)
        self.waiting = waiting
        self.members = cluster.gangs.members(self.key)
        self.started_with = cluster.gangs.started_with(self.key)
        self.workers = [each for each in self.members if not each.pod.creates_workers]
        self.quorum = Quorum(size=0, within=None, resources={})
        self.needed: list[QueuedPod] = []  # the waiting pods that would make up its minimum
        self.reason: Reason | None = None  # why its pods, but for a driver, are not tried in this phase
        self.phase = self._passing_phase(cluster) if not dry_run else None
        self.phase = self.phase or self._lasting_phase(cluster)

    @property
    def minimum(self) -> int:
        """Once it runs, a larger size in a label or PodGroup does not put its further pods before other jobs."""
        return min(self.quorum.size, self.started_with) if self.phase is Phase.RUNNING else self.quorum.size

    @property
    def bound_since(self) -> float:
        return min(each.pod.bound_at for each in self.workers)

    def _passing_phase(self, cluster: Cluster) -> Phase | None:
        if self.key in cluster.gangs.being_evicted:
            self.reason = reasons.GANG_EVICTING.of(self.spec.name)
            return Phase.EVICTING
        bound = sum(each.state is State.BOUND for each in self.members)
        if bound < min(len(self.members), max(self.started_with, 1)):
            self.reason = reasons.GANG_BINDING.of(self.spec.name)
            return Phase.BINDING
        return None

    def _lasting_phase(self, cluster: Cluster) -> Phase:
        found = quorum(cluster, self.spec, self.waiting, self.members)
        if isinstance(found, Reason):
            self.reason = found
            return Phase.GATHERING
        self.quorum = found
        if self.workers and not self._was_cut_short():
            return Phase.RUNNING
        needed = minimum_members(self.spec, found.size, self.waiting, self.members)
        if isinstance(needed, Reason):
            self.reason = needed
            has_driver = any(each.pod.creates_workers for each in self.waiting)
            return Phase.DRIVER_FIRST if has_driver else Phase.GATHERING
        self.needed = needed
        if not needed:
            return Phase.RUNNING
        return Phase.PARTLY_BOUND if self.workers else Phase.READY

    def _was_cut_short(self) -> bool:
        """Whether pods that were there when the gang started, and were needed, still wait."""
        first: Allocation = min(self.workers, key=lambda each: each.pod.bound_at)
        left_behind = sum(each.pod.created <= first.pod.bound_at for each in self.waiting)
        members, size = len(self.members), self.quorum.size
        return left_behind > first.decision.gang_spare and members < size <= members + left_behind
