"""Says why a complete gang does not fit."""

from heddle.cluster.arrays import Mask
from heddle.framework import reasons
from heddle.framework.diagnosis import Diagnosis, unschedulable
from heddle.framework.reasons import UNSCHEDULABLE
from heddle.scheduler.placement import Placer
from heddle.scheduler.search import Search


class Blockage:
    def __init__(self, placer: Placer, search: Search, gang: str, within: str | None, minimum: int) -> None:
        self._placer, self._groups, self._gang, self._minimum = placer, search.groups, f'Gang "{gang}"', minimum
        self._where = f" in one {within.lower() if within.isupper() else within}" if within else ""

    def stuck(self, placed: int, now: float) -> Diagnosis:
        """There seemed to be room. Call it with those pods in place that found a node."""
        task = next(task for group in self._groups for task in group.tasks if task.pod.uid not in self._placer.reserved)
        found = self._placer.feasible(task, self._placer.begin(task, now))
        lead = f"{self._gang} needs {self._minimum} pods{self._where}, and {placed} fit."
        return (
            _led(f"{lead} For the next,", found)
            if isinstance(found, Diagnosis)
            else unschedulable(reasons.GANG_BLOCKED.of(lead))
        )

    def too_small(self, best: Mask) -> Diagnosis:
        """Not even the best region has the room."""
        diagnoses = [(group, group.diagnosis) for group in self._groups if group.diagnosis]
        for group, diagnosis in diagnoses:
            if diagnosis.condition != UNSCHEDULABLE or not group.room_when_empty.any():
                return _led(f"{self._gang} has a pod that cannot run, {group.tasks[0].pod.name}:", diagnosis)
        sizes = [
            (group.tasks[0].pod.requests.gpus, len(group.tasks), min(len(group.tasks), int(group.room[best].sum())))
            for group in self._groups
        ]
        needed, found, unit = self._minimum, sum(fit for _, _, fit in sizes), "pods"
        if sum(count for _, count, _ in sizes) == needed and all(gpus or count == fit for gpus, count, fit in sizes):
            needed = sum(gpus * count for gpus, count, _ in sizes)
            found = sum(gpus * fit for gpus, _, fit in sizes)
            unit = "GPUs"
        has = "the best has" if self._where else "there is room for"
        message = f"{self._gang} needs {needed} {unit}{self._where}; {has} {found}."
        blocked = unschedulable(reasons.GANG_BLOCKED.of(message))
        return blocked._replace(wakes=blocked.wakes.union(*(diagnosis.wakes for _, diagnosis in diagnoses)))


def _led(lead: str, diagnosis: Diagnosis) -> Diagnosis:
    wakes = diagnosis.wakes.union(reasons.GANG_BLOCKED.wakes)
    return diagnosis._replace(message=lead, wakes=wakes).noting(diagnosis.message, diagnosis.retry_after)
