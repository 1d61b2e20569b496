"""Says why a complete gang does not fit."""

from heddle.cluster.arrays import Mask
from heddle.framework import reasons
from heddle.framework.diagnosis import Diagnosis, unschedulable
from heddle.framework.reasons import UNSCHEDULABLE
from heddle.scheduler.cycle import CycleRunner
from heddle.scheduler.gang.search import Search


class GangDiagnoser:
    def __init__(self, runner: CycleRunner, search: Search, gang: str, within: str | None, minimum: int) -> None:
        self._runner, self._sets, self._gang, self._minimum = runner, search.sets, f'Gang "{gang}"', minimum
        self._where = f" in one {within.lower() if within.isupper() else within}" if within else ""

    def stuck(self, placed: int) -> Diagnosis:
        """There seemed to be room. Call it while the pods that found a node are still assumed."""
        pods = (queued for pod_set in self._sets for queued in pod_set.pods)
        _, found = self._runner.filter(next(each for each in pods if each.pod.uid not in self._runner.assumed))
        lead = f"{self._gang} needs {self._minimum} pods{self._where}, and {placed} fit."
        if isinstance(found, Diagnosis):
            return _led_by(f"{lead} For the next,", found)
        return unschedulable(reasons.GANG_BLOCKED.of(lead))

    def too_small(self, best: Mask) -> Diagnosis:
        """Not even the best region has the room."""
        failed = [(each, each.diagnosis) for each in self._sets if each.diagnosis]
        for pod_set, diagnosis in failed:
            if diagnosis.condition != UNSCHEDULABLE or not pod_set.room_when_empty.any():
                return _led_by(f"{self._gang} has a pod that cannot run, {pod_set.pods[0].pod.name}:", diagnosis)
        needed, found, unit = self._gap(best)
        has = "the best has" if self._where else "there is room for"
        blocked = unschedulable(
            reasons.GANG_BLOCKED.of(f"{self._gang} needs {needed} {unit}{self._where}; {has} {found}.")
        )
        return blocked._replace(wakes=blocked.wakes.union(*(diagnosis.wakes for _, diagnosis in failed)))

    def _gap(self, region: Mask) -> tuple[int, int, str]:
        """What it needs and what there is: in GPUs if those tell the whole story, and otherwise in pods."""
        fitting = {each: min(len(each.pods), int(each.room[region].sum())) for each in self._sets}
        gpus = {each: each.pods[0].pod.requests.gpus for each in self._sets}
        all_are_needed = sum(len(each.pods) for each in self._sets) == self._minimum
        only_gpu_pods_lack_room = all(gpus[each] or fitting[each] == len(each.pods) for each in self._sets)
        if not (all_are_needed and only_gpu_pods_lack_room):
            return self._minimum, sum(fitting.values()), "pods"
        needed = sum(gpus[each] * len(each.pods) for each in self._sets)
        return needed, sum(gpus[each] * fitting[each] for each in self._sets), "GPUs"


def _led_by(lead: str, diagnosis: Diagnosis) -> Diagnosis:
    wakes = diagnosis.wakes.union(reasons.GANG_BLOCKED.wakes)
    return diagnosis._replace(message=lead, wakes=wakes).noting(diagnosis.message, diagnosis.retry_after)
